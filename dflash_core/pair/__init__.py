"""A drafter beside its target: opening the two, generating the config, and exporting."""
