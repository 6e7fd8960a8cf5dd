"""Watching running servers by their counters, without sending them a prompt."""
