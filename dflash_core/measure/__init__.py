"""Statistics and advice from a run's records, and this machine's GPUs and telemetry."""
