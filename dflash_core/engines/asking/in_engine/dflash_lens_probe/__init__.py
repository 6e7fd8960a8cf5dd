"""Runs in an engine's interpreter, where DFlash Lens is not installed. Only relative imports reach these modules."""
