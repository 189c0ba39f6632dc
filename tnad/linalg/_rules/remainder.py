"""The discarded spectrum's part of a derivative, when its vectors were never found.

It solves a Sylvester equation, as in Francuz, Schuch and Vanhecke, arXiv:2311.11894.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_named, backend_owning
from tnad.linalg._algorithms.lanczos import Bases, Map, lengths, outside, overlaps
from tnad.linalg._matrices import precision, reciprocal


class Remainder(NamedTuple):
    """A matrix on the space outside its leading vectors. All of it is constant.

    For an SVD the matrix acts as [[0, a], [aᴴ, 0]], and the vectors are [[u, 0], [0, v]].
    """

    matrix: Array
    vectors: Array
    values: Array
    solved: Array  # false for zeros that tie with the discarded ones
    floor: Array  # the whole matrix's rounding noise

    def solve(self, b: Array) -> Array:
        """The x outside the vectors with (value − matrix) x = b, for each value and column."""
        backend = backend_named(backend_owning(b).name)
        return _Resolvent(backend).of(b, list(self))[0]


@dataclass(frozen=True)
class _Resolvent:
    """`Remainder.solve` as an operation. It is linear and self-adjoint, so it is its own rule."""

    backend: Backend

    def of(self, b: Array | None, constants: Arrays) -> Arrays:
        return [None] if b is None else self.backend.apply(self, [b, *constants])

    def evaluate(self, xs: Arrays) -> Arrays:
        if not self.backend.compiler():
            return _solved(xs)
        # The bases grow, which compiled code does not allow.
        types = [(xs[0].shape, self.backend.dtype_name(xs[0]))]
        return self.backend.tracing.call_on_host(_solved, xs, types)

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        return self.of(tangents[0], xs[1:])

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        return self.of(cotangents[0], xs[1:]) + [None] * len(xs[1:])


def _solved(xs: Arrays) -> Arrays:
    b, a, vectors, values, solved, _ = xs
    xp, rows, count = backend_owning(b), len(a), vectors.shape[1] // 2
    sizes = xp.max(abs(b), axis=(0,), keepdims=False) * solved
    if not 0 < float(sizes.max()) < math.inf:
        return [b * sizes]
    b = outside(vectors, b / xp.where(sizes > 0, sizes, 1) * solved)
    if len(b) == rows:
        unit = float(abs(a).max())
        x = _shifted_solve(lambda x: a @ x / unit, values / unit, b, vectors)
        return [x * (sizes / unit)]
    # Putting the left half of the equation into the right one leaves s² − aᴴa.
    unit = float(values[solved].min())
    u, v, s = vectors[:rows, :count], vectors[rows:, count:], xp.where(solved, values / unit, 2)
    given = outside(v, b[rows:] + overlaps(a, b[:rows]) / unit / s)
    right = s * _shifted_solve(lambda x: overlaps(a, a @ x / unit) / unit, s**2, given, v)
    left = outside(u, b[:rows] + a @ right / unit) / s
    return [xp.concatenate([left, right], 0) * (sizes / unit)]


def _shifted_solve(times: Map, shifts: Array, b: Array, known: Array) -> Array:
    """(shift − map) x = b for each shift and column, outside these eigenvectors of the map.

    All columns share one basis. At worst it grows to the whole space, where the answer is exact.
    """
    xp, eps = backend_owning(b), float(precision(b).eps)
    bases = Bases(b, lambda x: outside(known, times(x)), known=known)
    while True:
        levels, y = xp.eigh(bases.grow(1 + bases.steps // 5))
        basis, gaps = bases.right[:, known.shape[1] :], shifts - levels[:, None]
        x = y @ (overlaps(y, overlaps(basis, b)) * reciprocal(gaps, abs(gaps) > eps))
        if bases.is_whole or (bases.errors(x) <= 8 * eps * (lengths(b) + lengths(x))).all():
            return basis @ x
