"""A few eigenpairs of a linear map that is known only by its action on tensors."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning, in_full_precision
from tnad._config import transforming
from tnad._doubts import Severity, doubt, running
from tnad._solvers.implicit import AdjointSolver, with_implicit_derivative
from tnad._transforms.arguments import (
    backend_of,
    constant,
    converted,
    on_their_device,
    split_arrays,
)
from tnad._transforms.containers import Tree
from tnad._transforms.control import checked, known_value, report
from tnad._transforms.norms import divided, epsilon, length
from tnad._transforms.packing import Packing
from tnad.linalg._eigs_search import Search, Wanted
from tnad.linalg._guard import Role, guarded
from tnad.linalg._input import inexact_array
from tnad.linalg._matrices import identity, reciprocal
from tnad.linalg._subspace import standard_phases

_SIZE, _CROWDED_SIZE = 20, 48
_TIED = "eigs has values that are tied", "use only their sum, and the span of their vectors"
_MILD, _GRAVE = (doubt(x, *_TIED) for x in (Severity.MILD, Severity.GRAVE))


@on_their_device
@in_full_precision
def eigs(
    matvec: Callable[..., Any],
    v0: Any,
    *params: Tree,
    k: int = 1,
    which: str = "magnitude",
    hermitian: bool = False,
    tol: float | None = None,
    krylov_dim: int | None = None,
    max_steps: int = 10_000,
    on_fail: str = "raise",
) -> tuple[Any, Any]:
    """A few eigenvalues and eigenvectors, by restarted Lanczos or Arnoldi iteration.

    Both are differentiated implicitly, by `params` and by what `matvec` closes over.

    Args:
        matvec: `matvec(v, *params)` is linear in v, and takes and returns a tensor of `v0`'s
            shape. If it makes a real result of a real `v0`, it only ever sees real tensors.
        v0: A guess at the first eigenvector. It gets no gradient.
        *params: Further arguments of `matvec`, of any kind.
        k: How many pairs to find. Tied values are counted as often as they occur.
        which: The greatest in "magnitude", or the "smallest" or "largest" by real part.
        hermitian: Whether the map is Hermitian.
        tol: The residual ‖Av − wv‖ to reach, as a share of the map's norm. The default is 2e-12
            in double precision and 1e-5 in single.
        krylov_dim: How many vectors to hold before a restart. The default is 20, and grows to 48
            for a map that is not Hermitian and converges slowly.
        max_steps: About the most calls of `matvec` for each pair, and for a derivative.
        on_fail: "raise", or "warn" to go on with the best pairs found.

    Returns:
        `(w, vectors)`: k values, the most wanted first, and their unit eigenvectors, stacked so
        that `vectors[i]` has `v0`'s shape. Unless `hermitian` is set, both are complex.

    Raises:
        RuntimeError: If the iteration does not converge.
        DerivativeError: If later the solve for a derivative does not.
    """
    if which not in ("magnitude", "smallest", "largest"):
        raise ValueError(f"which must be 'magnitude', 'smallest' or 'largest', not {which!r}")
    if on_fail not in ("raise", "warn"):
        raise ValueError(f"on_fail must be 'raise' or 'warn', not {on_fail!r}")
    if tol is not None and not 0 < tol < 1:
        raise ValueError(f"tol must lie between 0 and 1, not {tol}")
    for name, value, least in [
        ("k", k, 1),
        ("krylov_dim", _SIZE if krylov_dim is None else krylov_dim, 4),
        ("max_steps", max_steps, 1),
    ]:
        if operator.index(value) < least:
            raise ValueError(f"{name} must be at least {least}, not {value}")
    backend = backend_of(v0, params)
    wanted = Wanted(backend, int(k), which, bool(hermitian))
    solve = partial(_solve, matvec, wanted, tol, krylov_dim, max_steps, on_fail)
    with transforming(backend.name):
        return backend.with_control_flow(solve, "eigs")(v0, params)


def _solve(
    matvec: Callable[..., Any],
    wanted: Wanted,
    tol: float | None,
    krylov_dim: int | None,
    max_steps: int,
    on_fail: str,
    v0: Any,
    params: Tree,
) -> tuple[Array, Array]:
    backend = wanted.backend
    params, v0 = converted(backend, params), constant(inexact_array(v0))
    start, constants = _unit_start(backend, v0, wanted.k), constant(params)
    first = _Map(backend, matvec, tuple(v0.shape), None).of_vector(start, constants)
    start = tnp.astype(start, (start[:1] + constant(first)[:1]).dtype)
    linear_map = _Map(backend, matvec, tuple(v0.shape), start.dtype)
    eps = epsilon(backend, start)
    tol = max(tol or eps**0.75, 100 * eps)

    def on_constants(v: Array) -> Array:
        return backend.stop_gradient(linear_map.of_vector(v, constants))

    image = tnp.astype(constant(first), start.dtype)
    size = krylov_dim or _SIZE
    crowded_size = size if krylov_dim or wanted.hermitian else _CROWDED_SIZE
    search = Search(on_constants, start, image, wanted, size, crowded_size, tol, max_steps)
    values, vectors, error, scale, steps = search.run()
    check = partial(_check, tol, wanted.hermitian, on_fail)
    # Through both results, as a compiler drops the one that is not used.
    passed = checked(backend, tnp.ones_like(scale), check, error, steps)
    values, vectors = values * passed, vectors * passed
    # The first image is differentiated if `matvec` closes over anything that is.
    sources = [*split_arrays(params)[0], first]
    if any(map(backend.is_differentiated, sources)):
        advice = "A value may tie with one that was not asked for: raise k to take in both."
        solver = AdjointSolver(backend, "eigs", min(100 * tol, 1e-3), max_steps, on_fail, advice)
        pairs = _Pairs(wanted, linear_map, values, vectors, scale, min(100 * tol, math.sqrt(eps)))
        values, vectors = pairs.watched(*pairs.differentiable(params, sources, solver))
    vectors = vectors * standard_phases(vectors.T)[:, None]
    return values, tnp.reshape(vectors, (wanted.k, *v0.shape))


def _unit_start(backend: Backend, v0: Array, k: int) -> Array:
    if k > tnp.size(v0):
        raise ValueError(f"k is {k}, but v0 has only {tnp.size(v0)} entries")
    start = tnp.ravel(v0)
    size = length(backend, start)
    if (known := known_value(backend, size)) is not None and not 0 < known < math.inf:
        raise ValueError(f"v0 must be finite and not zero, but its norm is {known}")
    return divided(start, size)


def _check(tol: float, hermitian: bool, on_fail: str, error: float, steps: int) -> None:
    if error <= tol:
        return
    advice = (
        "Raise max_steps, krylov_dim or tol, and make sure that matvec is linear"
        + " and Hermitian" * hermitian
        if math.isfinite(error)
        else "matvec gave values that are not finite"
    )
    report(
        f"eigs did not converge: after {steps} calls of matvec the relative residual is "
        f"{error:.3g}, above tol={tol:.3g}. {advice}",
        on_fail,
    )


@dataclass(frozen=True)
class _Map:
    """The user's `matvec`, on flat vectors."""

    backend: Backend
    matvec: Callable[..., Any]
    shape: tuple[int, ...]
    dtype: Any  # of the tensors that it takes and returns, once that is known

    def of_vector(self, v: Array, params: Tree) -> Array:
        image = tnp.asarray(self.matvec(v.reshape(self.shape), *params))
        if tuple(image.shape) != self.shape:
            raise ValueError(
                f"matvec must return v0's shape {self.shape}, but it returned {tuple(image.shape)}"
            )
        return image.reshape(-1)

    def of_rows(self, rows: Array, params: Tree) -> Array:
        if tnp.iscomplexobj(rows) and "complex" not in str(self.dtype):
            return self.of_rows(tnp.real(rows), params) + 1j * self.of_rows(tnp.imag(rows), params)
        return tnp.stack([self.of_vector(rows[i], params) for i in range(len(rows))])


class _Pairs:
    """The equation that makes constant eigenpairs functions of the map.

    Each vector stays in the invariant space of its multiplet, and does not move inside it.
    """

    def __init__(
        self,
        wanted: Wanted,
        linear_map: _Map,
        values: Array,
        vectors: Array,
        scale: Array,
        width: float,
    ) -> None:
        self.hermitian, self.map = wanted.hermitian, linear_map
        self.values, self.vectors = values, vectors
        self.packing = Packing([vectors])
        pinv = wanted.backend.function("linalg.pinv")
        self.duals = tnp.conj(vectors.T) if wanted.hermitian else pinv(vectors)
        gaps = values[None, :] - values[:, None]
        self.tied = abs(gaps) <= width * scale
        # Scaled so that the Jacobian is 1 on the known vectors and positive on all others,
        # which is where GMRES does best.
        scale = scale + (scale == 0)
        if wanted.which == "magnitude":
            self.scales = -tnp.where(abs(values) > width * scale, values, scale)[:, None]
        else:
            self.scales = scale if wanted.which == "smallest" else -scale
        self.rescaling = self.scales * reciprocal(gaps, ~self.tied) - 1

    def residual(self, packed: Array, params: Tree) -> Array:
        (moved,) = self.packing.unpack(packed)
        images = self.map.of_rows(moved, params)
        mixing = tnp.matmul(images, self.duals) * self.tied
        error = (images - tnp.matmul(mixing, moved)) / self.scales
        drift = tnp.matmul(moved - self.vectors, self.duals) * self.tied
        weights = tnp.matmul(error, self.duals) * self.rescaling + drift
        return self.packing.pack([error + tnp.matmul(weights, self.vectors)])

    def differentiable(self, params: Tree, sources: Arrays, solver: AdjointSolver) -> Arrays:
        packed = self.packing.pack([self.vectors])
        packed = with_implicit_derivative(self.residual, packed, params, sources, solver)
        (moved,) = self.packing.unpack(packed)
        if not self.hermitian:
            values = tnp.sum(self.map.of_rows(moved, params) * self.duals.T, 1)
            vectors = moved / tnp.linalg.norm(moved, axis=1, keepdims=True)
            return [self.values + (values - constant(values)), vectors]
        # The part of A v that is zero in value meets the vectors' change only at second order,
        # so a gradient of the values alone has nothing to solve.
        images = self.map.of_rows(self.vectors, params)
        change = tnp.sum((images - constant(images)) * tnp.conj(self.vectors), 1)
        second = tnp.sum((images - constant(images)) * tnp.conj(moved - self.vectors), 1)
        return [self.values + tnp.real(change + second), _orthonormal(moved, self.tied)]

    def watched(self, values: Array, vectors: Array) -> Arrays:
        """As in `eigh`: a single value or vector of a multiplet has no derivative."""
        xp = backend_owning(values)
        tied = self.tied & (identity(len(values), values) == 0)
        known = known_value(backend_of(values), tied.any())
        if len(values) == 1 or known is False:
            return [values, vectors]
        factors = [xp.on_derivative(x, 1, tied.any() * _MILD) for x in (values, vectors)]
        if known is not None and running.listeners:
            return factors
        return guarded(factors, (Role.VECTOR, Role.ROWS), tied, tied[0] & False, _GRAVE)


def _orthonormal(rows: Array, tied: Array) -> Array:
    """Each multiplet's rows, which are orthonormal to first order, made so to the seventh."""
    one = identity(len(rows), rows)
    for _ in range(2):
        overlaps = tnp.matmul(rows, tnp.conj(rows.T)) * tied
        rows = tnp.matmul(1.5 * one - 0.5 * overlaps, rows)
    return rows
