"""Confidence intervals, and the one rule for best, tied and beaten."""
