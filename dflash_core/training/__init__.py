"""Following a training run: its checkpoints' scores, its health and its best step."""
