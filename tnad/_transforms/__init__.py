"""Transforms of whole functions, written once for all backends."""
