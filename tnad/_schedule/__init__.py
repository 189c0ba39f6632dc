"""The order of a contraction and its slices: what a plan saves."""
