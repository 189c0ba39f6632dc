"""ncon's label lists, in every dialect."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from numbers import Number, Real
from typing import Any

from tnad._errors import NetworkError
from tnad._network.network import Network, Shapes
from tnad._network.tree import tree_from_order

# (indices, order, forder, conj, hyper), with tuples for lists
LabelLists = tuple[Any, Any, Any, Any, bool]
Place = tuple[int, int]  # tensor, axis

_safe_types: set[type] = {int, str}  # a label of these types is valid if it equals a valid one


def label_lists(
    indices: Any, count: int, order: Any, forder: Any, conj: Any, hyper: bool
) -> LabelLists:
    """The arguments in a form that can key a cache. `count` is the number of tensors."""
    rows = indices if type(indices) is list else _as_tuple(indices, "indices")
    plain = [(*row,) for row in rows if type(row) is list or type(row) is tuple]
    if len(plain) < len(rows) or not plain:
        if count == 1 and not any(_is_list(row) for row in rows):
            rows = (rows,)
        plain = [_as_tuple(row, f"the labels of tensor {i}") for i, row in enumerate(rows)]
    order = None if order is None else _as_tuple(order, "order")
    # A boolean in fourth place is tensors.net's check_network.
    forder = None if forder is None or type(forder) is bool else _as_tuple(forder, "forder")
    conj = None if conj is None else _as_tuple(conj, "conj")
    if (
        order and type(order[0]) is not int and all(type(x).__name__ == "bool" for x in order)
    ):  # numpy's booleans too
        if conj is not None:
            raise NetworkError("conj is given twice: by keyword, and as booleans in third place")
        order, conj = None, order
    if not _safe_types.issuperset(map(type, chain(*plain, order or (), forder or ()))):
        _check_types(plain, order or (), forder or ())
    return tuple(plain), order, forder, conj, bool(hyper)


def _check_types(rows: Sequence[Iterable[Any]], order: Any, forder: Any) -> None:
    """Before any cache, which would take a label such as 1+0j for the 1 that it equals."""
    named = {f"tensor {i}": row for i, row in enumerate(rows)} | {"order": order, "forder": forder}
    for where, labels in named.items():
        for x in labels:
            _label(x, where)
            _safe_types.add(type(x))


def _is_list(x: Any) -> bool:
    return isinstance(x, Iterable) and not isinstance(x, str)


def _as_tuple(items: Any, what: str) -> tuple[Any, ...]:
    if type(items) is list:
        return tuple(items)
    items = items.tolist() if hasattr(items, "tolist") else items
    if not isinstance(items, Iterable) or isinstance(items, set | frozenset):
        raise NetworkError(f"{what} must be a list, not {items!r}")
    return tuple(items)


def read_labels(notation: LabelLists, shapes: Shapes) -> Network:
    rows, order, forder, conj, hyper = notation
    _check_counts(rows, shapes)
    if not set(map(type, chain(*rows))) <= {int, str}:
        rows = [[_label(x, f"tensor {tensor}") for x in row] for tensor, row in enumerate(rows)]
    labels, sizes = list(chain(*rows)), list(chain(*shapes))
    counts, size_of = Counter(labels), dict(zip(labels, sizes, strict=True))
    order = None if order is None else [_label(x, "order") for x in order]
    output = _output(rows, counts, forder, set(order or ()))
    is_open = set(output)
    are_paired = hyper or counts == dict.fromkeys(counts, 2) | dict.fromkeys(output, 1)
    if not are_paired or list(map(size_of.__getitem__, labels)) != sizes:
        for label, spots in _places(rows).items():
            _check_label(label, spots, shapes, label in is_open, hyper)

    summed = _sorted([label for label in counts if label not in is_open])
    names = (*summed, *output)
    number = {label: position for position, label in enumerate(names)}
    network = Network(
        inputs=tuple([tuple([number[label] for label in row]) for row in rows]),
        output=tuple(number[label] for label in output),
        sizes=tuple(map(size_of.__getitem__, names)),
        conj=conjugated(conj, len(rows)),
        names=names,
    )
    if order is None:
        return network
    _check_order(order, summed, is_open)
    return replace(network, tree=tree_from_order(network, [number.get(x) for x in order]))


def _check_counts(rows: Sequence[Sequence[Any]], shapes: Shapes) -> None:
    if not shapes:
        raise NetworkError("a network needs at least one tensor")
    if len(rows) != len(shapes):
        culprit = (
            f"tensor {len(rows)} has no label list"
            if len(rows) < len(shapes)
            else f"label list {len(shapes)} has no tensor"
        )
        raise NetworkError(
            f"{culprit}: there are {len(shapes)} tensors and {len(rows)} label lists"
        )
    for tensor, (row, shape) in enumerate(zip(rows, shapes, strict=True)):
        if len(row) != len(shape):
            raise NetworkError(
                f"tensor {tensor} has {len(shape)} axes (shape {shape}) but {len(row)} labels "
                f"({list(row)}); give one label for each axis"
            )


def _label(x: Any, where: str) -> Hashable:
    if type(x) is int:
        return x
    if isinstance(x, str):
        return str(x)
    if isinstance(x, Real):
        if float(x).is_integer():
            return int(x)  # type: ignore[call-overload]
    elif x is not None and not isinstance(x, Iterable | Number) and isinstance(x, Hashable):
        return x
    raise NetworkError(f"{where} has the label {x!r}; a label must be an integer or a string")


def _looks_open(label: Hashable) -> bool:
    return label < 0 if isinstance(label, int) else str(label).startswith("-")


def _sorted(labels: list[Any]) -> list[Hashable]:
    numbers = sorted([x for x in labels if isinstance(x, int)], key=abs)
    return numbers + sorted([x for x in labels if not isinstance(x, int)], key=str)


def _places(rows: Sequence[Sequence[Hashable]]) -> dict[Hashable, list[Place]]:
    places: dict[Hashable, list[Place]] = {}
    for tensor, row in enumerate(rows):
        for axis, label in enumerate(row):
            places.setdefault(label, []).append((tensor, axis))
    return places


def _output(
    rows: Sequence[Sequence[Hashable]], ends: Counter, forder: Any, ordered: set[Hashable]
) -> list[Hashable]:
    # A negative label counts as a bond if it has two ends and the order lists it.
    bonds = {label for label in ordered if ends[label] == 2}
    negative = _sorted([x for x in filter(_looks_open, ends) if x not in bonds])
    if forder is None:
        return negative
    output = [_label(x, "forder") for x in forder]
    counts = Counter(output)
    for label, count in counts.items():
        if label not in ends:
            raise NetworkError(f"forder lists label {label!r}, which is on no tensor")
        if count > 1:
            raise NetworkError(f"forder lists label {label!r} {count} times; list it once")
    for label in negative:
        if label not in counts:
            tensor, axis = _places(rows)[label][0]
            raise NetworkError(
                f"forder lacks the open label {label!r} (axis {axis} of tensor {tensor}); "
                "it must list every open label"
            )
    return output


def _check_label(
    label: Hashable, places: list[Place], shapes: Shapes, is_open: bool, hyper: bool
) -> None:
    def describe(place: Place) -> str:
        return f"axis {place[1]} of tensor {place[0]} (size {shapes[place[0]][place[1]]})"

    if not hyper and len(places) != (1 if is_open else 2):
        where = ", ".join(map(describe, places[:6])) + (", ..." if len(places) > 6 else "")
        if is_open:
            advice = "an open label stands once; pass hyper=True for a batch index or a diagonal"
        elif len(places) == 1:
            advice = (
                "a summed label stands twice; make it negative to leave it open, "
                "or pass hyper=True to sum over it alone"
            )
        else:
            advice = "a summed label stands twice; pass hyper=True to sum over them all together"
        axes = "only one axis" if len(places) == 1 else f"{len(places)} axes"
        raise NetworkError(f"label {label!r} is on {axes}: {where}; {advice}")
    first = places[0]
    for other in places[1:]:
        if shapes[other[0]][other[1]] != shapes[first[0]][first[1]]:
            raise NetworkError(
                f"label {label!r} joins {describe(first)} to {describe(other)}; "
                "the sizes must be equal"
            )


def _check_order(order: list[Hashable], summed: list[Hashable], is_open: set[Hashable]) -> None:
    counts, known = Counter(order), set(summed)
    for label, count in counts.items():
        if label in is_open:
            raise NetworkError(f"order lists the open label {label!r}; list only summed labels")
        if label not in known and label != 0:
            raise NetworkError(f"order lists label {label!r}, which is on no tensor")
        if label in known and count > 1:
            raise NetworkError(f"order lists label {label!r} {count} times; list it once")
    for label in summed:
        if label not in counts:
            raise NetworkError(f"order lacks label {label!r}; it must list every summed label")


def conjugated(conj: Any, count: int) -> tuple[bool, ...]:
    if conj is None:
        return (False,) * count
    if len(conj) != count or any(flag not in (False, True) for flag in conj):
        raise NetworkError(
            f"conj must hold one boolean for each of the {count} tensors, but it is {list(conj)}"
        )
    return tuple(map(bool, conj))
