"""Writing a drafter as a folder or a GGUF that engines load."""
