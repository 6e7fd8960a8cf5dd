"""Drafting and verification in PyTorch. Only the worker imports this."""
