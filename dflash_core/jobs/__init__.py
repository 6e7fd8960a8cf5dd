"""The queue, the devices and the worker process."""
