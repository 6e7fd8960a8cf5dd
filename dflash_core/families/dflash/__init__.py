"""DFlash and DFlash2 drafters."""
