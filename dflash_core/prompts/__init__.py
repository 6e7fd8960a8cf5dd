"""Prompts, and reading them from files and data sets."""
