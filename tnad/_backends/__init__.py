"""One package for each array library, behind small protocols."""
