"""A benchmark: acceptance and speed of ways of drafting, beside plain decoding."""
