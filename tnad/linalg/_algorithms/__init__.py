"""Ways to find the values and vectors of a constant matrix."""
