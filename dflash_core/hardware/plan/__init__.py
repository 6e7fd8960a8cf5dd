"""Whether a setting fits a card, by arithmetic."""
