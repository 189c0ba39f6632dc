"""Contraction slice by slice: within a memory limit, on other workers, or with exponents apart."""
