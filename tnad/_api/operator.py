"""`operator`: a network with most of its tensors fixed, to be applied many times."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple

import numpy as np

from tnad._api.ncon import as_list
from tnad._api.positions import chosen_tensors, with_stand_ins
from tnad._backends.backend import Backend
from tnad._backends.host import NUMBERS
from tnad._backends.operation import Array
from tnad._backends.selection import backend_for, first_array
from tnad._blocks.structure import BlockSparse
from tnad._config import config
from tnad._errors import NetworkError
from tnad._network.network import Network, Shape, Shapes
from tnad._notation.ncon import LabelLists, label_lists, read_labels
from tnad._program.types import itemsize_of, real_dtype
from tnad._run.calls import contract, current_options, on_one_backend, schedule_for
from tnad._schedule.hoisting import hoist_constants
from tnad._schedule.limits import UNLIMITED, machine_limit
from tnad._schedule.schedule import Schedule

_hoist = lru_cache(maxsize=256)(hoist_constants)


def operator(
    tensors: Sequence[Any],
    indices: Any,
    wrt: int | Iterable[int],
    *,
    order: Any = None,
    forder: Any = None,
    conj: Sequence[bool] | None = None,
    hyper: bool = False,
    **options: Any,
) -> Callable[..., Array]:
    """A network as a function of some of its tensors, for use in a loop such as Lanczos's.

    The other tensors are constants. They are contracted among themselves where that pays, and
    copied into the best layout, once. Gradients reach them as through `ncon`.

    Args:
        tensors: As for `ncon`. Those that `wrt` names give no values, and may be `None`
            if the constants give the sizes of all their labels. Where one is given, the constants
            are made ready for its precision.
        indices: As for `ncon`.
        wrt: The position of the tensor that varies, or several positions.
        order: As for `ncon`.
        forder: As for `ncon`.
        conj: As for `ncon`.
        hyper: As for `ncon`.
        **options: As for `ncon`.

    Returns:
        A function of the varying tensors, in the order of `wrt`, that gives what `ncon` gives.
        It can be pickled.
    """
    tensors = as_list(tensors)
    varying = tuple(chosen_tensors(wrt, len(tensors)))
    if not varying or len(set(varying)) < len(varying):
        raise NetworkError(f"wrt must name at least one tensor, and each once, not {list(varying)}")
    notation = label_lists(indices, len(tensors), order, forder, conj, hyper)
    arrays = with_stand_ins(tensors, notation, varying)
    if any(isinstance(x, BlockSparse) for x in tensors):
        return _on_blocks(arrays, notation, varying, options)
    arrays = on_one_backend(arrays, options)
    shapes = tuple(tuple(getattr(x, "shape", ())) for x in arrays)
    backend = backend_for(arrays, options.get("backend"))
    # Integers are made ready for floats: as integers, only the whole network can be checked.
    dtype = backend.result_dtype([*arrays, 1.0])
    schedule = schedule_for(read_labels, notation, shapes, dtype, current_options(options))
    options.pop("optimize", None)
    constants = [None if i in varying else x for i, x in enumerate(arrays)]
    prepared = _prepared(backend, schedule, constants, varying, dtype, options)

    given, dtypes = None, frozenset[Any]()
    precisions = {real_dtype(backend.dtype_name(x)) for x in constants if hasattr(x, "shape")}
    if prepared is None or precisions != {"float64"} or real_dtype(dtype) != "float64":
        copies = [backend.fresh(x) if hasattr(x, "shape") else x for x in constants]
        given = _Form(schedule.network, copies, varying)
        dtypes = _dtypes_at_precision(backend, dtype) if prepared else dtypes
    needs_64_bits = "64" in real_dtype(dtype)
    return _Operator(
        {i: shapes[i] for i in varying},
        prepared,
        given,
        dtypes,
        options,
        backend.name if needs_64_bits else "auto",
    )


class _Form(NamedTuple):
    network: Network
    operands: list[Any]
    places: tuple[int, ...]  # of the varying tensors among them


def _on_blocks(
    tensors: list[Any], notation: LabelLists, varying: tuple[int, ...], options: dict[str, Any]
) -> "_Operator":
    """For symmetric tensors. The order is chosen at the first call, when all charges are known."""
    shapes = tuple([tuple(getattr(x, "shape", ())) for x in tensors])
    constants = [None if i in varying else x for i, x in enumerate(tensors)]
    for i, x in enumerate(constants):
        if isinstance(x, BlockSparse):
            backend = backend_for([x._data])
            constants[i] = x._with(backend.fresh(backend.asarray(x._data)))
    form = _Form(read_labels(notation, shapes), constants, varying)
    return _Operator({i: shapes[i] for i in varying}, form, None, frozenset(), options, "auto")


def _prepared(
    backend: Backend,
    schedule: Schedule,
    constants: list[Any],
    varying: tuple[int, ...],
    dtype: str,
    options: dict[str, Any],
) -> _Form | None:
    """The network with its constants contracted, unless the results may be too large to hold."""
    device = backend.device(backend.place_of([x for x in constants if hasattr(x, "shape")]))
    parts, rest = _hoist(schedule.network, varying, schedule.may_reorder, device)
    joined = [part.network for part in parts.values() if len(part.operands) > 1]
    largest = max([network.size(network.output) for network in joined], default=0)
    limit = schedule.limit or (machine_limit() if device.is_host else UNLIMITED)
    if 2 * largest * itemsize_of(dtype) > limit.nbytes:
        return None
    if joined and options.get("strip_exponent"):  # what they make may be out of range
        return None

    like = first_array(constants)

    def at_precision(x: Any) -> Array:
        """Constants meet at the precision of the whole network, but real ones stay real."""
        kind = type(x).__name__ if type(x) in NUMBERS else backend.dtype_name(x)
        return backend.asarray(x, dtype if "complex" in kind else real_dtype(dtype), like)

    whole = options | {"strip_exponent": False}
    # A lone constant's copy is an input of later calls, and so outside the limit.
    copying = whole | {"memory_limit": inf} if schedule.limit else whole
    operands: list[Any] = [None] * len(rest.operands)
    for place, part in parts.items():
        own = [constants[i] for i in part.operands]
        has_array = any(hasattr(x, "shape") for x in own)
        own = [x if has_array and type(x) in NUMBERS else at_precision(x) for x in own]
        if len(own) > 1:  # a product may be a transposed view
            operands[place] = backend.fresh(contract(_read_network, part.network, own, whole))
        else:
            operands[place] = contract(_read_network, part.network, own, copying)
    return _Form(rest.network, operands, tuple([rest.operands.index(i) for i in varying]))


def _dtypes_at_precision(backend: Backend, dtype: str) -> frozenset[Any]:
    """The real and the complex type, both as the backend and as numpy spell them."""
    real = real_dtype(dtype)
    names = {real, {"float32": "complex64", "float64": "complex128"}.get(real, dtype)}
    with config(device=None):
        samples = [backend.asarray(np.zeros(()), name) for name in names]
    return frozenset([x.dtype for x in samples] + [np.dtype(x) for x in names - {"bfloat16"}])


class _Operator:
    """Applies the prepared form to tensors of its precision, and the given form to any others.

    There is no given form if no type could make a difference.
    """

    def __init__(
        self,
        shapes: dict[int, Shape],
        prepared: _Form | None,
        given: _Form | None,
        dtypes: frozenset[Any],
        options: dict[str, Any],
        backend_to_choose: str,
    ) -> None:
        self._shapes, self._prepared, self._given = tuple(shapes.items()), prepared, given
        self._dtypes, self._options, self._backend_to_choose = dtypes, options, backend_to_choose

    def __call__(self, *variables: Any) -> Array:
        shapes, form = self._shapes, self._prepared
        if len(variables) != len(shapes):
            raise TypeError(f"the operator takes {len(shapes)} tensors, but got {len(variables)}")
        if self._given is not None:
            for x in variables:
                if getattr(x, "dtype", None) not in self._dtypes:
                    form = self._given
        network, filled, places = form  # type: ignore[misc]
        filled = filled.copy()
        for i, x in enumerate(variables):
            tensor, shape = shapes[i]
            if getattr(x, "shape", shape) != shape:
                raise NetworkError(
                    f"tensor {tensor} has shape {tuple(x.shape)}, but the operator is for {shape}"
                )
            filled[places[i]] = x
        return contract(_read_network, network, filled, self._options)

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank_operator, (self._backend_to_choose,), self.__dict__

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Operator":
        return self  # it never changes, and a copy would be cut off from its constants' gradients


def _blank_operator(backend_name: str) -> _Operator:
    """Runs before the arrays are unpickled, which jax would round outside its 64-bit mode."""
    backend_for((), backend_name)
    return object.__new__(_Operator)


def _read_network(network: Network, shapes: Shapes) -> Network:
    for shape, expected in zip(shapes, network.shapes, strict=True):
        if shape != expected:
            raise NetworkError(f"a tensor has shape {shape}, but the operator is for {expected}")
    return network
