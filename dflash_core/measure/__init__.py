"""Prompts, one raw record a request, and the statistics derived from them."""
