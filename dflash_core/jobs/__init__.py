"""The queue, and the worker process that runs what is in it."""
