"""A user's function may write into its argument, or into the array that it returned last time."""

from tnad._backends.backend import Backend
from tnad._backends.operation import Array


def copied(backend: Backend, x: Array) -> Array:
    """`x`, with its derivatives, in memory that nothing else can change."""
    return backend.asarray(x * 1) if backend.is_mutable else x
