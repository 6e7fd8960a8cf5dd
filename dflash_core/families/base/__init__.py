"""What every family of drafters is built on."""
