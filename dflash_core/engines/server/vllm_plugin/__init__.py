"""The only folder of ours on a launched vLLM's PYTHONPATH."""
