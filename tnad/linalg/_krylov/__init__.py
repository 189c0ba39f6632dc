"""Eigenpairs, linear systems and exponentials of a map that is known only by its action."""
