"""Recorded traces of the target, replay, and the search for hidden settings. Only the worker imports this."""
