"""`operator`: a network with most of its tensors fixed, to be applied many times."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from tnad._backends.protocol import Array
from tnad._backends.selection import backend_for, contractor_named
from tnad._contraction.dispatch import blueprint_for, contract, current_options, on_one_backend
from tnad._contraction.ncon import as_list
from tnad._contraction.positions import chosen_tensors, with_stand_ins
from tnad._errors import NetworkError
from tnad._planning.constants import hoist_constants
from tnad._planning.network import Network, Shapes
from tnad._planning.notation.ncon import label_lists, read_labels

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
        tensors: As for `ncon`. Those that `wrt` names give only their shapes, and may be `None`
            if the constants give the sizes of all their labels.
        indices: As for `ncon`.
        wrt: The position of the tensor that varies, or several positions.
        order: As for `ncon`.
        forder: As for `ncon`.
        conj: As for `ncon`.
        hyper: As for `ncon`.
        **options: As for `ncon`.

    Returns:
        A function of the varying tensors, in the order of `wrt`, that gives the network's value.
    """
    tensors = as_list(tensors)
    varying = tuple(chosen_tensors(wrt, len(tensors)))
    if not varying or len(set(varying)) < len(varying):
        raise NetworkError(f"wrt must name at least one tensor, and each once, not {list(varying)}")
    notation = label_lists(indices, len(tensors), order, forder, conj, hyper)
    arrays = on_one_backend(with_stand_ins(tensors, notation[0], varying), options)
    shapes = tuple(tuple(getattr(x, "shape", ())) for x in arrays)
    backend = backend_for(arrays, options.get("backend"))
    dtype, settled = backend.result_dtype(arrays), current_options(options)
    blueprint = blueprint_for(read_labels, notation, shapes, dtype, settled)
    machine = contractor_named(backend.name).machine_for([x for x in arrays if hasattr(x, "shape")])
    parts, rest = _hoist(blueprint.network, varying, blueprint.may_reorder, machine)

    whole = options | {"strip_exponent": False}
    # Constants meet at the precision of the whole network, but real ones stay real.
    precision = dtype.replace("complex128", "float64").replace("complex64", "float32")
    for i in set(range(len(arrays))).difference(varying):
        if hasattr(arrays[i], "shape"):
            is_complex = "complex" in backend.dtype_name(arrays[i])
            arrays[i] = backend.asarray(arrays[i], dtype if is_complex else precision)
    operands: list[Any] = [None] * len(rest.operands)
    for place, part in parts.items():
        own = [arrays[i] for i in part.operands]
        if not any(hasattr(x, "shape") for x in own):  # Python numbers alone
            own = [backend.asarray(x, dtype if isinstance(x, complex) else precision) for x in own]
        made = contract(_read_network, part.network, own, whole)
        # A single tensor comes back contiguous, but a product may be a transposed view.
        operands[place] = contractor_named(backend.name).copy(made) if len(own) > 1 else made
    places = [rest.operands.index(i) for i in varying]
    network, expected = rest.network, [shapes[i] for i in varying]

    def apply(*variables: Any) -> Array:
        if len(variables) != len(places):
            raise TypeError(f"the operator takes {len(places)} tensors, but got {len(variables)}")
        filled = operands.copy()
        for place, x, tensor, shape in zip(places, variables, varying, expected, strict=True):
            if getattr(x, "shape", shape) != shape:
                raise NetworkError(
                    f"tensor {tensor} has shape {tuple(x.shape)}, but the operator is for {shape}"
                )
            filled[place] = x
        return contract(_read_network, network, filled, options)

    return apply


def _read_network(network: Network, shapes: Shapes) -> Network:
    for shape, expected in zip(shapes, network.shapes, strict=True):
        if shape != expected:
            raise NetworkError(f"a tensor has shape {shape}, but the operator is for {expected}")
    return network
