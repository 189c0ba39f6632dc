"""Finding eigenpairs by Lanczos or Arnoldi with thick restarts. Nothing here is differentiated.

The restarts are those of Stewart, SIAM J. Matrix Anal. Appl. 23, 601 (2002).
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays, Scalar
from tnad._flags import running
from tnad._solvers.krylov import Arnoldi, LinearMap, Space, finite, inverse, orthogonalised
from tnad._transforms.control import jit_if_possible
from tnad._transforms.norms import divided

# Calls of the map in which a well separated value is found. One in a cluster takes longer, and
# restarts of a small space may filter it out in favour of a neighbour.
_SOON = 55
_PROGRESS = 10  # how many times smaller than the start's a residual must be, to end a search early
_INVARIANT = 100  # a space is invariant if its remainder is below so many eps of the map's norm
_EXACT = 2  # a start is an exact eigenvector if its residual is below so many
_NOISE = 0.1  # the share of a warm start's residual that noise adds to it
_APART = 1e-3  # an extra pair has converged if its residual is this share of its gap to the others


@dataclass(frozen=True)
class Wanted:
    """Which eigenvalues to find, and where."""

    space: Space
    k: int
    which: str

    @property
    def backend(self) -> Backend:
        """That of the small matrices."""
        return self.space.small.backend

    def rank(self, values: Array) -> Array:
        """The lower, the more wanted."""
        if self.which == "magnitude":
            return -abs(values)
        return values.real if self.which == "smallest" else -values.real


class Found(NamedTuple):
    values: Array
    vectors: Array
    error: Scalar  # the worst residual, as a share of the scale
    scale: Scalar  # about the map's norm
    gap: Scalar  # the least to a value that was seen and left out, as a share of the scale
    steps: Scalar  # calls of the map


class _Cycle(NamedTuple):
    """The search for one pair, after a restart."""

    basis: Array
    projection: Array
    kept: Scalar  # rows
    width: Scalar  # the rows that hold the best value: two for a complex pair in a real space
    error: Scalar  # their residual
    scale: Scalar
    steps: Scalar


class _Locked(NamedTuple):
    """The invariant space of the pairs that have converged."""

    rows: Array
    size: Scalar
    scale: Scalar
    steps: Scalar


@dataclass(frozen=True)
class Search:
    """One Krylov space holds one vector of each multiplet, so pairs are found one at a time."""

    matvec: LinearMap
    start: Array  # a unit vector
    first_image: Array
    wanted: Wanted
    size: int  # of the space
    larger_size: int  # to which it grows if it has not converged soon
    tol: float
    max_steps: int
    width: float | None  # of a multiplet, if one is to be sought among the values left out
    edge: Scalar = math.inf  # the rank of the last wanted value, in the search for a further one

    def run(self) -> Found:
        if not self._has_room(self.wanted.k + 1):
            return self._in_whole_space()
        rows, size, scale, steps = self._invariant_space()
        rows = self.wanted.space.in_use(rows, size)
        return self._in_span(rows, self._images(rows), scale, steps + len(rows))

    def _has_room(self, taken: int) -> bool:
        return len(self.start) > self.larger_size + taken

    def _in_whole_space(self) -> Found:
        space = self.wanted.space
        rows = space.backend.constant(np.eye(len(self.start), dtype=space.dtype), self.start)
        images, v = self._images(rows), self._fresh(0)
        found = _ritz_pairs(self.wanted, rows, images, 0.0, len(rows) + 1)
        # Scalar function has images that make a matrix, but only a linear one is that matrix.
        miss = space.norm(divided(self.matvec(v) - v @ images, found.scale))
        return found._replace(error=found.error + miss)

    def _in_span(self, rows: Array, images: Array, scale: Scalar, steps: Scalar) -> Found:
        """The pairs in an invariant space. Their gap needs a search for one more."""
        space, rank = self.wanted.space, self.wanted.rank
        found = _ritz_pairs(self.wanted, rows, images, scale, steps)
        if self.width is None:
            return found
        if not self._has_room(len(rows)):
            return self._in_whole_space()
        one_more = replace(self.wanted, k=len(rows) + 1)
        further = replace(self, wanted=one_more, edge=rank(found.values[-1]))
        v = self._fresh(steps + 0.5, rows)
        extra = further._next(rows, scale, steps, v, self.matvec(v))
        error, scale, steps = extra.error, extra.scale, extra.steps
        more, joined = space.in_use(extra.basis, extra.width), space.backend.concatenate
        rows, images = joined([rows, more], 0), joined([images, self._images(more)], 0)
        wider = _ritz_pairs(self.wanted, rows, images, scale, steps)
        # A warm start may have been followed past a more wanted value.
        blur = self.width + 2 * found.error
        is_last = (rank(wider.values) >= rank(found.values) - blur * scale).all()
        has_converged = error <= self.tol * scale
        if not space.is_traced and has_converged and not is_last:
            return self._in_span(rows, images, scale, steps)
        gap = wider.gap - found.error - divided(error, scale)
        found = found._replace(gap=gap * is_last * has_converged)
        if not running.recorders:  # if nothing is differentiated, a compiler drops this search
            return found
        # A transform's rerun may split the level by less than one vector's residual can show.
        is_finer = (found.gap <= self.width) & (wider.error <= self.tol)
        values = space.where(is_finer, wider.values, found.values)
        vectors = space.where(is_finer, wider.vectors, found.vectors)
        return found._replace(values=values, vectors=vectors)

    def _images(self, rows: Array) -> Array:
        def add_image(i: Scalar, images: Array) -> Array:
            return self.wanted.space.backend.overwrite(images, i, self.matvec(rows[i]))

        return self.wanted.space.for_loop(len(rows), add_image, rows * 0)

    def _noisy_start(self) -> tuple[Array, Array]:
        """The start and its image, with a part in every symmetry sector.

        The better the start, the less noise it gets. But a product state may be an exact
        eigenvector by symmetry alone, so such a start counts as a poor one.
        """
        space, noise = self.wanted.space, self._fresh(0)
        image = self.matvec(noise)
        residual, (value,) = orthogonalised(self.start[None], self.first_image)
        sizes = space.norm(residual), space.norm(image - value * noise), abs(value)
        if space.defers_reads:  # one wait saves many launches
            sizes = space.to_small(space.backend.function("stack")(sizes)).tolist()
        residual, spread, value = sizes
        is_exact = residual <= _EXACT * space.eps * (spread + value)
        share = residual * inverse(spread + residual) + is_exact
        share = share * (_NOISE + share)
        v = self.start + share * noise
        size = space.norm(v)
        return v / size, (self.first_image + share * image) / size

    def _invariant_space(self) -> _Locked:
        space, k = self.wanted.space, self.wanted.k
        rows = space.zeros(self.start, k + self._spare, len(self.start))
        locked = self._with_next(_Locked(rows, 0, 0.0, 1), *self._noisy_start())

        def add_next(locked: _Locked) -> _Locked:
            v = self._fresh(locked.steps + 0.5, locked.rows)
            return self._with_next(locked, v, self.matvec(v))

        return space.while_loop(lambda x: x.size < k, add_next, locked) if k > 1 else locked

    @property
    def _spare(self) -> int:
        """A real space takes a complex pair whole, and so may need one more row."""
        return int(not (self.wanted.space.hermitian or self.wanted.space.is_complex))

    def _with_next(self, locked: _Locked, v: Array, image: Array) -> _Locked:
        rows, new = locked.rows, self._next(locked.rows, locked.scale, locked.steps, v, image)
        for i in range(len(new.basis)):
            rows = self.wanted.space.backend.overwrite(rows, locked.size + i, new.basis[i])
        return _Locked(rows, locked.size + new.width, new.scale, new.steps)

    def _next(self, found: Array, scale: Scalar, steps: Scalar, v: Array, image: Array) -> _Cycle:
        """The last state, whose basis is the most wanted direction or plane outside `found`."""
        space, budget = self.wanted.space, steps + max(self.max_steps, 2)
        goal, overwrite = self.tol / (2 * math.sqrt(self.wanted.k)), space.backend.overwrite

        def cycle(last: _Cycle) -> _Cycle:
            size, before = last.projection.shape[1], last.steps - last.kept

            def step(state: Arnoldi, refills: bool = not space.defers_reads) -> Arnoldi:
                basis, projection, j, _ = state
                image = self.matvec(basis[j])
                grown = self._grown(basis, projection, j, image, found, last.steps, refills)
                return Arnoldi(*grown, j + 1)

            def unfinished(state: Arnoldi) -> Scalar:
                if may_stop and (j := state.steps) < size:
                    return not early.has_found(space.to_small(state.projection), j, before + j)
                return state.steps < size

            start = Arnoldi(last.basis, last.projection, last.kept)
            basis, projection, j, _ = space.while_loop(unfinished, step, start)
            if may_stop and j < size:
                basis[0] = space.from_small(early.weights, basis) @ basis[:j]
                return _Cycle(basis, projection, 1, 1, 0.0, early.scale, before + j)
            small = space.to_small(projection)
            if space.defers_reads and not small.diagonal(-1)[last.kept :].all():
                # The space became invariant unseen, and all rows from there on are zero.
                j = min(int(basis.any(1).sum()), size)
                basis = overwrite(basis, j, self._fresh(last.steps + j - 1, basis[:j], found))
                start, careful = Arnoldi(basis, projection, j), partial(step, refills=True)
                basis, projection, *_ = space.while_loop(unfinished, careful, start)
                small = space.to_small(projection)
            basis, projection, *scalars = _restarted(
                self.wanted, basis, small, last.scale, self.edge
            )
            kept, width, error, scale = map(space.small.scalar, scalars)
            if may_stop:
                early.schedule(error, before + size)
            return _Cycle(basis, projection, kept, width, error, scale, before + size)

        def unconverged(budget: Scalar, at: _Cycle) -> Scalar:
            return (at.error > goal * at.scale) & (at.steps < budget) & (at.scale < math.inf)

        # Later pairs inherit the errors of earlier ones, so those get whole cycles.
        may_stop = self.wanted.k == 1 and space.reads_scalars
        early = _EarlyStop(self.wanted, goal, scale, steps, len(v))
        basis, projection, *_ = space.arnoldi_start(v, self.size)
        basis, projection = self._grown(basis, projection, 0, image, found, steps)
        at = _Cycle(basis, projection, 1, 1, math.inf, scale, steps + 1)
        if more := self.larger_size - self.size:
            soon = steps + min(_SOON, self.max_steps)
            at = space.while_loop(partial(unconverged, soon), cycle, at)
            if space.is_traced or unconverged(budget, at):
                basis, projection, *_ = space.arnoldi_start(v, self.larger_size)
                projection = overwrite(projection, (slice(-more), slice(-more)), at.projection)
                at = at._replace(
                    basis=overwrite(basis, slice(-more), at.basis), projection=projection
                )
        at = space.while_loop(partial(unconverged, budget), cycle, at)
        if not self._spare:
            return at._replace(basis=at.basis[:1])
        second = at.basis[1:2] * (at.width == 2)
        return at._replace(basis=space.backend.concatenate([at.basis[:1], second], 0))

    def _grown(
        self,
        basis: Array,
        projection: Array,
        j: Scalar,
        image: Array,
        found: Array,
        seed: Scalar,
        refills: bool = True,
    ) -> tuple[Array, Array]:
        """One more step. If it `refills`, an invariant space gains a random direction."""
        space = self.wanted.space
        if self.wanted.k == 1:
            basis, projection, size = space.arnoldi_step(basis, projection, j, image)
        else:
            basis, projection, size = _extended_outside(space, basis, projection, j, image, found)

        def refilled(_: Scalar, basis: Array) -> Array:
            fresh = self._fresh(seed + j, space.in_use(basis, j + 1), found)
            return space.backend.overwrite(basis, j + 1, fresh)

        if refills and (space.is_traced or not size):  # a loop of one turn or none
            basis = space.for_loop(size == 0, refilled, basis)
        return basis, projection

    def _fresh(self, seed: Scalar, *spaces: Array) -> Array:
        """A unit vector outside these spaces, and unrelated to that of any other seed."""
        space = self.wanted.space
        v = space.random_vector(self.start, seed)
        for rows in spaces:
            v = orthogonalised(rows, v)[0]
        return v / space.norm(v)


class _EarlyStop:
    """Judges the best pair while a space grows, so that a good start needs few steps.

    A start with a small residual may be near an eigenvector that is not wanted. If the residual
    then falls, little of it can have lain along a more wanted one. An invariant space proves
    nothing, so it is filled with other directions before any pair is judged.
    """

    def __init__(self, wanted: Wanted, goal: float, scale: float, steps: int, size: int) -> None:
        self.wanted, self.goal, self.scale, self.began = wanted, goal, scale, steps
        self.due, self.seen, self.error, self.first_error = steps, steps, 0.0, 0.0
        # So small a residual may be all noise, of which 1 / √size lies along any eigenvector.
        is_tight = goal < math.sqrt(wanted.space.eps) / 10
        self.progress = _PROGRESS * (math.sqrt(size) if is_tight else 1)
        self.weights: Array = None

    def has_found(self, projection: Array, rows: int, steps: int) -> bool:
        """If so, `weights` make the wanted vector of the first rows."""
        if steps < self.due:
            return False
        space, filled = self.wanted.space, projection[: rows + 1, :rows]
        largest = float(abs(filled).max())
        self.scale = max(self.scale, largest)
        if not largest < math.inf:
            return False
        if rows == 1:
            error = self.first_error = float(abs(filled[1, 0]))
        else:
            values, vectors = _ranked_eigenpairs(self.wanted, filled[:rows])
            self.weights = vectors[:, 0] if space.is_complex else vectors[:, 0].real
            error = float(abs((filled[rows] * vectors[:, 0]).sum()))
            if not (space.hermitian or space.is_complex) and values[0].imag:
                self.due = steps + projection.shape[1]  # only a restart takes a complex pair
                return False
        if not error > self._enough > 0:
            is_first_space = steps - self.began == rows
            least = float(abs(filled.diagonal(-1)).min()) if is_first_space else math.inf
            if error <= self._enough and least > _INVARIANT * space.eps * self.scale:
                return True
            self.due = steps + projection.shape[1] - rows + 1
            return False
        self.schedule(error, steps)
        return False

    def schedule(self, error: float, steps: int) -> None:
        """Sets the next check, which costs several small steps, to shortly before convergence."""
        if not error > self._enough > 0 or steps == self.seen:
            return
        taken = steps - self.began
        rate = math.log(self.error / error) / (steps - self.seen) if self.error > error else 0.0
        wait = min(0.75 * math.log(error / self._enough) / rate, 2 * taken) if rate else taken / 2
        self.due, self.seen, self.error = steps + round(wait), steps, error

    @property
    def _enough(self) -> float:
        return min(self.goal * self.scale, self.first_error / self.progress)


@jit_if_possible
def _extended_outside(
    space: Space, basis: Array, projection: Array, j: Scalar, image: Array, found: Array
) -> tuple[Array, Array, Scalar]:
    basis, projection, size = space.arnoldi_step(
        basis, projection, j, orthogonalised(found, image)[0]
    )
    # Scaling a small remainder up has magnified what rounding left of `found` in it.
    v = orthogonalised(found, basis[j + 1])[0]
    left, overwrite = space.norm(v), space.backend.overwrite
    is_new = left > 0.5
    basis = overwrite(basis, j + 1, v * (inverse(left) * is_new))
    return basis, overwrite(projection, (j + 1, j), size * is_new), size * is_new


def _ranked_eigenpairs(
    wanted: Wanted, matrix: Array, in_use: Array | None = None
) -> tuple[Array, Array]:
    """Those of a small matrix, most wanted first, and last any that belong to unused rows."""
    xp, matrix = wanted.backend, finite(wanted.space.small, matrix)
    if wanted.space.hermitian:
        values, vectors = xp.eigh((matrix + matrix.conj().T) * 0.5)
    else:
        dtype = np.result_type(wanted.space.dtype, 1j)
        values, vectors = (xp.astype(x, dtype) for x in xp.function("linalg.eig")(matrix))
    rank = wanted.rank(values)
    if in_use is not None:
        rank = xp.where((abs(vectors) * in_use[:, None]).sum(0) > 0.5, rank, math.inf)
    order = xp.argsort(rank, 0)
    return values[order], vectors[:, order]


@jit_if_possible
def _restarted(
    wanted: Wanted, basis: Array, projection: Array, scale: Scalar, edge: Scalar
) -> Arrays:
    """Keep the better half of a full space.

    It takes the projection as a small matrix, and returns the fields of a `_Cycle`, but for its
    steps. The scale is the largest entry that the projection has had. A value well beyond `edge`
    counts as converged.
    """
    space, xp, size = wanted.space, wanted.backend, projection.shape[1]
    largest = abs(projection).max()
    values, vectors = _ranked_eigenpairs(wanted, projection[:size])
    most = kept = size // 2
    width = 1
    if not (space.hermitian or space.is_complex):
        # LAPACK lists conjugates together. Their real and imaginary parts span the same plane.
        opens_pair = values.imag > 0
        most, kept, width = most + 1, kept + opens_pair[kept - 1] * 1, 1 + opens_pair[0] * 1
        vectors = xp.where(values.imag < 0, vectors.imag, vectors.real)
    rotation = vectors[:, :most] if space.hermitian else xp.qr(vectors[:, :most])[0]
    places = space.small.arange(most, projection)
    rotation = rotation * (places < kept)
    # The last row, which carries all the residuals, moves up to follow the kept ones.
    images, rows = projection @ rotation, space.from_small(rotation.T, basis) @ basis[:size]
    block = rotation.conj().T @ images[:size]
    projection = xp.overwrite(xp.zeros_like(projection), (slice(most), slice(most)), block)
    projection = xp.overwrite(projection, (kept, slice(most)), images[size])
    projection, overwrite = space.from_small(projection, basis), space.backend.overwrite
    room = basis if space.reads_scalars else space.backend.zeros_like(basis)
    basis = overwrite(overwrite(room, slice(most), rows), kept, basis[size])
    error = space.small.norm(images[size] * (places < width))
    error = error * (error > _APART * (wanted.rank(values[0]) - edge))
    return [basis, projection, kept, width, error, largest + (scale - largest) * (scale > largest)]


@jit_if_possible
def _ritz_pairs(wanted: Wanted, rows: Array, images: Array, scale: Scalar, steps: Scalar) -> Found:
    space, xp = wanted.space, wanted.space.backend
    in_use = (rows != 0).any(1) if space.is_traced else None
    projection = space.to_small(rows.conj() @ images.T)
    every, weights = _ranked_eigenpairs(wanted, projection, in_use)
    largest = abs(every).max()
    scale = largest + (scale - largest) * (scale > largest)
    values, weights = every[: wanted.k], weights[:, : wanted.k].T
    places = space.small.arange(len(rows), projection)
    is_left_out = (places >= wanted.k) & (places < (len(rows) if in_use is None else in_use.sum()))
    gap = wanted.backend.where(is_left_out, divided(abs(every - values[:, None]), scale), 2).min()
    values, weights, scale, gap = (space.from_small(x, rows) for x in (values, weights, scale, gap))
    vectors, images = (weights @ xp.astype(x, weights.dtype) for x in (rows, images))
    residuals = divided(images - values[:, None] * vectors, scale)
    return Found(
        values, vectors, xp.function("linalg.norm")(residuals, None, 1).max(), scale, gap, steps
    )
