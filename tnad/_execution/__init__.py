"""Running a plan: whole, in slices, or on an executor."""
