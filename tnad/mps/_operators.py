"""A matrix on some sites, as a short matrix product operator."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral

import numpy as np

import tnad
import tnad.numpy as tnp
from tnad.linalg import split
from tnad.mps._chain import Array, Space, epsilon, one
from tnad.symmetric import Tensor, add_leg, from_operator


@contextmanager
def naming(what: str) -> Iterator[None]:
    """Begins the message of an error in the input with what it is about."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{what}: {error}") from None


def checked_positions(positions: Iterable[int], length: int) -> tuple[int, ...]:
    found = tuple(positions) if isinstance(positions, Iterable) else ()
    if not found or not all(isinstance(i, Integral) for i in found):
        raise TypeError(f"positions must be a tuple of integers, such as (3,), not {positions!r}")
    for i in found:
        if not 0 <= i < length:
            raise ValueError(f"position {i} is out of range, as the sites are 0 to {length - 1}")
        if found.count(i) > 1:
            raise ValueError(f"position {i} is repeated; multiply the matrices that act on it")
    return tuple(map(int, found))


def is_constant(matrix: Array) -> bool:
    """Only then may its values decide anything, as others may carry derivatives."""
    return isinstance(matrix, np.ndarray)


def adjoint(matrix: np.ndarray) -> np.ndarray:
    """The matrix may have an axis for each site."""
    return matrix.reshape(round(matrix.size**0.5), -1).conj().T.reshape(matrix.shape)


def is_hermitian(matrix: np.ndarray) -> bool:
    return bool(abs(matrix - adjoint(matrix)).max() <= 1e-15 * abs(matrix).max())


def factors(
    matrix: Array, legs: Sequence[Space], positions: Sequence[int], may_charge: bool = False
) -> list[Array]:
    """Its operator Schmidt decomposition: a tensor [left, out, in, right] for each position, in
    the order of the chain. The first has any charge."""
    if is_constant(matrix) and not np.isfinite(matrix).all():
        raise ValueError("the matrix has entries that are not finite")
    count, rest = len(positions), from_operator(matrix, [legs[i] for i in positions])
    charge = rest.charge if isinstance(rest, Tensor) else ()
    if any(charge) and not may_charge:
        raise ValueError(f"the matrix breaks the symmetry, as it changes the charge by {charge}")
    axes = [int(axis) for k in np.argsort(positions) for axis in (k, count + k)]
    rest = add_leg(add_leg(tnp.transpose(rest, axes), 0), -1, dual=True)
    found = []
    for _ in range(count - 1):
        if is_constant(matrix):
            first, rest = split(
                rest * 1.0, [0, 1, 2], cutoff=50 * epsilon(rest * 1.0), absorb="right"
            )
        else:  # an uncut split has a derivative even at zeros, if the larger side absorbs
            is_tall = np.prod(rest.shape[:3]) > np.prod(rest.shape[3:])
            first, rest = split(rest, [0, 1, 2], absorb="left" if is_tall else "right")
        found.append(first)
    return [*found, rest]


def passing(bond: Array, leg: Space) -> Array:
    """The operator that acts as the matrix `bond` on the channels, and leaves the site alone."""
    return tnad.ncon([bond, one(leg)], [[-1, -4], [-2, -3]])
