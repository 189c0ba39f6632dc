"""Counts and sizes for people to read, however large."""

from decimal import Decimal


def scientific(count: int) -> str:
    return f"{count:,}" if count < 10**6 else f"{Decimal(count):.2e}"


def in_bytes(count: int) -> str:
    for power, unit in enumerate(("B", "kB", "MB", "GB", "TB", "PB")):
        if count < 1000 ** (power + 1):
            return f"{count / 1000**power:.4g} {unit}"
    return f"{scientific(count)} B"
