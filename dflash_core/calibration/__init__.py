"""A calibration: recovering a drafter's hidden settings by measurement."""
