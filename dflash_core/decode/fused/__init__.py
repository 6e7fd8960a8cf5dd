"""Our own pass of a Llama, a Qwen3 or a dense Qwen3.5/3.6, on the weights that transformers loaded."""
