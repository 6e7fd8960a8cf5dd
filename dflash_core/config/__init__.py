"""A drafter's config with the origin of each value, and the places where it is kept."""
