"""Reports that can go into a bug report or a model card. They hold nothing of the user's prompts or machine."""
