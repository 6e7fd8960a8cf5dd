"""Whether a setting fits in memory, by arithmetic on headers, and the commands that run it."""
