"""Summaries, labels and comparisons of checkpoints."""
