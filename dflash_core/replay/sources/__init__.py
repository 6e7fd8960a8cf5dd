"""Where a trace comes from. `trace.py` has the one list of them."""
