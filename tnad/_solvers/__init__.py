"""Iterations that are differentiated through the equation that they solve."""
