"""`ncon`, with the spellings of its other implementations."""

from collections.abc import Iterable, Sequence
from numbers import Number
from typing import Any

from tnad._backends.operation import Array
from tnad._notation.ncon import label_lists, read_labels
from tnad._run.calls import contract

_ALIASES = {
    "L": "tensors",
    "v": "indices",
    "connects": "indices",
    "network_structure": "indices",
    "con_order": "order",
    "cont_order": "order",
    "sequence": "order",
    "out_order": "forder",
    "output": "forder",
    "check_network": "check_indices",
}


def ncon(
    tensors: Any = None,
    indices: Any = None,
    order: Any = None,
    forder: Any = None,
    check_indices: bool = True,
    *,
    conj: Sequence[bool] | None = None,
    hyper: bool = False,
    **options: Any,
) -> Array:
    """Contract a network whose axes are labelled with integers.

    A positive label joins the two axes that carry it, and is summed. A negative label stays open.

    Args:
        tensors: Arrays, nested lists or numbers.
        indices: For each tensor, a list with one label for each of its axes.
        order: The summed labels, in the order to sum them. By default the order is optimised.
            A list of booleans here is read as `conj`.
        forder: The open labels, in the order of the result's axes. By default -1, -2, ...
            A boolean here is read as `check_indices`.
        check_indices: Has no effect: a network is always checked, once.
        conj: For each tensor, whether to conjugate it.
        hyper: Allow a positive label on any number of axes, and a negative one on several.
        **options: `optimize`, `memory_limit`, `strip_exponent`, `semiring`, `executor`,
            `progress` and `backend`, and the keywords of other packages' `ncon`.

    Returns:
        A new array of the backend.

    Raises:
        NetworkError: If labels and shapes do not make a network.
        OverflowError: If the result does not fit its integer type.
    """
    if options and any([name in _ALIASES for name in options]):
        named = {"tensors": tensors, "indices": indices, "order": order, "forder": forder}
        return ncon(**_without_aliases(named, options), conj=conj, hyper=hyper)
    if tensors is None or indices is None:
        raise TypeError("ncon needs the tensors and their lists of labels")
    if type(tensors) is not list:
        tensors = as_list(tensors)
    arguments = indices, len(tensors), order, forder, conj, hyper
    return contract(read_labels, arguments, tensors, options, label_lists)


def as_list(tensors: Any) -> list[Any]:
    if isinstance(tensors, list | tuple):
        return list(tensors)
    if hasattr(tensors, "shape") or isinstance(tensors, Number):
        return [tensors]
    if not isinstance(tensors, Iterable):
        raise TypeError(f"expected a list of tensors, not {type(tensors).__name__}")
    return list(tensors)


def _without_aliases(named: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    for keyword, value in options.items():
        name = _ALIASES.get(keyword, keyword)
        if named.get(name) is None:
            named[name] = value
        elif value is not None:
            raise TypeError(f"ncon got {name} twice, the second time as {keyword}")
    return named
