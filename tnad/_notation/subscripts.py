"""einsum's subscripts, with numpy's meaning."""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from tnad._errors import NetworkError
from tnad._network.network import Network, Shape, Shapes
from tnad._notation.caret import error_at

ELLIPSIS = "..."

# The interleaved form: each operand's labels, and the output's if they were given.
Sublist = tuple[int | str, ...]
Sublists = tuple[tuple[Sublist, ...], Sublist | None]

_Fail = Callable[[int, str], NetworkError]


class _Label(NamedTuple):
    name: int | str
    place: int


class _Term(NamedTuple):
    labels: list[_Label]
    place: int


def read_subscripts(subscripts: str, shapes: Shapes) -> Network:
    """The network that text such as "ij,jk->ik" makes of tensors of these shapes."""

    def fail(place: int, message: str) -> NetworkError:
        return error_at(subscripts, place, message)

    return _network(*_parse(subscripts, fail), shapes, fail)


def read_sublists(sublists: Sublists, shapes: Shapes) -> Network:
    """The network of einsum's interleaved form."""

    def term(names: Sublist) -> _Term:
        return _Term([_Label(name, 0) for name in names], 0)

    inputs, output = sublists
    return _network(
        [term(names) for names in inputs],
        None if output is None else term(output),
        shapes,
        lambda _, message: NetworkError(message),
    )


def _parse(text: str, fail: _Fail) -> tuple[list[_Term], _Term | None]:
    inputs, output = [_Term([], 0)], None
    for match in re.finditer(r"\.\.\.|->|\S", text):
        token, place = match[0], match.start()
        if token in (",", "->") and output is not None:
            raise fail(place, f"'{token}' cannot follow '->': there is only one output")
        if token == ",":
            inputs.append(_Term([], match.end()))
        elif token == "->":
            output = _Term([], match.end())
        # Past "z", opt_einsum's get_symbol counts up from "À", through letters and signs alike.
        elif token == ELLIPSIS or token.isalpha() or token >= "À":
            (output or inputs[-1]).labels.append(_Label(token, place))
        else:
            raise fail(place, f"{token!r} is not a letter, ',', '->' or '...'")
    return inputs, output


def _network(terms: list[_Term], result: _Term | None, shapes: Shapes, fail: _Fail) -> Network:
    if len(terms) != len(shapes):
        raise fail(
            terms[min(len(shapes), len(terms) - 1)].place,
            f"the subscripts describe {len(terms)} tensors, but the call has {len(shapes)}",
        )
    inputs = [_axes(terms[k], k, shape, fail) for k, shape in enumerate(shapes)]
    sizes = _sizes(inputs, shapes, fail)
    output = _output(result, inputs, fail)

    numbers = {name: number for number, name in enumerate(sizes)}
    names, numbered_sizes = list(sizes), list(sizes.values())

    def number(name: int | str, size: int) -> int:
        if size == sizes[name]:
            return numbers[name]
        # An axis that is broadcast is joined to nothing: summing over it just drops it.
        names.append(name)
        numbered_sizes.append(1)
        return len(names) - 1

    numbered = tuple(
        tuple(number(label.name, size) for label, size in zip(labels, shape, strict=True))
        for labels, shape in zip(inputs, shapes, strict=True)
    )
    return Network(
        inputs=numbered,
        output=tuple(numbers[name] for name in output),
        sizes=tuple(numbered_sizes),
        conj=(False,) * len(inputs),
        names=tuple(names),
    )


def _axes(term: _Term, tensor: int, shape: Shape, fail: _Fail) -> list[_Label]:
    """A label for each axis of a tensor."""
    spare = len(shape) - sum(label.name != ELLIPSIS for label in term.labels)
    if spare < 0 or (spare > 0 and not _has_ellipsis(term)):
        raise fail(
            term.place,
            f"tensor {tensor} has shape {shape}, so it needs {len(shape)} labels, "
            f"but it has {len(shape) - spare}",
        )
    return _expanded(term, spare, fail)


def _has_ellipsis(term: _Term) -> bool:
    return any(label.name == ELLIPSIS for label in term.labels)


def _ellipsis_names(count: int) -> list[str]:
    # Counted from the right, which is how broadcasting aligns axes.
    return [f"{ELLIPSIS}[{k}]" for k in range(-count, 0)]


def _expanded(term: _Term, count: int, fail: _Fail) -> list[_Label]:
    """The term's labels, with `count` of them in place of its ellipsis."""
    found = [k for k, label in enumerate(term.labels) if label.name == ELLIPSIS]
    if not found:
        return term.labels
    k = found[-1]
    if len(found) > 1:
        raise fail(term.labels[k].place, "'...' may stand only once among a tensor's labels")
    filling = [_Label(name, term.labels[k].place) for name in _ellipsis_names(count)]
    return term.labels[:k] + filling + term.labels[k + 1 :]


def _sizes(inputs: list[list[_Label]], shapes: Shapes, fail: _Fail) -> dict[int | str, int]:
    """Each label's size. Size 1 is broadcast between tensors, but not along a diagonal."""
    widest: dict[int | str, tuple[int, int, int]] = {}
    for tensor, (labels, shape) in enumerate(zip(inputs, shapes, strict=True)):
        own: dict[int | str, tuple[int, int, int]] = {}
        for axis, (label, size) in enumerate(zip(labels, shape, strict=True)):
            here = size, axis, tensor
            if label.name not in widest or widest[label.name][0] == 1:
                widest[label.name] = here
            there = own.setdefault(label.name, here)
            if there[0] == size != 1:
                there = widest[label.name]
            if there[0] != size:
                raise fail(
                    label.place,
                    f"label {label.name} joins axis {there[1]} of tensor {there[2]} "
                    f"(size {there[0]}) to axis {axis} of tensor {tensor} (size {size}); "
                    "the sizes must be equal" + ("" if there[2] == tensor else ", or one be 1"),
                )
    return {name: size for name, (size, _, _) in widest.items()}


def _output(result: _Term | None, inputs: list[list[_Label]], fail: _Fail) -> list[int | str]:
    counts = Counter(label.name for labels in inputs for label in labels)
    spare = _ellipsis_names(sum(str(name).startswith(ELLIPSIS) for name in counts))
    if result is None:
        return [*spare, *sorted(n for n, count in counts.items() if count == 1 and n not in spare)]
    if spare and not _has_ellipsis(result):
        raise fail(
            result.place,
            f"'...' stands for {len(spare)} axes of the tensors, so the output needs it too; "
            "to sum over those axes, give them labels",
        )
    labels = _expanded(result, len(spare), fail)
    for label in labels:
        if label.name not in counts:
            raise fail(label.place, f"the output's label {label.name} is on none of the tensors")
    return [label.name for label in labels]
