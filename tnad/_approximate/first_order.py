"""Weights and projectors of numpy's matrices, with rules that are right to first order.

Most bonds are small, so a general decomposition would spend its time on checks and on a traced
series. These rules leave out all that the contraction cannot see, such as the basis of a bond, and
keep their digits however small a kept value is.
"""

from functools import lru_cache

import numpy as np

from tnad._backends.operation import Array, Arrays, ArrayType
from tnad._backends.selection import backend_named
from tnad.linalg._matrices import adjoint, conj


def weight(matrix: Array) -> Array:
    """The r of a tall matrix = q r. Only rᴴr matters, and a constant q gives that its change."""
    xp = backend_named("numpy")
    if not xp.is_differentiated(matrix):
        return np.linalg.qr(matrix, mode="r")
    return xp.apply(_Weight(xp.stop_gradient(matrix)), [matrix])[0]


class _Weight:
    def __init__(self, matrix: np.ndarray) -> None:
        self.q, self.r = np.linalg.qr(matrix)

    def evaluate(self, xs: Arrays) -> Arrays:
        return [self.r]

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        return [(self.r.shape, self.r.dtype.name)]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        return [adjoint(self.q) @ tangents[0]]

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        return [self.q @ cotangents[0]]


class Product:
    """With l rᵀ = u s vᴴ: p = rᵀ v s^-½ and q = s^-½ uᴴ l, so that l p q rᵀ is its truncation.

    A change of l rᵀ turns the kept columns of u and v towards the dropped ones, by `_turns`, and
    then q p is 1 + g. p → p (1 + x) and q → (1 − g − x) q mend that, and the Hermitian part
    −(s g + gᴴ s) / 2 (sᵢ + sⱼ) of x keeps the weights of the two sides equal, at s^½ (1 − xᴴ).

    Two choices keep rounding from being divided by a tiny s: g is taken from the changes as they
    were computed, and x is upper triangular, so that no column of a large value gets a small one's.
    """

    def __init__(self, left: Array, right: Array) -> None:
        self.xp, self.given = backend_named("numpy"), [left, right]
        self.left, self.right = map(self.xp.stop_gradient, self.given)
        self.u, self.values, self.vh = self.xp.svd(self.left @ self.right.T)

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

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        return [(y.shape, y.dtype.name) for y in self.evaluate([])]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        pairs = zip(tangents, (self.left, self.right), strict=True)
        d_left, d_right = (0 * x if t is None else t for t, x in pairs)
        u, vh, inverse = self.u[:, : self.k], self.vh[: self.k], self.inverse
        change = d_left @ self.right.T + self.left @ d_right.T
        d_vh, d_uh = self._turns(adjoint(u) @ change, vh @ adjoint(change))
        d_pt = inverse * (conj(vh) @ d_right + conj(d_vh) @ self.right)
        d_q = inverse * (adjoint(u) @ d_left + d_uh @ self.left)
        g = d_q @ self.pt.T + self.q @ d_pt.T
        x = _folding(self.k) * self._balanced(self.root**2 * g)
        return [d_pt + x.T @ self.pt, d_q - (g + x) @ self.q, -self.root * adjoint(x)]

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        of_pt, of_q, of_root = cotangents
        u, vh, inverse = self.u[:, : self.k], self.vh[: self.k], self.inverse
        of_g = -of_q @ adjoint(self.q)
        of_x = conj(self.pt) @ of_pt.T + of_g - adjoint(self.root * of_root)
        of_g = of_g + self.root**2 * self._balanced(_folding(self.k) * of_x)
        of_pt = inverse * (of_pt + of_g.T @ conj(self.q))
        of_q = inverse * (of_q + of_g @ conj(self.pt))
        of_by_u, of_by_v = self._turns(conj(of_pt) @ self.right.T, of_q @ adjoint(self.left))
        of_change = u @ of_by_u + adjoint(of_by_v) @ vh
        return [
            u @ of_q + of_change @ conj(self.right),
            vh.T @ of_pt + of_change.T @ conj(self.left),
        ]

    def _balanced(self, a: np.ndarray) -> np.ndarray:
        kept = self.values[: self.k]
        return (a + adjoint(a)) / (-2 * (kept[:, None] + kept))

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


@lru_cache(maxsize=64)
def _folding(size: int) -> np.ndarray:
    """Times a Hermitian matrix, the upper triangular one with that Hermitian part."""
    return (2 * np.tri(size, dtype=np.int8) - np.eye(size, dtype=np.int8)).T
