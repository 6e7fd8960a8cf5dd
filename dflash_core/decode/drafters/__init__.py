"""One forward pass for each family of drafters, and what they share."""
