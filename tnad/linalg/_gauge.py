"""Aligning the new bond of an iteration with its old one."""

import math
from typing import Any

import numpy as np

from tnad._backends.operation import Array
from tnad._backends.selection import backend_owning
from tnad._blocks.leg import dense_positions, difference, multiplet_sizes
from tnad.linalg._algorithms import spectra_of
from tnad.linalg._input import checked_matrix, public_linalg
from tnad.linalg._matrices import adjoint, conj, identity, is_complex, precision
from tnad.linalg._pipeline.sectors import square_matrices_of
from tnad.linalg._polar import nearest_isometry
from tnad.linalg._rules.eigh_series import eigh_series
from tnad.linalg._ties.resolution import may_mix, resolution
from tnad.numpy._dispatch import promoted
from tnad.symmetric._data import scattered
from tnad.symmetric._dense import indices_in
from tnad.symmetric._tensor import Tensor, checked_tensor

# Each sweep carries the alignment across one more nonzero entry of the tensor.
_FIRST_SWEEPS, _SWEEPS = 3, 10


@public_linalg
def fix_gauge(values: Any, tensor: Any, old: Any) -> tuple[Array, Array]:
    """Choose the basis of a freshly truncated bond so that a tensor matches its last iterate.

    A decomposition leaves its columns' signs or phases free, and whole rotations inside
    multiplets. An iteration such as CTMRG then converges only up to such a change of basis, while
    `fixed_point` needs it to converge element by element.

    Args:
        values: The square matrix `w` or `s` of the truncation that made the bond.
        tensor: A tensor whose first and last axes are that bond, such as CTMRG's edge.
        old: The same tensor from the step before. It gets no gradient.

    Returns:
        `(qᴴ values q, qᴴ tensor q)`, for the unitary q that mixes only values of nearly equal
        magnitude and takes `tensor` to `old`, if one does. While the shapes of the two still
        differ, the arguments are returned as they are.
    """
    if isinstance(values, Tensor):
        return _of_tensors(values, tensor, old)
    values, tensor, old = promoted([values, tensor, old], inexact=True)[1]
    values = checked_matrix(values, "fix_gauge", square=True)
    size = len(values)
    if tensor.ndim < 2 or (tensor.shape[0], tensor.shape[-1]) != (size, size):
        raise ValueError(
            f"the first and last axes of the tensor must be the bond, of size {size}, but its "
            f"shape is {tuple(tensor.shape)}"
        )
    if old.shape != tensor.shape:
        return values, tensor
    return _aligned(values, tensor, old)


def _of_tensors(values: Tensor, tensor: Any, old: Any) -> tuple[Tensor, Tensor]:
    """The tensor links each sector's gauge to the others', so all are aligned as one array."""
    for x in (tensor, old):
        checked_tensor(x, "fix_gauge, if values is one,")
    square_matrices_of(values, "fix_gauge")
    bond, legs = values.legs[0], tensor.legs
    ends = "it has fewer than two" if len(legs) < 2 else None
    if fault := ends or difference(bond, legs[0]) or difference(bond, legs[-1]):
        raise ValueError(f"the first and last legs of the tensor must be the bond, but {fault}")
    if old._structure is not tensor._structure or not len(tensor.data):
        return values, tensor

    (xp, data), places = promoted([x.data for x in (values, tensor, old)]), [_places(values)]
    places += [_places(tensor)] * 2
    arrays = [scattered(xp, x, *at) for x, at in zip(data, places, strict=True)]
    roots = xp.asarray(multiplet_sizes(bond) ** 0.5, xp.dtype_name(data[0]), data[0])
    arrays[0] = arrays[0][:, 0] / roots
    sectors = np.arange(len(bond._sizes)).repeat(bond._sizes)[dense_positions(bond).argsort()]
    in_one_sector = xp.constant(sectors[:, None] == sectors, arrays[0])
    order = xp.argsort(-abs(xp.diag(xp.stop_gradient(arrays[0]))), 0)
    found = _aligned(*(x[order][..., order] for x in (*arrays, in_one_sector)))
    back = xp.argsort(order, 0)
    matrix, edge = (x[back][..., back] for x in found)
    return (
        values._with((matrix * roots).reshape(-1)[places[0][0]]),
        tensor._with(edge.reshape(-1)[places[1][0]]),
    )


def _places(x: Tensor) -> tuple[np.ndarray, tuple[int, ...]]:
    """Where the data go in an array [first leg, all else, last leg], and its shape.

    It has a place for each multiplet, and for each of SU(2)'s trees, which the gauge leaves alone.
    """
    counts = [len(multiplet_sizes(leg)) for leg in x.legs]
    indices = indices_in(x._structure, [*map(np.arange, counts)], counts)
    order, trees = indices.argsort(kind="stable"), np.empty_like(indices)
    trees[order] = np.arange(len(order)) - indices[order].searchsorted(indices[order])
    (rest, last), most = np.divmod(indices, counts[-1]), int(trees.max()) + 1
    shape = counts[0], math.prod(counts[1:-1]) * most, counts[-1]
    return (rest * most + trees) * counts[-1] + last, shape


def _aligned(
    values: Array, tensor: Array, old: Array, in_one_sector: Any = True
) -> tuple[Array, Array]:
    """`fix_gauge` of checked arrays, with the largest value first. Only a sector's columns mix."""
    xp, size = backend_owning(tensor), len(values)
    multiplets = xp.compiled(_multiplets)(xp.stop_gradient(values)) & in_one_sector
    known = xp.known_value(multiplets)
    only_signs = known is not None and known.sum() == size and not is_complex(tensor)
    align = xp.compiled(_by_signs if only_signs else _by_rotation)
    return align(values, tensor, xp.stop_gradient(old), multiplets)


def _multiplets(values: Array) -> Array:
    sizes = abs(backend_owning(values).diag(values))
    return may_mix(sizes, sizes > 0, width=0, is_generous=True)


def _by_signs(values: Array, tensor: Array, old: Array, _: Array) -> tuple[Array, Array]:
    """The common case, where q is a constant diagonal of signs."""
    xp, size = backend_owning(tensor), len(values)
    new, old = (_unit_sized(x.reshape(size, -1, size)) for x in (xp.stop_gradient(tensor), old))
    agreement = (new * old).sum(1)
    agreement = agreement + agreement.T
    start = identity(size, tensor)[0]
    votes = xp.repeat(lambda votes: votes + agreement @ votes, start, _SWEEPS)
    signs = xp.sign(xp.where(votes == 0, 1, votes))
    flips = signs[:, None] * signs
    return values * flips, tensor * flips.reshape(size, *[1] * (tensor.ndim - 2), size)


def _by_rotation(
    values: Array, tensor: Array, old: Array, multiplets: Array
) -> tuple[Array, Array]:
    """If new = q old qᴴ, then x → Σ new x oldᴴ takes q times a positive matrix to another such.

    So from a seed of that form, q is the isometric factor of what the sweeps make.
    """
    xp, size = backend_owning(tensor), len(values)
    new, old = (_unit_sized(x.reshape(size, -1, size)) for x in (tensor, old))
    seed = _seed(new, old, multiplets[0])
    new, old = new.reshape(-1, size), adjoint(old.reshape(size, -1))

    def sweep(x: Array) -> Array:
        return x + multiplets * ((new @ x).reshape(size, -1) @ old)

    def weights_of(x: Array) -> Array:
        return xp.max(multiplets * abs(xp.stop_gradient(x)).sum(1), axis=(1,), keepdims=True)

    x = xp.repeat(sweep, seed, _FIRST_SWEEPS)
    weights = weights_of(x)
    # Entries that symmetry forbids are rounding noise, which reaches a group with weight eps².
    known, in_use = xp.known_value(weights[:, 0]), xp.known_value(xp.diag(values))
    if known is None or (known[in_use != 0] < known.max() * precision(x).eps ** 1.25).any():
        x = xp.repeat(sweep, x, _SWEEPS - _FIRST_SWEEPS)
        weights = weights_of(x)
    reached = weights > float(precision(x).tiny) ** 0.5
    x = x / xp.where(reached, weights, 1) + identity(size, x) * ~reached
    q = multiplets * nearest_isometry(x)
    turned = (adjoint(q) @ tensor.reshape(size, -1)).reshape(-1, size) @ q
    return adjoint(q) @ values @ q, turned.reshape(tensor.shape)


def _seed(new: Array, old: Array, first: Array) -> Array:
    """The start of the sweeps: the outer product of one leading vector, in the two bases."""
    xp = backend_owning(new)
    if (known := xp.known_value(first)) is not None and known.sum() == 1:
        return identity(len(first), new) * first
    mixture = xp.astype(xp.constant(np.cos(np.arange(new.shape[1]))[:, None], new), new.dtype)

    def singled_out(tensor: Array) -> Array:
        rows = (tensor * mixture).sum(1) * first[:, None]
        gram = rows @ adjoint(rows) + identity(len(rows), rows) * first * 1e-3
        ((basis, weights, *_),) = spectra_of([gram], which="largest")
        _, column = xp.expand(
            eigh_series, gram, weights, basis, resolution(gram), None, None, count=1
        )
        return column[:, 0] * first

    return singled_out(new)[:, None] * conj(singled_out(old))


def _unit_sized(x: Array) -> Array:
    largest = abs(backend_owning(x).stop_gradient(x)).max()
    return x / (largest + (largest == 0))
