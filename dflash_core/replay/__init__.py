"""Traces of a target's answers, and running a drafter on them."""
