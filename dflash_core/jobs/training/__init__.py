"""Following a training run: scoring its checkpoints as they come, and reading the scores back."""
