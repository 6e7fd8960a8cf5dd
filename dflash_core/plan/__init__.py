"""Whether a setting fits in memory, by arithmetic on headers. Each engine brings its own sizing rules."""
