"""A few eigenpairs of a linear map that is known only by its action on tensors."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning, in_full_precision
from tnad._config import settings, transforming
from tnad._flags import Severity, flag, running, worst
from tnad._solvers.implicit import AdjointSolver, with_implicit_derivative
from tnad._solvers.krylov import Space
from tnad._transforms.arguments import backend_of, constant, on_their_device, split_arrays
from tnad._transforms.containers import Tree
from tnad._transforms.control import checked, known_value, raise_or_warn
from tnad._transforms.packing import Packing
from tnad.linalg._krylov.eigs_search import Search, Wanted
from tnad.linalg._krylov.linear_map import Map, check_options
from tnad.linalg._matrices import identity, reciprocal
from tnad.linalg._rules.frame import standard_phases
from tnad.linalg._ties.guard import Role, guarded
from tnad.linalg._ties.openings import any_change, with_taps_on

_SIZE, _CROWDED_SIZE = 20, 48
_TIED = "eigs has values that are tied", "use only their sum, and the span of their vectors"
_MILD, _GRAVE = (flag(x, *_TIED) for x in (Severity.MILD, Severity.GRAVE))
_CUT = flag(
    Severity.GRAVE,
    "eigs has a value that ties with one that was not asked for",
    "raise k to take in the whole level, and use the sum of its values",
)
_BLURRED = flag(
    Severity.FINAL,
    "eigs has a value within tol of one that was not asked for, and cannot tell if it has a slope",
    "lower tol",
)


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
        v0: A guess at the first eigenvector, which gets no gradient. The search leaves its
            symmetry sector, unless it is nearly an eigenvector or a symmetric tensor.
        *params: Further arguments of `matvec`, of any kind.
        k: How many pairs to find. Tied values are counted as often as they occur.
        which: The greatest in "magnitude", or the "smallest" or "largest" by real part.
        hermitian: Whether the map is Hermitian.
        tol: The residual ‖Av − wv‖ to reach, as a share of the map's norm. The default is 2e-12
            in double precision and 1e-5 in single.
        krylov_dim: The most vectors to hold before a restart. The default is 20, and grows to 48
            for a map that is not Hermitian and converges slowly.
        max_steps: About the most calls of `matvec` for each pair, and for a derivative.
        on_fail: "raise", or "warn" to go on with the best pairs found.

    Returns:
        `(w, vectors)`: k values, the most wanted first, and their unit eigenvectors, stacked so
        that `vectors[i]` has `v0`'s shape. Symmetric tensors come as a tuple. Unless `hermitian`
        is set, both are complex.

    Raises:
        RuntimeError: If the iteration does not converge.
        DerivativeError: If later the solve for a derivative does not, or the change splits a level.
    """
    if which not in ("magnitude", "smallest", "largest"):
        raise ValueError(f"which must be 'magnitude', 'smallest' or 'largest', not {which!r}")
    check_options(tol, on_fail, k=(k, 1), krylov_dim=(krylov_dim, 4), max_steps=(max_steps, 1))
    backend = backend_of(v0, params)
    options = int(k), which, bool(hermitian), tol, krylov_dim, max_steps, on_fail
    solve = partial(_solve, backend, matvec, *options)
    with transforming(backend.name):
        return backend.with_control_flow(solve, "eigs")(v0, params)


def _solve(
    backend: Backend,
    matvec: Callable[..., Any],
    k: int,
    which: str,
    hermitian: bool,
    tol: float | None,
    krylov_dim: int | None,
    max_steps: int,
    on_fail: str,
    v0: Any,
    params: Tree,
) -> tuple[Array, Any]:
    linear_map, start, params = Map.of(backend, matvec, v0, params, "v0")
    start, constants = _unit_start(backend, backend.stop_gradient(start), k), constant(params)
    linear_map, start, first = linear_map.tried_on(start, constants)
    image = backend.stop_gradient(first)
    space = Space.of(backend, [image, start], hermitian)
    wanted, tol = Wanted(space, k, which), max(tol or space.eps**0.75, 100 * space.eps)

    size = krylov_dim or _SIZE
    crowded_size = size if krylov_dim or hermitian else _CROWDED_SIZE
    start, image = space.taken(start), space.taken(image)
    on_constants = linear_map.on_constants(space, constants)
    # The first image is differentiated if `matvec` closes over anything that is.
    sources = [*split_arrays(params)[0], first]
    is_differentiated = any(map(backend.is_differentiated, sources))
    width = min(100 * tol, math.sqrt(space.eps))
    looks_further = is_differentiated and settings.check_ties
    how = size, crowded_size, tol, max_steps, width if looks_further else None
    search = Search(on_constants, start, image, wanted, *how)
    values, vectors, error, scale, gap, steps = search.run()
    # Through both results, as a compiler drops the one that is not used.
    zero = checked(space.backend, scale * 0, partial(_check, tol, hermitian, on_fail), error, steps)
    if space.is_traced:
        values, vectors = values + zero, vectors + zero
    if is_differentiated:
        values, vectors, scale = map(space.given, (values, vectors, scale))
        advice = "A value may tie with one that was not asked for: raise k to take in both."
        solver = AdjointSolver(backend, "eigs", min(100 * tol, 1e-3), max_steps, on_fail, advice)
        pairs = _Pairs(wanted, linear_map, values, vectors, scale, width)
        values, vectors = pairs.differentiable(params, sources, solver)
        if settings.check_ties:
            of_cut = _CUT if tol <= width else _BLURRED
            values, vectors = pairs.watched(
                values, vectors, params, space.read(gap <= width) * of_cut
            )
    vectors = vectors * standard_phases(vectors.T)[:, None]
    return backend.asarray(values), linear_map.stacked(vectors)


def _unit_start(backend: Backend, start: Array, k: int) -> Array:
    if k > len(start):
        raise ValueError(f"k is {k}, but v0 has only {len(start)} entries")
    space = Space.of(backend, [start])
    start = space.taken(start)
    size = space.length(start)
    if (known := known_value(backend, size)) is not None and not 0 < known < math.inf:
        raise ValueError(f"v0 must be finite and not zero, but its norm is {known}")
    return space.given(start / size)


def _check(tol: float, hermitian: bool, on_fail: str, error: float, steps: int) -> None:
    if error <= tol:
        return
    advice = (
        "Raise max_steps, krylov_dim or tol, and make sure that matvec is linear"
        + " and Hermitian" * hermitian
        if math.isfinite(error)
        else "matvec gave values that are not finite"
    )
    raise_or_warn(
        f"eigs did not converge: after {steps} calls of matvec the relative residual is "
        f"{error:.3g}, above tol={tol:.3g}. {advice}",
        on_fail,
    )


class _Pairs:
    """The equation that makes constant eigenpairs functions of the map.

    Each vector stays in the invariant space of its multiplet, and does not move inside it.
    """

    def __init__(
        self,
        wanted: Wanted,
        linear_map: Map,
        values: Array,
        vectors: Array,
        scale: Array,
        width: float,
    ) -> None:
        self.hermitian, self.map = wanted.space.hermitian, linear_map
        self.values, self.vectors = values, vectors
        self.packing = Packing([vectors])
        pinv = linear_map.backend.function("linalg.pinv")
        self.duals = tnp.conj(vectors.T) if wanted.space.hermitian else pinv(vectors)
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

    def watched(self, values: Array, vectors: Array, params: Tree, of_cut: Any) -> Arrays:
        """As in `eigh`: part of a multiplet has no derivative if the change splits it.

        Only the enclosing transform knows what the change is, so it is the one to tell.
        `of_cut` is the flag about a multiplet of which some was left out, or zero.
        """
        xp = backend_owning(values)
        values, vectors = (xp.on_derivative(x, 1, of_cut) for x in (values, vectors))
        tied = self.tied & (identity(len(values), values) == 0)
        if settings.rerun.is_tapped:
            row = np.random.default_rng(0).normal(size=self.vectors[:1].shape)
            image = self.map.of_rows(
                xp.astype(xp.constant(row, values), self.vectors.dtype), params
            )
            values = with_taps_on(values, [image], worst(of_cut, tied.any() * _MILD), any_change)
        known = known_value(backend_of(values), tied.any())
        if len(values) == 1 or known is False:
            return [values, vectors]
        factors = [xp.on_derivative(x, 1, tied.any() * _MILD) for x in (values, vectors)]
        if known is not None and running.recorders:
            return factors
        return guarded(factors, (Role.VECTOR, Role.ROWS), tied, tied[0] & False, _GRAVE)


def _orthonormal(rows: Array, tied: Array) -> Array:
    """Each multiplet's rows, which are orthonormal to first order, made so to the seventh."""
    one = identity(len(rows), rows)
    for _ in range(2):
        overlaps = tnp.matmul(rows, tnp.conj(rows.T)) * tied
        rows = tnp.matmul(1.5 * one - 0.5 * overlaps, rows)
    return rows
