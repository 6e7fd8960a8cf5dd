"""Reading text, JSON and values as people really write them."""
