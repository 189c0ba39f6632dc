"""The discarded spectrum's part of a derivative, when its vectors were never found.

It solves a Sylvester equation, as in Francuz, Schuch and Vanhecke, arXiv:2311.11894.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays, ArrayType
from tnad._backends.selection import backend_named, backend_owning
from tnad._errors import DerivativeError
from tnad._transforms.control import checked, while_loop
from tnad.linalg._matrices import adjoint, conj, precision, reciprocal

_MOST_STEPS = 5000


class Remainder(NamedTuple):
    """A matrix on the space outside its leading vectors. All of it is constant.

    For an SVD the matrix acts as [[0, a], [aᴴ, 0]], on left vectors stacked over right ones.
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

    def outside(self, x: Array) -> Array:
        return x - self.vectors @ (adjoint(self.vectors) @ x)

    def shifted(self, x: Array) -> Array:
        a, rows = self.matrix, len(self.matrix)
        if len(x) == rows:
            return x * self.values - a @ x
        halves = [a @ x[rows:], adjoint(adjoint(x[:rows]) @ a)]
        return x * self.values - backend_owning(x).concatenate(halves, 0)


@dataclass(frozen=True)
class _Resolvent:
    """`Remainder.solve` as an operation. It is linear and self-adjoint, so it is its own rule."""

    backend: Backend

    def of(self, b: Array | None, constants: Arrays) -> Arrays:
        return [None] if b is None else self.backend.apply(self, [b, *constants])

    def evaluate(self, xs: Arrays) -> Arrays:
        return [_conjugate_gradients(self.backend, Remainder(*xs[1:]), xs[0])]

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        return inputs[:1]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        return self.of(tangents[0], xs[1:])

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        return self.of(cotangents[0], xs[1:]) + [None] * len(xs[1:])


def _conjugate_gradients(backend: Backend, remainder: Remainder, b: Array) -> Array:
    """Each value lies beyond all the discarded ones, so each column's system is definite."""
    xp = backend_owning(b)
    sizes = xp.max(abs(b), axis=(0,), keepdims=False)
    b = remainder.outside(b * reciprocal(sizes, remainder.solved & (sizes > 0)))
    goal = float(16 * precision(b).eps) ** 2 * len(b)

    def dot(x: Array, y: Array) -> Array:
        return xp.real((conj(x) * y).sum(0))

    def unfinished(state: Any) -> Array:
        *_, error, steps = state
        return (error > goal).any() & (steps < _MOST_STEPS)

    def step(state: Any) -> Any:
        x, residual, direction, error, steps = state
        image = remainder.shifted(direction)
        length = error * reciprocal(dot(direction, image), error > goal)
        residual = remainder.outside(residual - length * image)
        new_error = dot(residual, residual)
        turned = residual + direction * (new_error * reciprocal(error, error > goal))
        return x + length * direction, residual, turned, new_error, steps + 1

    def check(error: float) -> None:
        if error > goal:
            raise DerivativeError(
                "the linear solve for the derivative did not converge: its residual is "
                f"{error**0.5:.3g}; use method='dense'"
            )

    x, _, _, error, _ = while_loop(backend, unfinished, step, (b * 0, b, b, dot(b, b), 0))
    return checked(backend, x * sizes, check, error.max())
