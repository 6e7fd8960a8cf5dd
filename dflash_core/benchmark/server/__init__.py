"""Measuring a server."""
