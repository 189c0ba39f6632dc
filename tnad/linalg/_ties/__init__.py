"""When values tie or vanish, and what a rule then reports about its derivative."""
