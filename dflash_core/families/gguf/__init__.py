"""What a drafter in GGUF stores differently, and can get wrong."""
