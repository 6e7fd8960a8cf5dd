"""The data folder: saved configs, runs and uploads."""
