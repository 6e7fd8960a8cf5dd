"""What runs in an engine's own interpreter. This folder goes on its path."""
