"""Training a drafter further on its target's own answers, and judging whether that helped."""
