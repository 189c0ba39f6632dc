"""Checking derivatives against finite differences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from tnad._api.conversion import to_numpy
from tnad._backends.backend import Backend
from tnad._backends.operation import Arrays, Function
from tnad._flags import Recorder
from tnad._transforms.arguments import backend_of, on_their_device
from tnad._transforms.containers import Tree
from tnad._transforms.derivatives import FlatFunction, jvp, vjp
from tnad._transforms.ties.recording import Recording

_MODES = {"fwd": "forward", "rev": "reverse"}


@on_their_device
def check_grads(
    f: Callable[..., Tree],
    args: Sequence[Tree],
    order: int = 1,
    *,
    modes: Sequence[str] = ("rev",),
    step: float | None = None,
    rtol: float | None = None,
    atol: float = 0.0,
) -> None:
    """Compare the derivatives of `f(*args)` with finite differences, along random directions.

    Args:
        f: A function of real or complex arrays, or containers of them. It may return any such.
        args: A tuple of its arguments. All of them are differentiated.
        order: The highest order to check.
        modes: "rev" for `vjp`, "fwd" for `jvp`, or both. Above the first order, every
            composition of them is checked.
        step: The differences' step, relative to each argument's typical entry. By default a
            few are tried, starting from 1e-4 in double precision and 1e-2 in single.
        rtol: The relative error to allow. The default is 1e-6 in double precision and 1e-2 in
            single. The rounding error of the differences is allowed for as well.
        atol: An absolute error to allow besides.

    Raises:
        AssertionError: If a derivative is wrong or not finite.
    """
    if not isinstance(args, tuple | list):
        raise TypeError("args must be a tuple of the function's arguments: check_grads(f, (x,))")
    if order < 1:
        raise ValueError(f"order must be at least 1, not {order}")
    if not modes or not set(modes) <= _MODES.keys():
        raise ValueError(f"modes must be a tuple of 'fwd' and 'rev', not {modes!r}")
    backend = backend_of(args)
    flat = FlatFunction(f, args, backend)
    if not flat.inputs:
        raise ValueError("args holds no arrays to differentiate by")
    checker = _Checker(backend, modes, step, rtol, atol, np.random.default_rng(0))
    checker.check(flat, flat.inputs, order, [])


@dataclass
class _Checker:
    backend: Backend
    modes: Sequence[str]
    step: float | None
    rtol: float | None
    atol: float
    rng: "np.random.Generator"

    def check(self, f: Function, xs: Arrays, order: int, inner: list[str]) -> None:
        points, values = _on_host(xs), _on_host(f(xs))
        eps = max(float(np.finfo(x.dtype).eps) for x in points + values)
        is_double = eps < 1e-10
        steps = [self.step] if self.step else [1e-4, 1e-3, 1e-6] if is_double else [1e-2, 3e-2]
        rtol = (1e-6 if is_double else 1e-2) if self.rtol is None else self.rtol
        directions = [self.random_like(x) * (_typical(x) or 1.0) for x in points]
        weights = [self.random_like(y) for y in values]
        slopes_at = cache(partial(self.differences, f, points, directions))

        def forward(xs: Arrays) -> Arrays:
            return jvp(f, (xs,), (self.arrays(directions),))[1]

        def reverse(xs: Arrays) -> Arrays:
            return vjp(f, xs)[1](self.arrays(weights))[0]

        def error(mode: str, found: Arrays, step: float) -> float:
            if mode == "fwd":
                return _norm([a - b for a, b in zip(found, slopes_at(step), strict=True)])
            return abs(_dot(found, directions) - _dot(weights, slopes_at(step)))

        def allowed(step: float) -> float:
            return rtol * _norm(slopes_at(step)) + 30 * eps / step * _norm(values) + self.atol

        for mode in self.modes:
            derivative = forward if mode == "fwd" else reverse
            found, path = _on_host(derivative(xs)), [_MODES[mode], *inner]
            # Noise spoils a short step and curvature a long one, but no step suits a wrong value.
            if not any(error(mode, found, step) <= allowed(step) < np.inf for step in steps):
                raise AssertionError(
                    f"the order-{len(path)} derivative ({' over '.join(path)}) differs from finite "
                    f"differences by {error(mode, found, steps[0]):.3g}, where their size is "
                    f"{_norm(slopes_at(steps[0])):.3g}"
                )
            if order > 1:
                self.check(derivative, xs, order - 1, path)

    def differences(self, f: Function, points: Arrays, directions: Arrays, step: float) -> Arrays:
        def at(t: float) -> Arrays:
            moved = [x + t * d for x, d in zip(points, directions, strict=True)]
            return _on_host(
                Recording(self.backend).run(f, self.arrays(moved), Recorder(is_probe=True))
            )

        samples = zip(at(step), at(-step), at(2 * step), at(-2 * step), strict=True)
        return [(8 * (a - b) - (c - d)) / (12 * step) for a, b, c, d in samples]

    def random_like(self, x: np.ndarray) -> np.ndarray:
        real, imaginary = self.rng.standard_normal((2, *x.shape))
        return np.asarray(real + 1j * imaginary if x.dtype.kind == "c" else real, x.dtype)

    def arrays(self, xs: Arrays) -> Arrays:
        return [self.backend.asarray(x) for x in xs]


def _on_host(xs: Arrays) -> list[np.ndarray]:
    return [to_numpy(x) for x in xs]


def _typical(x: np.ndarray) -> float:
    return float(np.abs(x).mean()) if x.size else 0.0


def _norm(xs: Arrays) -> float:
    # hypot neither overflows nor underflows.
    return float(np.hypot.reduce(np.abs(np.concatenate([[0.0], *map(np.ravel, xs)]))))


def _dot(xs: Arrays, ys: Arrays) -> float:
    return sum(np.vdot(x, y).real for x, y in zip(xs, ys, strict=True))
