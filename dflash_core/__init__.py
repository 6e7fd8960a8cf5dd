"""Everything that DFlash Lens does, without its user interface."""
