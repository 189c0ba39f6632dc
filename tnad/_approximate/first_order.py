"""Weights and projectors of numpy's arrays, with rules that are right to first order.

Most bonds are small, so a general decomposition would spend its time on checks and on a traced
series. These rules leave out all that the contraction cannot see, such as the basis of a bond.
"""

from math import prod

import numpy as np

from tnad._api.ncon import ncon
from tnad._approximate.cuts import Cut, Limits
from tnad._backends.operation import Array, Arrays, ArrayType
from tnad._backends.selection import backend_named
from tnad.linalg._matrices import adjoint, conj


def weight(tensor: Array, bond_axes: int) -> tuple[Array, float]:
    """The r of tensor = q r, whose bond is the last axes; and its least pivot over its largest.

    Only rᴴr matters, and a constant q gives that its derivative at any rank.
    """
    xp, rows, bond = backend_named("numpy"), tensor.ndim - bond_axes, tensor.shape[-bond_axes:]
    matrix = xp.stop_gradient(tensor).reshape(-1, prod(bond))
    if matrix.shape[0] <= matrix.shape[1]:
        return tensor.reshape(-1, *bond), 1.0
    if xp.is_differentiated(tensor):
        q, r = np.linalg.qr(matrix)
        summed, kept = [*range(1, rows + 1)], range(-2, -2 - bond_axes, -1)
        basis = conj(q).reshape(*tensor.shape[:rows], -1)
        found = ncon([basis, tensor], [[*summed, -1], [*summed, *kept]])
    else:
        r = np.asarray(np.linalg.qr(matrix, mode="r"))
        found = r.reshape(-1, *bond)
    pivots = abs(r.diagonal())
    return found, float(pivots.min() / (pivots.max() or 1))


def projectors(left: Array, right: Array, limits: Limits) -> tuple[Arrays, Cut]:
    """From the weights of a bond's two sides: what cuts each side, and each side's new weight."""
    xp = backend_named("numpy")
    operation = _Projectors(xp.stop_gradient(left), xp.stop_gradient(right), limits)
    is_traced = xp.is_differentiated(left) or xp.is_differentiated(right)
    p, q, root = xp.apply(operation, [left, right]) if is_traced else operation.evaluate([])
    return [p, q, root, conj(root)], operation.cut


class _Projectors:
    """With l rᵀ = u s vᴴ: p = rᵀ v s^-½ and q = s^-½ uᴴ l, so that l p q rᵀ is its truncation.

    The outputs are pᵀ and q, with the new bond first, and s^½. A change δ of l rᵀ turns the kept
    columns of u and v towards the dropped ones, by `_turns`. Among the kept ones it is
    g = s^-½ uᴴ δ v s^-½. Then p → p (1 + x) and q → (1 − g − x) q keep q p = 1, and the Hermitian
    x = −(s g + gᴴ s) / 2 (sᵢ + sⱼ) keeps the weights of the two sides equal, at s^½ (1 − x).
    """

    def __init__(self, left: np.ndarray, right: np.ndarray, limits: Limits) -> None:
        self.bond = left.shape[1:]
        self.left, self.right = left.reshape(len(left), -1), right.reshape(len(right), -1)
        self.u, self.s, self.vh = backend_named("numpy").svd(self.left @ self.right.T)
        self.cut = limits.cut(self.s, max(len(left), len(right)))
        self.k = k = max(self.cut.rank, 1)
        self.root = np.sqrt(self.s[:k])[:, None]
        self.inverse = 1 / self.root if self.cut.rank else 0 * self.root
        self.pt = self.inverse * (conj(self.vh[:k]) @ self.right)
        self.q = self.inverse * (adjoint(self.u[:, :k]) @ self.left)

    def evaluate(self, xs: Arrays) -> Arrays:
        root = np.diag(self.root[:, 0]).astype(self.u.dtype, copy=False)
        return [self._unfused(self.pt), self._unfused(self.q), root]

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        return [(y.shape, y.dtype.name) for y in self.evaluate([])]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        pairs = zip(tangents, (self.left, self.right), strict=True)
        d_left, d_right = (0 * x if t is None else t.reshape(x.shape) for t, x in pairs)
        u, vh, inverse = self.u[:, : self.k], self.vh[: self.k], self.inverse
        change = d_left @ self.right.T + self.left @ d_right.T
        by_u = adjoint(u) @ change
        d_vh, d_uh = self._turns(by_u, vh @ adjoint(change))
        g = inverse * (by_u @ adjoint(vh)) * inverse.T
        x = self._balanced(self.root**2 * g)
        d_pt = inverse * (conj(vh) @ d_right + conj(d_vh) @ self.right) + x.T @ self.pt
        d_q = inverse * (adjoint(u) @ d_left + d_uh @ self.left) - (g + x) @ self.q
        return [self._unfused(d_pt), self._unfused(d_q), -self.root * x]

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        of_pt, of_q, of_root = (g.reshape(self.k, -1) for g in cotangents)
        u, vh, inverse = self.u[:, : self.k], self.vh[: self.k], self.inverse
        of_g = -of_q @ adjoint(self.q)
        of_x = conj(self.pt) @ of_pt.T + of_g - self.root * of_root
        of_g = of_g + self.root**2 * self._balanced(of_x)
        of_pt, of_q = inverse * of_pt, inverse * of_q
        of_by_u, of_by_v = self._turns(conj(of_pt) @ self.right.T, of_q @ adjoint(self.left))
        of_change = u @ (of_by_u + (inverse * of_g * inverse.T) @ vh) + adjoint(of_by_v) @ vh
        of_left = u @ of_q + of_change @ conj(self.right)
        of_right = vh.T @ of_pt + of_change.T @ conj(self.left)
        return [self._unfused(of_left), self._unfused(of_right)]

    def _unfused(self, matrix: np.ndarray) -> np.ndarray:
        return matrix.reshape(-1, *self.bond)

    def _balanced(self, a: np.ndarray) -> np.ndarray:
        kept = self.s[: self.k] + (not self.cut.rank)
        return (a + adjoint(a)) / (-2 * (kept[:, None] + kept))

    def _turns(self, by_u: np.ndarray, by_v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the kept rows of uᴴδ and vᴴδᴴ to the changes of vᴴ and uᴴ. It is self-adjoint."""
        k, inverse = self.k, self.inverse**2
        y, z = by_u @ adjoint(self.vh), by_v @ self.u
        kept, dropped = self.s[:k, None], self.s[k:]
        gaps = (kept - dropped) * (kept + dropped)
        shares = dropped / np.where(gaps > 0, gaps, np.inf)
        # Each turns towards all directions as if their values were zero, less these corrections.
        along_v, along_u = inverse * y, inverse * z
        along_v[:, k:], along_u[:, k:] = (
            -shares * (dropped * along_v[:, k:] + z[:, k:]),
            -shares * (dropped * along_u[:, k:] + y[:, k:]),
        )
        return inverse * by_u - along_v @ self.vh, inverse * by_v - along_u @ adjoint(self.u)
