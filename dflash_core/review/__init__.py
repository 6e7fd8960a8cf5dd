"""Findings about a config, and their fixes."""
