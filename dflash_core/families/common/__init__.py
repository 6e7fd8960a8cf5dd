"""What every family of drafter shares, and the interface that each one implements."""
