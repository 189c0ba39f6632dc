"""What `tnad.numpy`'s functions, `trace` and `diagonal` do with a symmetric tensor."""

from typing import Any

import numpy as np

import tnad.numpy as tnp
from tnad._backends.operation import Array
from tnad._backends.overloads import overloads
from tnad._backends.refusals import refusal
from tnad._blocks.layout import Places
from tnad._blocks.leg import dense_positions, difference, multiplet_sizes
from tnad._blocks.tables import entry_positions
from tnad._notation.subscripts import read_sublists
from tnad._run.calls import contract
from tnad.numpy._dispatch import axes_of
from tnad.symmetric._creation import checked_dtype
from tnad.symmetric._data import data_of, scattered
from tnad.symmetric._tensor import Tensor, data_of_both, twist

overloads(tnp.conj)(Tensor.conj)
overloads(tnp.diag)(refusal("diag"))
overloads(tnp.shape)(lambda a: a.shape)
overloads(tnp.ndim)(lambda a: a.ndim)
overloads(tnp.iscomplexobj)(lambda x: tnp.iscomplexobj(x.data))
overloads(tnp.real)(lambda x: x._with(tnp.real(x.data)))
overloads(tnp.imag)(lambda x: x._with(tnp.imag(x.data)))
overloads(tnp.copy)(lambda a: a._with(tnp.copy(a.data)))
overloads(tnp.transpose)(lambda a, axes=None: a.transpose(axes))
overloads(tnp.matmul)(lambda a, b: a @ b)
overloads(tnp.vdot)(lambda a, b: tnp.vdot(*data_of_both("take the inner product of", a, b)))


@overloads(tnp.allclose)
def _allclose(a: Tensor, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    first, second = data_of_both("compare", a, b)
    return tnp.allclose(first, second, rtol, atol)


@overloads(tnp.astype)
def _astype(x: Tensor, dtype: Any) -> Tensor:
    converted = x._with(tnp.astype(x.data, dtype))
    xp, data = data_of(converted)
    checked_dtype(xp.dtype_name(data))
    return converted


@overloads(tnp.asarray)
def _asarray(a: Tensor, dtype: Any = None) -> Tensor:
    return a._with(data_of(a)[1]) if dtype is None else _astype(a, dtype)


@overloads(tnp.zeros_like)
def _zeros_like(a: Tensor, dtype: Any = None) -> Tensor:
    return _asarray(a._with(tnp.zeros_like(a.data)), dtype)


@overloads(tnp.linalg.norm)
def _norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    if ord not in (None, "fro", *[2] * (x.ndim == 1)) or axis is not None or keepdims:
        raise ValueError("of a symmetric Tensor there is only the 2-norm of all entries")
    return tnp.linalg.norm(data_of(x)[1])


@overloads(tnp.tensordot)
def _tensordot(a: Tensor, b: Any, axes: Any = 2) -> Any:
    ranks = a.ndim, np.ndim(b)
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    summed = [axes_of(x, rank) for x, rank in zip(pair, ranks, strict=True)]
    if len(summed[0]) != len(summed[1]):
        raise ValueError(f"tensordot names {len(summed[0])} axes of a, but {len(summed[1])} of b")
    partners = dict(zip(summed[1], summed[0], strict=True))
    left = tuple(range(ranks[0]))
    right = tuple([partners.get(i, ranks[0] + i) for i in range(ranks[1])])
    output = tuple([x for x in left + right if x not in summed[0]])
    return contract(read_sublists, ((left, right), output), [a, b])


@overloads(tnp.trace)
def _trace(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    if offset:
        raise ValueError("a trace off the diagonal would break the symmetry")
    first, second = sorted(axes_of((axis1, axis2), a.ndim))
    # A label that joins a plain leg to a later dual one would give the supertrace.
    a = a if a.legs[first].dual else twist(a, first)
    labels = tuple([first if i == second else i for i in range(a.ndim)])
    return contract(read_sublists, ((labels,), tuple([x for x in labels if x != first])), [a])


@overloads(tnp.diagonal)
def _diagonal(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    if a.ndim != 2 or offset:
        raise ValueError("of a symmetric Tensor there is only the main diagonal of a matrix")
    axes_of((axis1, axis2), 2)
    if fault := difference(*a.legs):
        raise ValueError(f"a diagonal needs two legs with the same states, but {fault}")
    (xp, data), structure, leg = data_of(a), a._structure, a.legs[0]
    if structure.symmetry._su2 and leg.dual == a.legs[1].dual:
        return tnp.diagonal(a.to_dense())
    dims, (rows, columns) = structure.dims(), structure.pattern.sectors
    (starts, strides), on = structure.stored.places(dims), rows == columns
    entries = entry_positions(dims[:1, on], Places(starts[on], strides.sum(0)[None, on]))
    firsts = (leg._sizes.cumsum() - leg._sizes)[rows[on]]
    multiplets = entry_positions(dims[:1, on], Places(firsts, np.ones_like(firsts)[None]))
    sizes = multiplet_sizes(leg)
    found = scattered(xp, data[entries], dense_positions(leg)[multiplets], sizes.shape)
    if structure.symmetry._su2:
        found = found * xp.asarray(sizes**-0.5, xp.dtype_name(data), data)
        found = found[np.arange(len(sizes)).repeat(sizes)]
    return found
