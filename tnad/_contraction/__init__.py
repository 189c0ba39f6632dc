"""The public contraction functions."""
