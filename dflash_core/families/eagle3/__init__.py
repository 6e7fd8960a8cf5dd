"""EAGLE-3: one layer that drafts a token at a time, from three of the target's layers and its own last state."""
