"""`environments`: a closed network with one tensor left out, for many tensors at once."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from tnad._api.ncon import as_list
from tnad._api.positions import chosen_tensors, completing, with_stand_ins
from tnad._blocks.structure import BlockSparse
from tnad._errors import NetworkError
from tnad._network.network import Network, Shapes
from tnad._notation.ncon import LabelLists, label_lists, read_labels
from tnad._run.calls import contract


def environments(
    tensors: Sequence[Any],
    indices: Any,
    wrt: int | Iterable[int] | None = None,
    *,
    order: Any = None,
    conj: Sequence[bool] | None = None,
    hyper: bool = False,
    **options: Any,
) -> Any:
    """Contract a closed network with each of some tensors left out in turn.

    All the environments together cost about three contractions, and can be differentiated.

    Args:
        tensors: As for `ncon`. If `wrt` is one integer, that tensor may be `None`.
        indices: As for `ncon`, with no open labels.
        wrt: The positions of the tensors to leave out: one, several, or by default all.
        order: As for `ncon`.
        conj: As for `ncon`. An environment is not conjugated any further.
        hyper: As for `ncon`.
        **options: As for `ncon`.

    Returns:
        A list with an array for each position, in that tensor's shape and axis order. If `wrt` is
        one integer, the array alone.
    """
    tensors = as_list(tensors)
    count = len(tensors)
    is_single = wrt is not None and not isinstance(wrt, Iterable)
    positions = chosen_tensors(range(count) if wrt is None else wrt, count)
    if count and not positions:
        return []
    distinct = tuple(dict.fromkeys(positions))
    notation = label_lists(indices, count, order, None, conj, hyper)
    is_missing = bool(distinct) and tensors[distinct[0]] is None
    tensors = with_stand_ins(tensors, notation, distinct if len(distinct) == 1 else ())
    if is_missing and any(isinstance(x, BlockSparse) for x in tensors):
        tensors[distinct[0]] = completing(tensors, notation, distinct[0])
    # A lone tensor's environment is that of the same tensor times 1.
    found = contract(_read, (notation, distinct), tensors + [True] * (count == 1), options)
    return found[0] if is_single else [found[distinct.index(i)] for i in positions]


def _read(notation: tuple[LabelLists, tuple[int, ...]], shapes: Shapes) -> Network:
    lists, wrt = notation
    is_lone = len(lists[0]) == 1 and shapes[1:] == ((),)
    network = read_labels(lists, shapes[:1] if is_lone else shapes)
    if network.output:
        raise NetworkError(
            f"environments needs a closed network, but label {network.names[network.output[0]]!r} "
            "is open; join each open label to a tensor"
        )
    if is_lone:
        inputs, conj = (*network.inputs, ()), (*network.conj, False)
        network = replace(network, inputs=inputs, conj=conj, tree=None)
    return replace(network, environments=wrt)
