"""Linear systems whose matrix is given."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays, ArrayType
from tnad._errors import DerivativeError
from tnad._transforms.control import checked, raise_or_warn, while_loop
from tnad._transforms.norms import divided
from tnad.linalg._algorithms import svd_of
from tnad.linalg._input import checked_matrix, inexact_array
from tnad.linalg._matrices import adjoint, precision, reciprocal
from tnad.linalg._on_tensors import matrices_of
from tnad.linalg._ties.resolution import noise_floor
from tnad.numpy._dispatch import promoted
from tnad.symmetric._matrices import SectorMatrices
from tnad.symmetric._tensor import Tensor


def solve_dense(backend: Backend, a: Array, b: Any, tol: float | None, on_fail: str) -> Array:
    a, b = promoted([checked_matrix(a, "solve"), inexact_array(b)])[1]
    eps = float(precision(a).eps)
    solver = _Solver(backend, max(tol or eps**0.5, 100 * eps), on_fail)
    return solver(a, b.reshape(len(a), -1)).reshape(b.shape)


def solve_by_sectors(
    backend: Backend, a: Tensor, b: Tensor, tol: float | None, on_fail: str
) -> Tensor:
    square, sides = matrices_of(a, "solve"), SectorMatrices(b, (0,), tuple(range(1, b.ndim)))
    by_charge = dict(zip(square.row_codes.tolist(), square.matrices, strict=True))
    pairs = zip(sides.row_codes.tolist(), sides.matrices, strict=True)
    return sides.alike([solve_dense(backend, by_charge[q], x, tol, on_fail) for q, x in pairs])


class _Attempt(NamedTuple):
    x: Array
    error: Array
    may_retry: bool


@dataclass(frozen=True)
class _Solver:
    """The operation (a, b) → a⁻¹ b, on matrices."""

    backend: Backend
    tol: float
    on_fail: str
    is_derivative: bool = False
    may_be_singular: bool = True

    def __call__(self, a: Array, b: Array) -> Array:
        return self.backend.apply(self, [a, b])[0]

    def evaluate(self, xs: Arrays) -> Arrays:
        (a, b), xp = xs, self.backend
        try:
            x = xp.function("linalg.solve")(a, b)
        except (np.linalg.LinAlgError, RuntimeError) as failure:
            if "singular" not in str(failure).lower():
                raise
            x = b * np.nan  # as a library that does not raise gives

        def error_of(x: Array) -> Array:
            sizes = (xp.max(abs(y), axis=(0,), keepdims=False) for y in (a @ x - b, b))
            return divided(*sizes).max()

        def needs_svd(at: _Attempt) -> Array:
            return ~(at.error <= self.tol) & at.may_retry

        def by_svd(_: _Attempt) -> _Attempt:
            x = _shortest_solution(a, b)
            return _Attempt(x, error_of(x), may_retry=False)

        # A loop of one turn or none, so that compiled code pays nothing for a regular matrix.
        first = _Attempt(x, error_of(x), self.may_be_singular)
        last = while_loop(xp, needs_svd, by_svd, first, not xp.is_known(first.error))
        return [checked(xp, last.x, self._check, last.error)]

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        return inputs[1:]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        of_a, of_b = tangents
        if of_a is not None:
            of_b = -of_a @ outputs[0] if of_b is None else of_b - of_a @ outputs[0]
        return [self._for_derivative(of_a is not None)(xs[0], of_b)]

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        of_b = self._for_derivative(wanted[0])(adjoint(xs[0]), cotangents[0])
        return [-of_b @ adjoint(outputs[0]) if wanted[0] else None, of_b]

    def _for_derivative(self, is_by_matrix: bool) -> "_Solver":
        """A change of a singular matrix may make the solution jump."""
        may_be_singular = self.may_be_singular and not is_by_matrix
        return replace(self, is_derivative=True, may_be_singular=may_be_singular)

    def _check(self, error: float) -> None:
        if error <= self.tol:
            return
        miss = f"the relative residual is {error:.3g}, above tol={self.tol:.3g}"
        if self.is_derivative:
            cause = "The matrix may be singular, so that the solution is not unique"
            raise_or_warn(
                f"the derivative of solve failed: {miss}. {cause}", self.on_fail, DerivativeError
            )
        elif math.isfinite(error):
            cause = "The matrix is singular or nearly so, and the system may have no solution"
            raise_or_warn(f"solve failed: {miss}. {cause}", self.on_fail)
        else:
            raise_or_warn(
                f"solve failed: {miss}. Either b or the solution is not finite", self.on_fail
            )


def _shortest_solution(a: Array, b: Array) -> Array:
    u, s, vh = svd_of(a)
    weights = reciprocal(s, s > noise_floor(s, len(a)))
    return adjoint(vh) @ (weights[:, None] * (adjoint(u) @ b))
