"""Carries out an order's moves on the tensors."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any, NamedTuple

from tnad._api.ncon import ncon
from tnad._approximate import any_order, first_order
from tnad._approximate.cuts import DEPENDENT, Limits
from tnad._approximate.scale import brought_near_one
from tnad._approximate.sketch import Act, Move
from tnad._backends.operation import Array
from tnad._network.network import Labels, Network

_OPEN = -1  # in place of the tensor at a label's other end


class Labelled(NamedTuple):
    array: Array
    labels: Labels


class Report(NamedTuple):
    """What a contraction finds beside its result. None of it has a derivative."""

    exponent: Any
    discarded_weight: Any
    bond: Any
    first_doubt: Any
    second_doubt: Any


class Contraction:
    """A weight is a matrix that stands for all on one side of a bond, as the r of its QR does."""

    def __init__(self, network: Network, arrays: Sequence[Array], limits: Limits, is_quick: bool):
        """If it `is_quick`, the arrays are numpy's, and are differentiated once at most."""
        self.limits, self.factors = limits, first_order if is_quick else any_order
        self.exponent = self.bond = self.first_doubt = self.second_doubt = 0
        self.discarded_weight = 0.0
        self.new_labels = count(len(network.sizes))
        self.tensors: dict[int, Labelled] = {}
        self.ends: dict[int, set[int]] = {}
        self.weights: dict[int, dict[int, Labelled]] = {}  # by whom they were sent to, and by whom
        for tensor, (array, labels) in enumerate(zip(arrays, network.inputs, strict=True)):
            self._store(tensor, Labelled(array, labels))
            for label in labels:
                self.ends.setdefault(label, set()).add(tensor)

    def run(self, moves: Iterable[Move], output: Labels) -> tuple[Array, Report]:
        acts = {Act.MERGE: self.merge, Act.SEND: self.send, Act.CUT: self.cut}
        for act, a, b in moves:
            acts[act](a, b)
        (last,) = self.tensors.values()
        doubts = self.first_doubt, max(self.first_doubt, self.second_doubt)
        report = Report(self.exponent, self.discarded_weight, self.bond, *doubts)
        return _contracted([last], output).array, report

    def merge(self, a: int, b: int) -> None:
        self.weights.clear()
        pair = [self.tensors[a], self.tensors.pop(b)]
        for label in pair[1].labels:
            self.ends[label] = self.ends[label] - {b} | {a}
        # The labels of a bond stay side by side, where they can be read as one.
        labels = sorted(_unpaired(pair), key=lambda x: (min(self.ends[x] - {a} or {_OPEN}), x))
        self._store(a, _contracted(pair, labels))

    def send(self, a: int, b: int) -> None:
        bond = self._bond(a, b)
        operands = [self.tensors[a], *(w for x, w in self.weights.get(a, {}).items() if x != b)]
        rows = [label for label in _unpaired(operands) if label not in bond]
        weighted = _contracted(operands, [*rows, *bond]).array
        weight, least_pivot = self.factors.weight(weighted, len(bond))
        if least_pivot < self.limits.resolution.tiny:
            self.second_doubt = DEPENDENT
        self._deliver(a, b, brought_near_one(weight)[0], bond)

    def cut(self, a: int, b: int) -> None:
        bond, new = self._bond(a, b), next(self.new_labels)
        sides = self.weights[b][a].array, self.weights[a][b].array
        (for_a, for_b, of_a, of_b), cut = self.factors.projectors(*sides, self.limits)
        for tensor, projector in ((a, for_a), (b, for_b)):
            old = self.tensors[tensor]
            labels = dict.fromkeys([new if x in bond else x for x in old.labels])
            self._store(tensor, _contracted([old, Labelled(projector, (new, *bond))], labels))
        self.ends[new] = {a, b}
        self._deliver(a, b, brought_near_one(of_a)[0], (new,))
        self._deliver(b, a, brought_near_one(of_b)[0], (new,))
        self.discarded_weight += cut.discarded_weight
        self.bond, self.first_doubt = max(self.bond, cut.rank), max(self.first_doubt, cut.doubt)

    def _bond(self, a: int, b: int) -> Labels:
        return tuple(sorted(set(self.tensors[a].labels).intersection(self.tensors[b].labels)))

    def _store(self, tensor: int, labelled: Labelled) -> None:
        array, power = brought_near_one(labelled.array)
        self.tensors[tensor] = Labelled(array, labelled.labels)
        self.exponent += power

    def _deliver(self, a: int, b: int, weight: Array, bond: Labels) -> None:
        self.weights.setdefault(b, {})[a] = Labelled(weight, (next(self.new_labels), *bond))


def _unpaired(operands: Iterable[Labelled]) -> list[int]:
    labels = [label for operand in operands for label in operand.labels]
    return [label for label in labels if labels.count(label) == 1]


def _contracted(operands: Sequence[Labelled], output: Iterable[int]) -> Labelled:
    """Labels are numbered afresh, so that like steps share one of `ncon`'s plans."""
    number = {label: -1 - axis for axis, label in enumerate(output)}
    result = tuple(number)
    if len(operands) == 1 and operands[0].labels == result:
        return operands[0]
    rows = [[number.setdefault(x, len(number) + 1) for x in each.labels] for each in operands]
    return Labelled(ncon([each.array for each in operands], rows), result)
