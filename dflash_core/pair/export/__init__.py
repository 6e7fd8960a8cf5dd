"""Writing a drafter and its config as a folder that engines load."""
