"""The operations that a contraction needs, from a library such as dask, sparse or cupy."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from string import ascii_letters
from typing import Any

import numpy as np

from tnad._backends.host import NUMBERS, common_dtype, host_array, name_of_dtype, overflow_error
from tnad._backends.operation import Array
from tnad._backends.selection import foreign_library, owner_of
from tnad._config import checked_backend_name, get_backend
from tnad._errors import NetworkError
from tnad._network.network import Labels, Network, Shape


class Library:
    def __init__(self, name: str) -> None:
        self.name = name

    def converted(self, operands: Sequence[Any], backend_name: str | None) -> list[Any]:
        """The operands as this library's arrays, at one precision. Numbers stay as they are."""
        owners = {owner_of(x.__class__) for x in operands} - {None}
        chosen = get_backend() if backend_name is None else checked_backend_name(backend_name)
        if chosen not in ("auto", "numpy"):
            owners.add(chosen)
        if owners:
            raise TypeError(
                f"{self.name} arrays cannot be used with the {owners.pop()} backend or be "
                "differentiated; convert them yourself, with tnad.to_numpy"
            )
        self.function("tensordot")
        arrays = [
            x
            if type(x) in NUMBERS or foreign_library(x)
            else self.function("asarray")(host_array(x))
            for x in operands
        ]
        kinds = [type(x) if type(x) in NUMBERS else _dtype_name(x) for x in arrays]
        if "" in kinds:
            return arrays
        dtype = common_dtype(frozenset(kinds))
        real = np.zeros(0, dtype).real.dtype.name
        for i, kind in enumerate(kinds):
            if isinstance(kind, str) and kind != (wanted := dtype if "complex" in kind else real):
                arrays[i] = self.function("astype")(arrays[i], wanted)
        return arrays

    def integer_dtype(self, operands: Sequence[Any]) -> str | None:
        """The type of converted operands, if it is an integer one."""
        dtype = next(_dtype_name(x) for x in operands if foreign_library(x))
        return dtype if "int" in dtype else None

    def checked_integers(self, result: Array, flag: Array, dtype: str) -> Array:
        """The result, unless `flag`, the most that it may be off by, leaves room for a wrap."""
        if hasattr(result, "map_blocks"):  # a lazy array is checked when it is computed
            return result.map_blocks(_unless_wrapped, flag, dtype, dtype=result.dtype)
        return _unless_wrapped(result, flag, dtype)

    def is_differentiated(self, operands: Sequence[Any]) -> bool:
        """Whether a derivative may pass through converted operands that can become `Tensor`s."""
        return False

    def dense(self, x: Array) -> Array:
        """`x` as an array of one of the backends."""
        for method in ("compute", "toarray", "todense"):  # a dask array's chunks may be sparse
            x = getattr(x, method)() if hasattr(x, method) else x
        return self.function("to_numpy")(x) if foreign_library(x) else x

    def shape(self, x: Array) -> Shape:
        """The shape against which labels are checked."""
        shape = np.shape(x)
        if any(size is None or size != size for size in shape):
            raise NetworkError(f"a {self.name} array has shape {shape}; every size must be known")
        return tuple(map(int, shape))

    def checked(self, network: Network, operands: Sequence[Array]) -> Network:
        """The network with the sizes to order it by, if this library can contract it."""
        if len(set(network.output)) < len(network.output):
            raise NetworkError(
                f"{self.name} arrays cannot fill a diagonal: an output label repeats"
            )
        return network

    def add(self, x: Array, y: Array, sign: int) -> Array:
        """x + y or x − y, for arrays that `shape` finds alike."""
        return x + y if sign > 0 else x - y

    def function(self, name: str) -> Callable[..., Array]:
        import autoray

        try:
            return autoray.get_lib_fn(self.name, name)
        except ImportError:
            raise TypeError(
                f"this contraction needs {name}, which {self.name} arrays do not have"
            ) from None

    def conj(self, x: Array) -> Array:
        return x.conjugate() if type(x) in NUMBERS else self.function("conj")(x)

    def abs(self, x: Array) -> Array:
        return x.abs() if hasattr(x, "abs") else abs(x)

    def scale(self, x: Array, scalar: Any) -> Array:
        return x * scalar

    def tensordot(self, a: Array, b: Array, axes: tuple[Labels, Labels]) -> Array:
        return self.function("tensordot")(a, b, axes)

    def reshape(self, x: Array, shape: Shape) -> Array:
        return self.function("reshape")(x, shape)

    def transpose(self, x: Array, axes: Labels) -> Array:
        return self.function("transpose")(x, axes)

    def einsum(self, operands: Sequence[Array], inputs: Sequence[Labels], output: Labels) -> Array:
        """Traces, diagonals, sums and batch labels: all that tensordot cannot do."""
        return self.function("einsum")(subscripts(inputs, output), *operands)

    def finished(self, result: Array, network: Network, operands: Sequence[Array]) -> Array:
        """The result as the caller gets it. That of a lone tensor may so far be a view."""
        return result.copy() if len(operands) == 1 and hasattr(result, "copy") else result


def _dtype_name(x: Array) -> str:
    """Empty unless it is one of numpy's types of numbers."""
    return _known_name(getattr(x, "dtype", ""))


@cache
def _known_name(dtype: Any) -> str:
    try:
        return name_of_dtype(getattr(dtype, "name", dtype))
    except TypeError:
        return ""


def _unless_wrapped(result: Array, flag: Array, dtype: str) -> Array:
    if 0 not in np.shape(flag) and not flag.max() < 2.0 ** (np.iinfo(dtype).bits - 1):
        raise overflow_error(dtype)
    return result


def subscripts(inputs: Sequence[Labels], output: Labels) -> str:
    labels = dict.fromkeys(chain(*inputs))
    if len(labels) > len(ascii_letters):
        raise NetworkError(f"a step needs einsum with {len(labels)} labels, but it has only 52")
    letters = dict(zip(labels, ascii_letters, strict=False))
    *left, right = ("".join(letters[x] for x in term) for term in (*inputs, output))
    return f"{','.join(left)}->{right}"
