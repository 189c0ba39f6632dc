"""Finding eigenpairs by Lanczos or Arnoldi with thick restarts. Nothing here is differentiated.

The restarts are those of Stewart, SIAM J. Matrix Anal. Appl. 23, 601 (2002).
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.operation import Array
from tnad._flags import running
from tnad._solvers.krylov import LinearMap, Space, finite, inverse, orthogonalised
from tnad._transforms.control import jit_if_possible
from tnad._transforms.norms import divided

# Calls of the map in which a value that stands well apart is found. One among many close rivals
# takes longer, and restarts of a small space may filter it out in favour of another.
_SOON = 55
_PROGRESS = 10  # how many times smaller than the start's a residual must be, to end a search early
_CLOSED = 100  # roundings of the map's norm, below which a space's remainder counts as none
_EXACT = 2  # roundings of the map's norm, below which a start's residual says nothing
_NOISE = 0.1  # the share of a warm start's residual that noise adds to it
_APART = 1e-3  # the share of its gap to the wanted values that a further pair's residual may be


@dataclass(frozen=True)
class Wanted:
    """Which eigenvalues to find, and where."""

    space: Space
    k: int
    which: str

    @property
    def backend(self) -> Backend:
        return self.space.backend

    def rank(self, values: Array) -> Array:
        """The lower, the more wanted."""
        if self.which == "magnitude":
            return -abs(values)
        return values.real if self.which == "smallest" else -values.real


class Found(NamedTuple):
    values: Array
    vectors: Array
    error: Any  # the worst residual, as a share of the scale
    scale: Any  # about the map's norm
    gap: Any  # the least to a value that was seen and left out, as a share of the scale
    steps: Any  # calls of the map


@dataclass(frozen=True)
class Search:
    """One Krylov space holds one vector of each multiplet, so pairs are found one at a time."""

    matvec: LinearMap
    start: Array  # a unit vector
    first_image: Array
    wanted: Wanted
    size: int  # of the space
    crowded_size: int  # of one that has not converged soon
    tol: float
    max_steps: int
    width: float | None  # of a multiplet, if one is to be sought among the values left out
    edge: Any = math.inf  # the rank of the last wanted value, in the search for a further one

    def run(self) -> Found:
        if not self._has_room(self.wanted.k + 1):
            return self._in_whole_space()
        rows, scale, steps = self._invariant_space()
        return self._in_span(rows, self._images(rows), scale, steps + len(rows))

    def _has_room(self, taken: int) -> bool:
        return len(self.start) > self.crowded_size + taken

    def _in_whole_space(self) -> Found:
        space = self.wanted.space
        rows = space.backend.constant(np.eye(len(self.start), dtype=space.dtype), self.start)
        images, v = self._images(rows), self._fresh(0)
        found = _ritz_pairs(self.wanted, rows, images, 0.0, len(rows) + 1)
        # Any function has images that make a matrix, but only a linear one is that matrix.
        miss = space.length(divided(self.matvec(v) - v @ images, found.scale))
        return found._replace(error=found.error + miss)

    def _in_span(self, rows: Array, images: Array, scale: Any, steps: Any) -> Found:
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
        more, count, error, scale, steps = further._next(rows, scale, steps, v, self.matvec(v))
        more, joined = space.in_use(more, count), space.backend.concatenate
        rows, images = joined([rows, more], 0), joined([images, self._images(more)], 0)
        wider = _ritz_pairs(self.wanted, rows, images, scale, steps)
        # A warm start may have been followed past a more wanted value.
        blur = self.width + 2 * found.error
        is_last = (rank(wider.values) >= rank(found.values) - blur * scale).all()
        has_converged = error <= self.tol * scale
        if not space.is_traced and has_converged and not is_last:
            return self._in_span(rows, images, scale, steps)
        gap = wider.gap - found.error - divided(error, scale)
        found = found._replace(gap=gap * (is_last & has_converged))
        if not running.recorders:  # if nothing is differentiated, a compiler drops this search
            return found
        # A transform's rerun may split the level by less than one vector's residual can show.
        is_finer = (found.gap <= self.width) & (wider.error <= self.tol)
        values = space.chosen(is_finer, wider.values, found.values)
        vectors = space.chosen(is_finer, wider.vectors, found.vectors)
        return found._replace(values=values, vectors=vectors)

    def _images(self, rows: Array) -> Array:
        space = self.wanted.space

        def add_image(state: Any) -> Any:
            images, i = state
            return space.backend.overwrite(images, i, self.matvec(rows[i])), i + 1

        return space.loop(lambda state: state[1] < len(rows), add_image, (rows * 0, 0))[0]

    def _noisy_start(self) -> tuple[Array, Array]:
        """The start and its image, with a part in every symmetry sector.

        The better the start, the less noise it gets. But a product state may be an exact
        eigenvector by symmetry alone, so such a start counts as a poor one.
        """
        space, noise = self.wanted.space, self._fresh(0)
        image = self.matvec(noise)
        residual, (value,) = orthogonalised(self.start[None], self.first_image)
        residual, spread = space.length(residual), space.length(image - value * noise)
        is_exact = residual <= _EXACT * space.eps * (spread + abs(value))
        share = residual * inverse(spread + residual) + is_exact
        share = share * (_NOISE + share)
        v = self.start + share * noise
        shrink = inverse(space.length(v))
        return v * shrink, (self.first_image + share * image) * shrink

    def _invariant_space(self) -> tuple[Array, Any, Any]:
        space, k = self.wanted.space, self.wanted.k
        found = space.zeros(self.start, k + self._spare, len(self.start))
        state = self._with_next(found, 0, 0.0, 1, *self._noisy_start())

        def add_next(state: Any) -> Any:
            found, count, scale, steps = state
            v = self._fresh(steps + 0.5, found)
            return self._with_next(found, count, scale, steps, v, self.matvec(v))

        if k > 1:
            state = space.loop(lambda state: state[1] < k, add_next, state)
        found, count, scale, steps = state
        return space.in_use(found, count), scale, steps

    @property
    def _spare(self) -> int:
        """A real space takes a complex pair whole, and so may need one more row."""
        return int(not (self.wanted.space.hermitian or self.wanted.space.is_complex))

    def _with_next(
        self, found: Array, count: Any, scale: Any, steps: Any, v: Array, image: Array
    ) -> Any:
        rows, width, _, scale, steps = self._next(found, scale, steps, v, image)
        for i in range(len(rows)):
            found = self.wanted.backend.overwrite(found, count + i, rows[i])
        return found, count + width, scale, steps

    def _next(self, found: Array, scale: Any, steps: Any, v: Array, image: Array) -> Any:
        """The most wanted direction or plane outside `found`, searching from `v`.

        Also returns how many of the rows it takes, their residual, the scale and the steps.
        """
        space, budget = self.wanted.space, steps + max(self.max_steps, 2)
        goal, overwrite = self.tol / (2 * math.sqrt(self.wanted.k)), space.backend.overwrite

        def cycle(state: Any) -> Any:
            basis, projection, kept, _, _, scale, steps = state
            size = projection.shape[1]

            def step(state: Any) -> Any:
                basis, projection, j = state
                return *self._grown(
                    basis, projection, j, self.matvec(basis[j]), found, steps
                ), j + 1

            def has_room(state: Any) -> Any:
                _, projection, j = state
                return j < size and not lookout.has_found(projection, j, steps + j - kept)

            if not is_watched:
                full = space.loop(lambda state: state[2] < size, step, (basis, projection, kept))
            elif (j := (full := space.loop(has_room, step, (basis, projection, kept)))[2]) < size:
                basis[0] = lookout.weights @ basis[:j]
                return basis, projection, 1, 1, 0.0, lookout.scale, steps + j - kept
            basis, projection, *scalars = _restarted(self.wanted, *full[:2], scale, self.edge)
            steps, (kept, width, error, scale) = steps + size - kept, map(space.read, scalars)
            if is_watched:
                lookout.note(error, steps)
            return basis, projection, kept, width, error, scale, steps

        def unfinished(budget: Any, state: Any) -> Any:
            *_, error, scale, steps = state
            return (error > goal * scale) & (steps < budget) & (scale < math.inf)

        # Later pairs inherit the errors of earlier ones, so those get whole cycles.
        is_watched = self.wanted.k == 1 and space.is_on_host
        lookout = _Lookout(self.wanted, goal, scale, steps, len(v))
        buffers = self._grown(*space.started(v, self.size), 0, image, found, steps)
        state: Any = (*buffers, 1, 1, math.inf, scale, steps + 1)
        if more := self.crowded_size - self.size:
            soon = steps + min(_SOON, self.max_steps)
            state = basis, projection, *rest = space.loop(partial(unfinished, soon), cycle, state)
            if space.is_traced or unfinished(budget, state):
                wide_basis, wide = space.started(v, self.crowded_size)
                wide = overwrite(wide, (slice(-more), slice(-more)), projection)
                state = overwrite(wide_basis, slice(-more), basis), wide, *rest
        basis, *_, width, error, scale, steps = space.loop(
            partial(unfinished, budget), cycle, state
        )
        rows = space.backend.concatenate([basis[:1], basis[1 : 1 + self._spare] * (width == 2)], 0)
        return rows, width, error, scale, steps

    def _grown(
        self, basis: Array, projection: Array, j: Any, image: Array, found: Array, seed: Any
    ) -> tuple[Array, Array]:
        """One more step. If the space closes, what is wanted may still lie outside it."""
        space = self.wanted.space
        if self.wanted.k == 1:
            basis, projection, size = space.extended(basis, projection, j, image)
        else:
            basis, projection, size = _extended_outside(space, basis, projection, j, image, found)
        if space.is_on_host and size:
            return basis, projection

        def refilled(state: Any) -> Any:
            basis, size = state
            fresh = self._fresh(seed + j, space.in_use(basis, j + 1), found)
            row = space.chosen(size == 0, fresh, basis[j + 1])
            return space.backend.overwrite(basis, j + 1, row), size + 1

        if space.is_traced:
            return space.loop(lambda state: state[1] == 0, refilled, (basis, size))[0], projection
        return refilled((basis, size))[0], projection

    def _fresh(self, seed: Any, *spaces: Array) -> Array:
        """A unit vector outside these spaces, and unrelated to that of any other seed."""
        space = self.wanted.space
        v = space.generic(self.start, seed)
        for rows in spaces:
            v = orthogonalised(rows, v)[0]
        return v / space.length(v)


class _Lookout:
    """Judges the best pair while a space grows, so that a good start needs few steps.

    A start with a small residual may be near an eigenvector that is not wanted. If the residual
    then falls, little of it can have lain along a more wanted one. A space that closes proves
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
            if error <= self._enough and least > _CLOSED * space.eps * self.scale:
                return True
            self.due = steps + projection.shape[1] - rows + 1
            return False
        self.note(error, steps)
        return False

    def note(self, error: float, steps: int) -> None:
        """A look costs as much as several small steps, so the next waits for most of the way."""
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
    space: Space, basis: Array, projection: Array, j: Any, image: Array, found: Array
) -> tuple[Array, Array, Any]:
    basis, projection, size = space.extended(basis, projection, j, orthogonalised(found, image)[0])
    # Scaling a small remainder up has magnified what rounding left of `found` in it.
    v = orthogonalised(found, basis[j + 1])[0]
    left, overwrite = space.length(v), space.backend.overwrite
    is_new = left > 0.5
    basis = overwrite(basis, j + 1, v * (inverse(left) * is_new))
    return basis, overwrite(projection, (j + 1, j), size * is_new), size * is_new


def _ranked_eigenpairs(
    wanted: Wanted, matrix: Array, in_use: Array | None = None
) -> tuple[Array, Array]:
    """Those of a small matrix, most wanted first, and last any that belong to unused rows."""
    xp, matrix = wanted.backend, finite(wanted.space, matrix)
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
def _restarted(wanted: Wanted, basis: Array, projection: Array, scale: Any, edge: Any) -> Any:
    """Keep the better half of a full space.

    Also returns how many rows that is, how many hold the best value, their residual, and the
    largest entry that the projection has had. A value well beyond `edge` counts as converged.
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
    places = space.counted(most, basis)
    rotation = rotation * (places < kept)
    # The last row, which carries all the residuals, moves up to follow the kept ones.
    images, rows = projection @ rotation, rotation.T @ basis[:size]
    block = rotation.conj().T @ images[:size]
    projection = xp.overwrite(space.zeros(basis, size + 1, size), (slice(most), slice(most)), block)
    projection = xp.overwrite(projection, (kept, slice(most)), images[size])
    room = basis if space.is_on_host else xp.zeros_like(basis)
    basis = xp.overwrite(xp.overwrite(room, slice(most), rows), kept, basis[size])
    error = space.length(images[size] * (places < width))
    error = error * (error > _APART * (wanted.rank(values[0]) - edge))
    return basis, projection, kept, width, error, largest + (scale - largest) * (scale > largest)


@jit_if_possible
def _ritz_pairs(wanted: Wanted, rows: Array, images: Array, scale: Any, steps: Any) -> Found:
    xp, in_use = wanted.backend, (rows != 0).any(1) if wanted.space.is_traced else None
    every, weights = _ranked_eigenpairs(wanted, rows.conj() @ images.T, in_use)
    largest = abs(every).max()
    scale = largest + (scale - largest) * (scale > largest)
    values, weights = every[: wanted.k], weights[:, : wanted.k].T
    places = wanted.space.counted(len(rows), rows)
    is_left_out = (places >= wanted.k) & (places < (len(rows) if in_use is None else in_use.sum()))
    gap = xp.where(is_left_out, divided(abs(every - values[:, None]), scale), 2).min()
    vectors, images = (weights @ xp.astype(x, weights.dtype) for x in (rows, images))
    residuals = divided(images - values[:, None] * vectors, scale)
    return Found(values, vectors, (abs(residuals) ** 2).sum(1).max() ** 0.5, scale, gap, steps)
