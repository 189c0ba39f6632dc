"""Carries out an order's moves on the tensors."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from math import inf
from statistics import median
from typing import Any, NamedTuple

from tnad._api.ncon import ncon
from tnad._approximate import any_order, first_order
from tnad._approximate.cuts import Cut, cut_of
from tnad._approximate.scale import brought_near_one
from tnad._approximate.sectors import DenseBond, SymmetricBond, entries_of, is_odd, weight_of
from tnad._approximate.sketch import Act, Move
from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning
from tnad._flags import Severity, flag
from tnad._network.network import Labels, Network
from tnad.linalg._pipeline.cut import Truncation
from tnad.linalg._ties.resolution import resolution
from tnad.symmetric import Tensor

_OPEN = -1  # in place of the tensor at a label's other end
_ZEROS = flag(
    Severity.GRAVE,
    "approximate meets values of a bond that are zero or tiny, which a second derivative may lift",
    "take finite differences of the first derivative",
)


class Labelled(NamedTuple):
    array: Array
    labels: Labels


class Report(NamedTuple):
    """What a contraction finds beside its result. None of it has a derivative."""

    exponent: Any
    discarded_weight: Any
    volume: Any  # as of a `Cut`, over all of them
    least_overlap: Any
    median_overlap: Any
    bond: Any
    is_delicate: Any
    flag: Any  # about a first derivative
    second_flag: Any

    @classmethod
    def of(cls, exponent: Any, cuts: Sequence[Cut], has_dependent_weight: bool) -> "Report":
        is_delicate = any(cut.is_delicate for cut in cuts)
        worst = max([0, *(cut.flag for cut in cuts)])
        overlaps = [cut.overlap for cut in cuts] or [1.0]
        return cls(
            exponent,
            float(sum(cut.discarded_weight for cut in cuts)),
            sum(cut.volume for cut in cuts),
            min(overlaps),
            median(overlaps),
            max([0, *(cut.states or 1 for cut in cuts)]),
            is_delicate,
            worst,
            max(worst, _ZEROS * (is_delicate or has_dependent_weight)),
        )


Outcome = tuple[Array, Report]


class Contraction:
    """A weight is a matrix that stands for all on one side of a bond, as the r of its QR does."""

    def __init__(
        self, network: Network, tensors: Arrays, limits: Truncation, is_quick: bool, is_exact: bool
    ):
        """If it `is_quick`, the tensors are numpy's, and are differentiated once at most.

        If it `is_exact`, only an underflow can lose anything, and it notes whether one may.
        """
        self.least = [-inf if is_exact else inf] * len(tensors)  # as in `NearOne`
        self.may_underflow = False
        # A copy takes the lower cutoff of a rerun.
        self.truncation, self.factors = replace(limits), first_order if is_quick else any_order
        self.cuts: list[Cut] = []
        self.exponent, self.has_dependent_weight = 0, False
        self.new_labels = count(len(network.sizes))
        self.tensors: dict[int, Labelled] = {}
        self.ends: dict[int, set[int]] = {}
        self.weights: dict[int, dict[int, Labelled]] = {}  # by whom they were sent to, and by whom
        self.odd = [i for i, x in enumerate(tensors) if is_odd(x)]  # in the order of the product
        self.sign = 1
        for tensor, (array, labels) in enumerate(zip(tensors, network.inputs, strict=True)):
            self._store(tensor, Labelled(array, labels))
            for label in labels:
                self.ends.setdefault(label, set()).add(tensor)

    def run(self, moves: Iterable[Move], output: Labels) -> Outcome:
        acts = {Act.MERGE: self.merge, Act.SEND: self.send, Act.CUT: self.cut}
        for act, a, b in moves:
            acts[act](a, b)
        (last,) = self.tensors.values()
        result = _contracted([last], output).array
        report = Report.of(self.exponent, self.cuts, self.has_dependent_weight)
        return result if self.sign > 0 else -result, report

    def merge(self, a: int, b: int) -> None:
        self.weights.clear()
        self._bring_together(a, b)
        pair = [self.tensors[a], self.tensors.pop(b)]
        for label in pair[1].labels:
            self.ends[label] = self.ends[label] - {b} | {a}
        # The labels of a bond stay side by side, where they can be read as one.
        labels = sorted(_unpaired(pair), key=lambda x: (min(self.ends[x] - {a} or {_OPEN}), x))
        self.least[a] += self.least[b]
        self._store(a, _contracted(pair, labels))

    def send(self, a: int, b: int) -> None:
        bond = self._bond(a, b)
        operands = [self.tensors[a], *(w for x, w in self.weights.get(a, {}).items() if x != b)]
        rows = [label for label in _unpaired(operands) if label not in bond]
        weighted = _contracted(operands, [*rows, *bond]).array
        weight = weight_of(weighted, len(bond), self._shortened)
        # A weight's size means nothing, and its derivative would grow at each turn of a loop.
        unit = self.factors.unit(entries_of(weight))
        self._deliver(a, b, weight._with(unit) if isinstance(weight, Tensor) else unit, bond)

    def cut(self, a: int, b: int) -> None:
        labels, new = self._bond(a, b), next(self.new_labels)
        sides = self.weights[b][a].array, self.weights[a][b].array
        bond = (SymmetricBond if isinstance(sides[0], Tensor) else DenseBond)(*sides)
        products = [self.factors.Product(*pair) for pair in bond.pairs]
        size, limits = max(x.shape[0] for x in sides), self.truncation.for_sectors(bond.repeats)
        cut = cut_of([x.values for x in products], size, limits)
        parts = [x.projectors(n) if n else None for x, n in zip(products, cut.shares, strict=True)]
        if parts and not any(parts):
            parts[0] = _vanishing(bond.pairs[0][0])
        for_a, for_b, of_a, of_b = bond.joined(parts)
        for tensor, projector in ((a, for_a), (b, for_b)):
            old = self.tensors[tensor]
            kept = dict.fromkeys([new if x in labels else x for x in old.labels])
            self._store(tensor, _contracted([old, Labelled(projector, (new, *labels))], kept))
        self.ends[new] = {a, b}
        self._deliver(a, b, of_a, (new,))
        self._deliver(b, a, of_b, (new,))
        self.cuts.append(cut)

    def _shortened(self, matrix: Array) -> Array:
        weight = self.factors.weight(matrix)
        pivots = abs(backend_owning(weight).to_numpy(weight).diagonal())
        self.has_dependent_weight |= bool(pivots.min() <= resolution(pivots).tiny * pivots.max())
        return weight

    def _bring_together(self, a: int, b: int) -> None:
        """b moves to just after a, past any odd tensors between them."""
        if b in self.odd and a in self.odd:
            before = self.odd.index(b)
            self.odd.remove(b)
            self.sign *= (-1) ** abs(before - self.odd.index(a) - 1)
            self.odd.remove(a)
        elif b in self.odd:
            self.odd[self.odd.index(b)] = a

    def _bond(self, a: int, b: int) -> Labels:
        return tuple(sorted(set(self.tensors[a].labels).intersection(self.tensors[b].labels)))

    def _store(self, tensor: int, labelled: Labelled) -> None:
        found = brought_near_one(labelled.array, self.least[tensor])
        self.tensors[tensor] = Labelled(found.array, labelled.labels)
        self.least[tensor] = found.least
        self.exponent += found.power
        self.may_underflow |= found.may_underflow

    def _deliver(self, a: int, b: int, weight: Array, bond: Labels) -> None:
        self.weights.setdefault(b, {})[a] = Labelled(weight, (next(self.new_labels), *bond))


def _vanishing(weight: Array) -> Arrays:
    """Projectors and weights for a bond across which the network is zero."""
    row = 0 * weight[:1]
    return [row, row, row[:, :1], row[:, :1]]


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
