"""A config to train, for a target that has no drafter yet."""
