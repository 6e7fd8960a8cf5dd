"""A choice: which of several ways of drafting to ship."""
