"""From bytes to a tensor listing. No weight is read here."""
