"""The review's rules that hold for more than one family."""
