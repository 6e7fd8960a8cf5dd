"""Asking an installed engine's own loader about a drafter, without weights."""
