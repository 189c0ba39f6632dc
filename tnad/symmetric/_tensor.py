"""`Tensor`, and its arithmetic."""

import operator
from collections.abc import Callable, Iterable, Mapping
from math import prod
from numbers import Number
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tnad._backends.containers import introduce_containers
from tnad._backends.host import NUMBERS
from tnad._backends.operation import Array
from tnad._backends.refusals import ADVICE, refusal
from tnad._backends.selection import backend_for
from tnad._blocks.charges import ByCharge, Charge, spelled
from tnad._blocks.checks import structure_fault
from tnad._blocks.leg import Leg
from tnad._blocks.pattern import Signs
from tnad._blocks.structure import BlockSparse, Structure
from tnad._errors import NetworkError
from tnad._notation.subscripts import read_sublists
from tnad._program.types import is_complex
from tnad._run.calls import contract
from tnad._run.keys import FIELDS
from tnad.numpy._dispatch import promoted
from tnad.symmetric._data import (
    block_positions,
    block_shapes,
    data_of,
    signed,
)
from tnad.symmetric._dense import dense_of

_dtype = operator.attrgetter("_data.dtype")


class Tensor(BlockSparse):
    """An immutable tensor that stores every block which its legs and its charge allow.

    Make one with `zeros`, `random`, `identity`, `from_dense` or `from_blocks`.
    """

    __module__ = "tnad.symmetric"
    __slots__ = ()
    __array_ufunc__ = None  # so that a numpy scalar leaves its product with a Tensor to the Tensor

    def __init__(self, *_: Any, **__: Any) -> None:
        raise TypeError("make a Tensor with zeros, random, identity, from_dense or from_blocks")

    @property
    def legs(self) -> tuple[Leg, ...]:
        """One for each axis."""
        return self._structure.legs

    @property
    def charge(self) -> Charge:
        """In every block, the charges of the plain legs less those of the dual ones."""
        return self._structure.charge

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense array."""
        return self._structure.shape

    @property
    def ndim(self) -> int:
        """The number of legs."""
        return len(self._structure.legs)

    dtype = property(_dtype, doc="The type of the entries.")

    @property
    def data(self) -> Array:
        """All the entries, as one flat array of the backend's. Their order is private."""
        return self._data

    @property
    def blocks(self) -> Mapping[Any, Array]:
        """A copy of each block, by one charge for each leg. With SU(2), a last axis lists trees."""
        structure, blocks, start = self._structure, {}, 0
        entries = self._checked_data()[block_positions(structure)]
        for key, shape in block_shapes(structure).items():
            blocks[key] = entries[start : (start := start + prod(shape))].reshape(shape)
        return ByCharge(structure.symmetry, dict(sorted(blocks.items(), key=lambda x: x[0])), True)

    def to_dense(self) -> Array:
        """An array of the backend's, with each axis in the order of its leg's basis."""
        xp, data = data_of(self)
        return dense_of(xp, self._structure, data)

    def to_symmray(self, label: Any = None) -> Any:
        """symmray's array with these blocks. It sorts each leg's basis by charge.

        An odd fermionic array needs a `label`, which gives its place in a product.
        """
        from tnad._backends.other import symmray_blocks as symmray

        symmetry = self._structure.symmetry
        if symmetry._su2:
            raise ValueError(f"symmray has no SU(2), so it cannot hold a tensor of {symmetry}")
        if symmetry.parity and len(symmetry.parity) < len(symmetry.moduli):
            raise ValueError(
                f"symmray's fermions take their parity from all components, unlike {symmetry!r}"
            )
        if label is None and symmetry._is_odd(self._structure.code):
            raise ValueError("symmray needs a label for an odd tensor, to give products a sign")
        sectors, charge, blocks = symmray_parts(self)
        kind = symmray.Kind(tuple(map(int, symmetry.moduli)), bool(symmetry.parity))
        return symmray.new_array(kind, [*map(symmray.index_of, sectors)], charge, blocks, label)

    def conj(self) -> "Tensor":
        """The conjugate, in which every leg and the charge are reversed."""
        (xp, data), structure = data_of(self), self._structure
        if structure.symmetry.parity or structure.symmetry._su2:
            signs = Signs.of_reversal(tuple(range(self.ndim)))
            signs *= Signs.of_mirror(self.legs, structure.stored.rows)
            data = signed(xp, structure, data, signs)
        data = xp.conj(data) if is_complex(xp.dtype_name(data)) else data
        return self._of(structure.conj(), data)

    def transpose(self, *axes: Any) -> "Tensor":
        """The legs in this order, or by default reversed. Two odd states swap with a sign."""
        every = tuple(range(self.ndim))
        given = axes[0] if len(axes) == 1 and not hasattr(axes[0], "__index__") else axes
        order = (
            normalize_axis_tuple(given, self.ndim) if axes and given is not None else every[::-1]
        )
        if len(order) != self.ndim:
            raise ValueError(f"the tensor has {self.ndim} legs, but transpose names {len(order)}")
        return contract(read_sublists, ((every,), order), [self])

    @property
    def T(self) -> "Tensor":
        """The legs in reverse."""
        return self.transpose()

    def __eq__(self, other: object) -> bool:
        """Whether the legs, the charge and every entry are the same."""
        if isinstance(other, Tensor):
            if structure_fault(self._structure, other._structure):
                return False
            return bool(operator.eq(*data_of_both("compare", self, other)).all())
        if isinstance(other, Number | list | tuple) or hasattr(other, "shape"):
            raise TypeError(
                f"cannot compare a Tensor with this {type(other).__name__}; use to_dense"
            )
        return NotImplemented

    __hash__ = BlockSparse.__hash__  # by identity, as torch's tensors have it

    def __add__(self, other: Any) -> "Tensor":
        return _elementwise(operator.add, "add", self, other)

    def __sub__(self, other: Any) -> "Tensor":
        return _elementwise(operator.sub, "subtract", self, other)

    def __radd__(self, other: Any) -> "Tensor":
        starts_a_sum = type(other) is int and other == 0
        return self if starts_a_sum else self + other

    def __rsub__(self, other: Any) -> "Tensor":
        return -self + other

    def __neg__(self) -> "Tensor":
        return self._with(-self._data)

    def __mul__(self, scalar: Any) -> "Tensor":
        return _scaled(operator.mul, self, scalar)

    __rmul__ = __mul__

    def __truediv__(self, scalar: Any) -> "Tensor":
        return _scaled(operator.truediv, self, scalar)

    def __matmul__(self, other: Any) -> Any:
        if not isinstance(other, Tensor) or not {self.ndim, other.ndim} <= {1, 2}:
            raise TypeError(
                "@ takes symmetric tensors with one leg or two; for more, use tnad.ncon"
            )
        left, right = (0, 1)[-self.ndim :], (1, 2)[: other.ndim]
        labels = (left, right), left[:-1] + right[1:]
        # Matrices compose as dense ones do, whichever way their bond points.
        first = self if self.legs[-1].dual else twist(self, -1)
        return contract(read_sublists, labels, [first, other])

    __getitem__, __pow__, __abs__ = map(refusal, ["indexing", "**", "abs"])
    __rtruediv__ = refusal("division")

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError(
            "a symmetric Tensor is not made dense unasked; use to_dense or tnad.to_numpy"
        )

    if not TYPE_CHECKING:  # which would then allow any attribute

        def __getattr__(self, name: str) -> NoReturn:
            advice = f"; {ADVICE[name]}" if name in ADVICE else ""
            raise AttributeError(f"a symmetric Tensor has no attribute {name!r}{advice}")

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._structure, self._data)

    def __repr__(self) -> str:
        structure = self._structure
        dtype = str(getattr(self._data, "dtype", "?")).rpartition(".")[2]
        head = (
            f"Tensor of {structure.symmetry}, charge {spelled(self.charge)}, shape {self.shape}, "
            f"{dtype}: {structure.stored.size:,} entries in {structure.pattern.count:,} blocks"
        )
        return "\n".join([head, *(f"  leg {axis}: {leg}" for axis, leg in enumerate(self.legs))])


FIELDS[Tensor] = "_kind", "dtype"


def made(structure: Structure, data: Array) -> Tensor:
    """A tensor that the user may hand to any framework."""
    introduce_containers()
    return Tensor._of(structure, data)


def _unpickled(structure: Structure, data: Array) -> Tensor:
    return made(structure, data)


def symmray_parts(tensor: Tensor) -> tuple[list[Any], Any, dict[Any, Array]]:
    """Each leg's sectors and direction, the charge, and the blocks, as symmray spells them."""

    def plain(charge: Charge) -> Any:
        return charge if len(charge) > 1 else charge[0]

    legs = [({plain(q): n for q, n in leg.sectors.items()}, leg.dual) for leg in tensor.legs]
    blocks = {tuple(map(plain, key)): block for key, block in tensor.blocks.items()}
    return legs, plain(tensor.charge), blocks


def checked_tensor(x: object, caller: str) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"{caller} takes a symmetric Tensor, not {type(x).__name__}")
    return x


def twist(tensor: Any, axes: int | Iterable[int]) -> Any:
    """The tensor, times −1 on the odd states of each of these legs.

    Bosons and dense arrays have no odd states, so one algorithm can serve all three.
    """
    if not isinstance(tensor, Tensor):
        tensor = backend_for([tensor]).asarray(tensor)
    signs = Signs.of_twist(normalize_axis_tuple(axes, tensor.ndim))
    if not (isinstance(tensor, Tensor) and tensor._structure.symmetry.parity):
        return tensor
    xp, data = data_of(tensor)
    return tensor._with(signed(xp, tensor._structure, data, signs))


def data_of_both(action: str, x: object, y: object) -> list[Array]:
    """The data of two tensors of one structure, on one backend and in one type."""
    if not (isinstance(x, Tensor) and isinstance(y, Tensor)):
        other = type(y if isinstance(x, Tensor) else x).__name__
        raise TypeError(f"cannot {action} a Tensor and this {other}: it would break the symmetry")
    if x._structure is not y._structure and (fault := structure_fault(x._structure, y._structure)):
        raise NetworkError(f"cannot {action} these tensors, as {fault}")
    return promoted([x._checked_data(), y._checked_data()])[1]


def _elementwise(operation: Callable, action: str, x: Tensor, y: object) -> Tensor:
    return x._with(operation(*data_of_both(action, x, y)))


def _scaled(operation: Callable, x: Tensor, scalar: Any) -> Tensor:
    if type(scalar) in NUMBERS:
        return x._with(operation(data_of(x)[1], scalar))
    if isinstance(scalar, BlockSparse) or np.shape(scalar) != ():
        raise TypeError(
            "a symmetric Tensor can be multiplied or divided only by a scalar; for a product of "
            "tensors, use @ or tnad.ncon"
        )
    return x._with(operation(*promoted([x._checked_data(), scalar])[1]))
