"""MTP: the small drafter that a Qwen3.5 or Qwen3.6 target holds in its own `mtp.*` tensors."""
