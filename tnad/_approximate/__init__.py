"""Compressed contraction, after Gray and Chan, Phys. Rev. X 14, 011009 (2024)."""
