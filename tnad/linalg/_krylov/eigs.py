"""A few eigenpairs of a linear map that is known only by its action on tensors."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays, Scalar
from tnad._backends.selection import backend_owning, in_full_precision
from tnad._config import settings, transforming
from tnad._flags import Severity, flag, running, worst
from tnad._solvers.implicit import AdjointSolver, with_implicit_derivative
from tnad._solvers.krylov import Space
from tnad._transforms.arguments import backend_of, constant, on_their_device, split_arrays
from tnad._transforms.containers import Tree
from tnad._transforms.control import checked, known_value
from tnad._transforms.packing import Packing
from tnad.linalg._krylov.eigs_search import Search, Wanted
from tnad.linalg._krylov.linear_map import Map, Options, check_options, check_residual
from tnad.linalg._matrices import identity, reciprocal
from tnad.linalg._rules.frame import standard_phases
from tnad.linalg._ties.guard import Role, guarded
from tnad.linalg._ties.openings import any_change, measuring_also

_SIZE, _LARGER_SIZE = 20, 48
_TIED = "eigs has values that are tied", "use only their sum, and the span of their vectors"
_MILD, _GRAVE = (flag(x, *_TIED) for x in (Severity.MILD, Severity.GRAVE))
_CUT = flag(
    Severity.GRAVE,
    "eigs has a value that ties with one that was not asked for",
    "raise k to take in the whole level, and use the sum of its values",
)
_UNRESOLVED = flag(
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
    options = Options(bool(hermitian), tol, max_steps, on_fail, krylov_dim)
    solve = partial(_solve, backend, matvec, options, int(k), which)
    with transforming(backend.name):
        return backend.with_control_flow(solve, "eigs")(v0, params)


def _solve(
    backend: Backend, matvec: Callable, options: Options, k: int, which: str, v0: Any, params: Tree
) -> tuple[Array, Any]:
    hermitian, tol, max_steps, on_fail, krylov_dim = options
    linear_map, start, params = Map.of(backend, matvec, v0, params, "v0")
    start, constants = _unit_start(backend, backend.stop_gradient(start), k), constant(params)
    linear_map, start, first = linear_map.tried_on(start, constants)
    image = backend.stop_gradient(first)
    space = Space.of(backend, [image, start], hermitian)
    wanted, tol = Wanted(space, k, which), max(tol or space.eps**0.75, 100 * space.eps)

    size = krylov_dim or _SIZE
    larger_size = size if krylov_dim or hermitian else _LARGER_SIZE
    start, image = space.to_solver(start), space.to_solver(image)
    on_constants = linear_map.on_constants(space, constants)
    # The first image is differentiated if `matvec` closes over anything that is.
    sources = [*split_arrays(params)[0], first]
    is_differentiated = any(map(backend.is_differentiated, sources))
    width = min(100 * tol, math.sqrt(space.eps))
    tie_width = width if is_differentiated and settings.check_ties else None
    search = Search(
        on_constants, start, image, wanted, size, larger_size, tol, max_steps, tie_width
    )
    values, vectors, error, scale, gap, steps = search.run()
    advice = "Raise max_steps, krylov_dim or tol, and make sure that matvec is linear"
    advice, if_infinite = (
        advice + " and Hermitian" * hermitian,
        "matvec gave values that are not finite",
    )
    check = partial(check_residual, "eigs", tol, on_fail, advice, if_infinite)
    # Through both results, as a compiler drops the one that is not used.
    zero = checked(space.backend, scale * 0, check, error, steps)
    if space.is_traced:
        values, vectors = values + zero, vectors + zero
    if is_differentiated:
        values, vectors, scale = map(space.to_user, (values, vectors, scale))
        advice = "A value may tie with one that was not asked for: raise k to take in both."
        solver = AdjointSolver(backend, "eigs", min(100 * tol, 1e-3), max_steps, on_fail, advice)
        pairs = _Pairs(wanted, linear_map, values, vectors, scale, width)
        values, vectors = pairs.differentiable(params, sources, solver)
        if settings.check_ties:
            of_cut = _CUT if tol <= width else _UNRESOLVED
            values, vectors = pairs.flagged(
                values, vectors, params, space.scalar(gap <= width) * of_cut
            )
    vectors = vectors * standard_phases(vectors.T)[:, None]
    return backend.asarray(values), linear_map.stacked(vectors)


def _unit_start(backend: Backend, start: Array, k: int) -> Array:
    if k > len(start):
        raise ValueError(f"k is {k}, but v0 has only {len(start)} entries")
    space = Space.of(backend, [start])
    start = space.to_solver(start)
    size = space.norm(start)
    if (known := known_value(backend, size)) is not None and not 0 < known < math.inf:
        raise ValueError(f"v0 must be finite and not zero, but its norm is {known}")
    return space.to_user(start / size)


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

    def flagged(self, values: Array, vectors: Array, params: Tree, of_cut: Scalar) -> Arrays:
        """As in `eigh`: part of a multiplet has no derivative if the change splits it.

        Only the enclosing transform knows what the change is, so it gets a flag.
        `of_cut` is the flag about a multiplet of which some was left out, or zero.
        """
        xp = backend_owning(values)
        values, vectors = (xp.on_derivative(x, 1, of_cut) for x in (values, vectors))
        tied = self.tied & (identity(len(values), values) == 0)
        if settings.rerun.measures_rates:
            row = np.random.default_rng(0).normal(size=self.vectors[:1].shape)
            image = self.map.of_rows(
                xp.astype(xp.constant(row, values), self.vectors.dtype), params
            )
            values = measuring_also(values, [image], worst(of_cut, tied.any() * _MILD), any_change)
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
