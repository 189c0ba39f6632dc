"""`einsum`: numpy's notation, on any backend."""

from collections.abc import Sequence
from operator import index
from typing import Any

from tnad._api.einsum_keywords import KEYWORDS, contract_like_numpy
from tnad._backends.operation import Array
from tnad._errors import NetworkError
from tnad._notation.subscripts import ELLIPSIS, Sublist, read_sublists, read_subscripts
from tnad._run.calls import Reader, contract


def einsum(subscripts: Any, *operands: Any, **options: Any) -> Array:
    """Contract tensors by subscripts, with the meaning that they have in `numpy.einsum`.

    That includes an implicit output, `...` and the broadcasting of axes of size 1. Beyond it, a
    label may be any Unicode letter, and a label repeated in the output fills a diagonal.

    Args:
        subscripts: Text such as `"ij,jk->ik"`. In the interleaved form,
            `einsum(a, [0, 1], b, [1, 2], [0, 2])`, the first tensor stands here.
        *operands: The tensors.
        **options: As for `ncon`, and numpy's `out`, `dtype`, `order` and `casting`. With a
            `dtype`, integers wrap around. `out` is refused on jax and under a derivative.

    Returns:
        `out`, or else a new array, never a view of an operand.

    Raises:
        NetworkError: The subscripts are malformed, or do not fit the tensors.
        OverflowError: The result does not fit its integer type.
    """
    if isinstance(subscripts, str):
        if not options:
            return contract(read_subscripts, subscripts, operands)
        return _with_options(read_subscripts, subscripts, operands, options)
    if not operands:
        raise NetworkError(
            "einsum takes subscripts and then tensors, or each tensor followed by its labels"
        )
    tensors = (subscripts, *operands[1:-1:2])
    inputs = tuple([_sublist(labels) for labels in operands[::2]])
    output = None if len(operands) % 2 else _sublist(operands[-1])
    if not options:
        return contract(read_sublists, (inputs, output), tensors)
    return _with_options(read_sublists, (inputs, output), tensors, options)


def _with_options(
    read: Reader, notation: Any, tensors: Sequence[Any], options: dict[str, Any]
) -> Array:
    if not any([name in KEYWORDS for name in options]):
        return contract(read, notation, tensors, options)
    return contract_like_numpy(read, notation, tensors, **options)


def _sublist(labels: Sequence[Any]) -> Sublist:
    try:
        return tuple([ELLIPSIS if label is ... else index(label) for label in labels])
    except TypeError:
        raise NetworkError(
            "the first argument is not text, so each tensor must be followed by a list of "
            f"integers and at most one Ellipsis, but one is followed by {labels!r:.80}"
        ) from None
