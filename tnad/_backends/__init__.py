"""One `Backend` for each array library. All of a library's code is in its folder."""
