"""One interface over everything that can run a benchmark."""
