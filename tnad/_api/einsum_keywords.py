"""The keywords that `einsum` has from numpy: `out`, `dtype`, `order` and `casting`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.host import NUMBERS, name_of_dtype
from tnad._backends.operation import Array
from tnad._backends.selection import backend_for, owner_of
from tnad._backends.torch.compiling import never_compiled
from tnad._run.calls import Reader, contract, on_one_backend, read_wrapping

KEYWORDS = ("out", "dtype", "order", "casting")
_CASTINGS = ("no", "equiv", "safe", "same_kind", "unsafe")


def contract_like_numpy(
    read: Reader,
    notation: Any,
    tensors: Sequence[Any],
    out: Array = None,
    dtype: Any = None,
    order: str | None = "K",
    casting: str = "safe",
    **options: Any,
) -> Array:
    order = _checked_order(order)
    if not isinstance(casting, str) or casting not in _CASTINGS:
        raise ValueError(f"casting must be one of {', '.join(_CASTINGS)}, not {casting!r}")
    if out is None and dtype is None and order == "K" and casting == "safe":
        return contract(read, notation, tensors, options)
    return _contract(read, notation, tensors, out, dtype, order, casting, options)


def _checked_order(order: object) -> str:
    if order is None:
        return "K"
    if not isinstance(order, str) or order.upper() not in ("C", "F", "A", "K"):
        raise ValueError(
            f"order is the result's layout, 'C', 'F', 'A' or 'K', not {order!r}; "
            "for an order of contraction, pass a path as optimize"
        )
    return order.upper()


@never_compiled
def _contract(
    read: Reader,
    notation: Any,
    tensors: Sequence[Any],
    out: Array,
    dtype: Any,
    order: str,
    casting: Any,
    options: dict[str, Any],
) -> Array:
    if options.get("strip_exponent") and (out is not None or order != "K"):
        raise TypeError("out and order cannot go with strip_exponent, which gives two results")
    if not (out is None or isinstance(out, np.ndarray) or owner_of(out.__class__)):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    if dtype is not None and casting == "unsafe":
        tensors = [x.astype(dtype) if _holds_objects(x) else x for x in tensors]
    given = [*tensors] if out is None else [*tensors, out]
    backend, arrays = backend_for(given, options.get("backend")), on_one_backend(given, options)
    if out is not None:
        _refuse_if_unwritable(backend, arrays)
    if dtype is None:
        working = backend.result_dtype([*arrays, 1.0] if options.get("semiring") else arrays)
    else:
        working, read, notation = name_of_dtype(dtype), read_wrapping, (read, notation)
    operands = []
    for position, x in enumerate(arrays[: len(tensors)]):
        if dtype is not None or type(x) not in NUMBERS:
            x = backend.asarray(x)
            _check_cast(f"tensor {position}", backend.dtype_name(x), working, casting)
            x = backend.asarray(x, working)
        operands.append(x)
    if all([type(x) in NUMBERS for x in operands]):  # they have no type to pass on
        operands = [backend.asarray(x, working) for x in operands]
    if out is not None:
        _check_cast("out", backend.dtype_name(arrays[-1]), working, casting)
        _check_cast("the result", working, backend.dtype_name(arrays[-1]), casting)
    result = contract(read, notation, operands, options)
    if out is None:
        return _laid_out(backend, result, order, operands)
    if tuple(out.shape) != tuple(result.shape):
        raise ValueError(f"out has shape {tuple(out.shape)}, but the result {tuple(result.shape)}")
    out[...] = backend.to_numpy(result) if isinstance(out, np.ndarray) else result
    return out


def _holds_objects(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype == object


def _refuse_if_unwritable(backend: Backend, arrays: Sequence[Any]) -> None:
    if not backend.is_mutable:
        raise TypeError(
            f"out cannot work on {backend.name}, whose arrays never change; use the result instead"
        )
    is_differentiated = backend.is_differentiated
    if any([type(x) not in NUMBERS and is_differentiated(x) for x in arrays]):
        raise TypeError(
            "out cannot work under a derivative or a transform, which would lose track of the "
            "values written; use the result instead"
        )


def _check_cast(what: str, source: str, target: str, casting: Any) -> None:
    # numpy has no bfloat16. It is safely cast as float32 is, but only small integers fit in it.
    if target == "bfloat16" and source in ("float16", "float32") and casting in _CASTINGS[:3]:
        is_allowed = False
    else:
        known = source.replace("bfloat16", "float32"), target.replace("bfloat16", "float16")
        is_allowed = np.can_cast(*known, casting)
    if source != target and not is_allowed:
        raise TypeError(f"{what} cannot be cast from {source} to {target} with casting={casting!r}")


def _laid_out(backend: Backend, result: Array, order: str, operands: Sequence[Any]) -> Array:
    if order == "K" or result.ndim < 2:
        return result

    def reversed_axes(x: Array) -> Array:
        return backend.transpose(x, tuple(range(x.ndim))[::-1])

    if order == "A":
        arrays = [x for x in operands if getattr(x, "ndim", 0) > 1]
        is_fortran = all(backend.memory_order(x) == tuple(range(x.ndim))[::-1] for x in arrays)
        order = "F" if is_fortran else "C"
    if order == "C":
        return backend.fresh(result)
    return reversed_axes(backend.fresh(reversed_axes(result)))
