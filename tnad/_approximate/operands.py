"""A call's tensors as plain arrays of one type, and the way back to tensors."""

from math import prod
from typing import Any, NamedTuple

from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_for, backend_owning, foreign_library
from tnad._blocks.checks import check_bonds
from tnad._blocks.structure import Structure, structure_of
from tnad._errors import NetworkError
from tnad._network.network import Network, Shapes
from tnad._notation.ncon import LabelLists, read_labels
from tnad._program.types import BLAS_DTYPES
from tnad._run.block_sparse import structures_of
from tnad._run.calls import on_one_backend
from tnad.symmetric import Tensor


class Operands(NamedTuple):
    backend: Backend
    arrays: Arrays  # of a symmetric tensor, its data
    structures: tuple[Structure, ...] | None  # if the tensors are symmetric


def read_operands(
    tensors: list[Any], backend_name: str | None, caller: str = "approximate"
) -> Operands:
    """On one backend, in a type that LAPACK has."""
    if len({(type(x), getattr(x, "dtype", None)) for x in tensors}) == 1:  # as is usual
        xp = backend_owning(first := tensors[0])
        is_ready = xp.is_differentiable(first) and xp.dtype_name(first) in BLAS_DTYPES
        if is_ready and xp is backend_for([first], backend_name) and not xp.place_of(tensors):
            return Operands(xp, tensors, None)
    structures = None
    if any(isinstance(x, Tensor) for x in tensors):
        structures = structures_of(tensors)
        tensors = [x._checked_data() if isinstance(x, Tensor) else x for x in tensors]
    if library := next(filter(None, map(foreign_library, tensors)), None):
        raise TypeError(
            f"{caller} does not take {library} arrays, and will not make them dense unasked; "
            "convert them, with tnad.to_numpy or tnad.symmetric.from_symmray"
        )
    xp = backend_for(tensors, backend_name)
    tensors = on_one_backend(tensors, {"backend": backend_name})
    dtype = xp.result_dtype([*tensors, 1.0])
    dtype = "float32" if dtype in ("float16", "bfloat16") else dtype
    like = next((x for x in tensors if hasattr(x, "shape")), None)
    arrays = [
        x if hasattr(x, "shape") and xp.dtype_name(x) == dtype else xp.asarray(x, dtype, like)
        for x in tensors
    ]
    return Operands(xp, arrays, structures)


def checked_shapes(operands: Operands, notation: LabelLists, caller: str = "approximate") -> Shapes:
    """Symmetric tensors are compared by their legs, which says more than their sizes would."""
    if structures := operands.structures:
        network = read_labels(notation, tuple([(2,) * len(x.legs) for x in structures]))
        check_bonds(network, _conjugated(network, structures))
    shapes = tuple([tuple(x.shape) for x in structures or operands.arrays])
    if any([0 in shape for shape in shapes]):
        raise NetworkError(f"{caller} cannot take an empty tensor; ncon can")
    return shapes


def sparsity(operands: Operands) -> int:
    """For each entry that is stored, how many a dense tensor may have."""
    return max([1, *(prod(x.shape) // (x.stored.size or 1) for x in operands.structures or ())])


def wrapped(structure: Structure | None, array: Array) -> Array:
    """A tensor without legs is a plain number."""
    if structure is None or (not structure.legs and not array.ndim):
        return array
    return Tensor._of(structure, array) if structure.legs else array.sum()


def structure_of_result(network: Network, structures: tuple[Structure, ...]) -> Structure | None:
    """None if it has no legs. The structures are those of the tensors as they were given."""
    if not network.output:
        return None
    symmetry, structures = structures[0].symmetry, _conjugated(network, structures)
    pairs = zip(network.inputs, structures, strict=True)
    legs = {label: leg for row, x in pairs for label, leg in zip(row, x.legs, strict=True)}
    code = symmetry._total([x.code for x in structures])
    return structure_of(symmetry, [legs[label] for label in network.output], code)


def _conjugated(network: Network, structures: tuple[Structure, ...]) -> tuple[Structure, ...]:
    return tuple(
        [x.conj() if conj else x for x, conj in zip(structures, network.conj, strict=True)]
    )
