"""Weights and projectors of numpy's matrices, with rules that are right to first order.

Most bonds are small, so a general decomposition would spend its time on checks and on a traced
series. These rules leave out all that the contraction cannot see, such as the basis of a bond, and
keep their digits however small a kept value is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import sqrt

import numpy as np

from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_named
from tnad.linalg._algorithms import spectra_of
from tnad.linalg._matrices import adjoint, conj


def weight(matrix: Array) -> Array:
    """The r of a tall matrix = q r. Only rᴴr matters, and a constant q gives that its change."""
    xp = backend_named("numpy")
    if not xp.is_differentiated(matrix):
        return np.linalg.qr(matrix, mode="r")
    q, r = np.linalg.qr(xp.stop_gradient(matrix))
    return xp.apply(_Linearised(r, adjoint(q).__matmul__, q.__matmul__), [matrix])[0]


def unit(weight: Array) -> Array:
    """Of norm 1, unless it is zero. Its phase means nothing either, and does not change."""
    xp = backend_named("numpy")
    plain = xp.stop_gradient(weight)
    factor = 1 / (sqrt(np.vdot(plain, plain).real) or 1)
    found = plain * factor

    def across(change: Array) -> Array:
        return (change - np.vdot(found, change) * found) * factor

    return found if plain is weight else xp.apply(_Linearised(found, across, across), [weight])[0]


@dataclass(eq=False)
class _Linearised:
    value: Array
    push: Callable[[Array], Array]
    pull: Callable[[Array], Array]
    has_one_output = True

    def evaluate(self, xs: Arrays) -> Arrays:
        return [self.value]

    def jvp(self, tangents: Arrays, *_: Arrays) -> Arrays:
        return [self.push(tangents[0])]

    def vjp(self, cotangents: Arrays, *_: object) -> Arrays:
        return [self.pull(cotangents[0])]


class Product:
    """With l rᵀ = u s vᴴ: p = rᵀ v s^-½ and q = s^-½ uᴴ l, so that l p q rᵀ is its truncation.

    A change turns the kept columns of u and v towards the dropped ones, by `_turns`. Of the δp and
    δq that follow, a = δq p and b = q δp stay among the kept ones. They change the Gram matrices of
    the two sides by α = s a + aᴴ s and β = b s + s bᴴ. Adding p (t − b) to p and −(a + t) q to q
    keeps q p = 1; and (sᵢ + sⱼ) t = β below the diagonal and −α above keeps the two equal.

    Other rules would be as right, but not after rounding. This one takes a and b as they were
    computed, mixes no small value's column into a large one's, and is blind to a rotation of the
    rows of l or r, which could otherwise grow from cut to cut.
    """

    def __init__(self, left: Array, right: Array) -> None:
        self.xp, self.given = backend_named("numpy"), [left, right]
        self.left, self.right = map(self.xp.stop_gradient, self.given)
        ((self.u, self.values, self.vh, _),) = spectra_of([self.left @ self.right.T])

    def projectors(self, rank: int) -> Arrays:
        """pᵀ and q, and the new weights of the left and the right."""
        self.k, self.root = rank, np.sqrt(self.values[:rank])[:, None]
        self.inverse = 1 / self.root
        self.pt = self.inverse * (conj(self.vh[:rank]) @ self.right)
        self.q = self.inverse * (adjoint(self.u[:, :rank]) @ self.left)
        is_traced = any(map(self.xp.is_differentiated, self.given))
        pt, q, root = self.xp.apply(self, self.given) if is_traced else self.evaluate([])
        return [pt, q, root, conj(root)]

    def evaluate(self, xs: Arrays) -> Arrays:
        return [self.pt, self.q, np.diag(self.root[:, 0]).astype(self.u.dtype, copy=False)]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        pairs = zip(tangents, (self.left, self.right), strict=True)
        d_left, d_right = (0 * x if t is None else t for t, x in pairs)
        u, vh, inverse = self.u[:, : self.k], self.vh[: self.k], self.inverse
        change = d_left @ self.right.T + self.left @ d_right.T
        d_vh, d_uh = self._turns(adjoint(u) @ change, vh @ adjoint(change))
        d_pt = inverse * (conj(vh) @ d_right + conj(d_vh) @ self.right)
        d_q = inverse * (adjoint(u) @ d_left + d_uh @ self.left)
        a, b, (s, below, to_root) = d_q @ self.pt.T, self.q @ d_pt.T, self._shares()
        alpha, beta = _plus_adjoint(s * a), _plus_adjoint(b * s.T)
        t = below * beta - below.T * alpha
        return [d_pt + (t - b).T @ self.pt, d_q - (a + t) @ self.q, to_root * (alpha + beta)]

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        of_pt, of_q, of_root = cotangents
        u, vh, inverse = self.u[:, : self.k], self.vh[: self.k], self.inverse
        of_a, of_b = -of_q @ adjoint(self.q), -conj(self.pt) @ of_pt.T
        s, below, to_root = self._shares()
        of_t, of_both = of_a - of_b, to_root * of_root
        of_a = of_a + s * _plus_adjoint(of_both - below.T * of_t)
        of_b = of_b + _plus_adjoint(of_both + below * of_t) * s.T
        of_pt = inverse * (of_pt + of_b.T @ conj(self.q))
        of_q = inverse * (of_q + of_a @ conj(self.pt))
        of_by_u, of_by_v = self._turns(conj(of_pt) @ self.right.T, of_q @ adjoint(self.left))
        of_change = u @ of_by_u + adjoint(of_by_v) @ vh
        return [
            u @ of_q + of_change @ conj(self.right),
            vh.T @ of_pt + of_change.T @ conj(self.left),
        ]

    def _shares(self) -> Arrays:
        """s as a column, what β is worth in t, and what α + β is in the triangular weight."""
        s = self.values[: self.k, None]
        below = _lower_triangle(self.k) / (s + s.T)
        return [s, below, self.inverse * below.T * s.T]

    def _turns(self, by_u: np.ndarray, by_v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the kept rows of uᴴδ and vᴴδᴴ to the changes of vᴴ and uᴴ. It is self-adjoint."""
        k, inverse = self.k, self.inverse**2
        y, z = by_u @ adjoint(self.vh), by_v @ self.u
        kept, dropped = self.values[:k, None], self.values[k:]
        gaps = (kept - dropped) * (kept + dropped)
        shares = dropped / np.where(gaps > 0, gaps, np.inf)
        # Each turns towards all directions as if their values were zero, less these corrections.
        along_v, along_u = inverse * y, inverse * z
        along_v[:, k:], along_u[:, k:] = (
            -shares * (dropped * along_v[:, k:] + z[:, k:]),
            -shares * (dropped * along_u[:, k:] + y[:, k:]),
        )
        return inverse * by_u - along_v @ self.vh, inverse * by_v - along_u @ adjoint(self.u)


def _plus_adjoint(a: np.ndarray) -> np.ndarray:
    return a + adjoint(a)


@lru_cache(maxsize=64)
def _lower_triangle(size: int) -> np.ndarray:
    """Ones, and halves on the diagonal."""
    return np.tri(size, dtype=np.float32) - np.eye(size, dtype=np.float32) / 2
