"""A plan's steps, and their costs as powers of its distinct sizes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate
from math import prod
from typing import NamedTuple

from tnad._blocks.costs import Costs
from tnad._blocks.structure import Structure
from tnad._network.cuts import one_slice, step_costs
from tnad._network.network import Labels
from tnad._network.tree import node_labels
from tnad._schedule.schedule import Schedule

_SYMBOLS = "χDdpqrstuvw"  # from the largest size down
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_MOST_TERMS = 3

Powers = tuple[int, ...]  # of each distinct size, from the largest down


class Step(NamedTuple):
    left: int
    right: int
    summed: Labels
    result: Labels
    cost: int  # over all the slices that it runs for
    entries: int  # of its result, in one slice
    powers: Powers  # of its cost, were it dense and not sliced


class Steps:
    """The pairwise steps of a schedule, and the names by which they are shown."""

    def __init__(self, schedule: Schedule, structures: Sequence[Structure] = ()) -> None:
        """`structures` are those of symmetric tensors."""
        self.schedule, self.structures = schedule, structures
        self.network = network = schedule.network
        assert network.tree is not None
        self.sizes = sorted(set(network.sizes) - {0, 1}, reverse=True)
        self.symbols = dict(zip(self.sizes, _SYMBOLS, strict=False))
        nodes = node_labels(network, network.tree)
        results, part = nodes[len(network.inputs) :], one_slice(network, schedule.cuts)
        counts = list(zip(step_costs(network, schedule.cuts), map(part.size, results), strict=True))
        if structures:
            counts = Costs(network, structures).steps(network.tree)
        self.cost = sum(cost for cost, _ in counts)
        position = {label: k - len(network.output) for k, label in enumerate(network.output)}

        self.steps = []
        for (left, right), kept, count in zip(network.tree, results, counts, strict=True):
            involved = nodes[left] | nodes[right]
            summed = tuple(sorted(involved - kept))
            result = tuple(sorted(kept, key=lambda x: position.get(x, x)))
            sizes = Counter(network.shape(involved))
            powers = tuple(sizes[size] for size in self.sizes)
            self.steps.append(Step(left, right, summed, result, *count, powers))

    def is_dual(self, tensor: int, label: int) -> bool:
        return self.structures[tensor].legs[self.network.inputs[tensor].index(label)].dual

    def label_name(self, label: int) -> str:
        name = str(self.network.names[label] if self.network.names else label)
        return name if name.isprintable() else repr(name)

    def label_names(self, labels: Iterable[int]) -> str:
        return " ".join(map(self.label_name, labels))

    def node_name(self, node: int) -> str:
        """T0, T1... are the tensors, starred if conjugated, and #1, #2... the steps' results."""
        count = len(self.network.inputs)
        return f"T{node}{'*' * self.network.conj[node]}" if node < count else f"#{node - count + 1}"

    def monomial(self, powers: Powers) -> str:
        factors = [
            self.symbols.get(size, f"({size})") + str(power).translate(_SUPERSCRIPTS) * (power > 1)
            for size, power in zip(self.sizes, powers, strict=True)
            if power
        ]
        return "".join(factors) or "1"

    def leading_cost(self) -> str:
        """Such as "2 χ³Dd + χ²D²d², with χ = 160, D = 5, d = 2"."""
        counts = Counter(step.powers for step in self.steps if step.cost)
        if not counts:
            return "0"
        leading: list[Powers] = []
        for powers in sorted(counts, key=self._value, reverse=True):
            if len(leading) < _MOST_TERMS and not any(_bounds(top, powers) for top in leading):
                leading.append(powers)
        terms = [f"{counts[p]} " * (counts[p] > 1) + self.monomial(p) for p in leading]
        meanings = ", ".join(f"{symbol} = {size}" for size, symbol in self.symbols.items())
        return " + ".join(terms) + (f", with {meanings}" if meanings else "")

    def _value(self, powers: Powers) -> int:
        return prod(size**power for size, power in zip(self.sizes, powers, strict=True))


def _bounds(top: Powers, other: Powers) -> bool:
    """Whether `top` is at least `other` for all sizes that rank as these do."""
    return all(a >= b for a, b in zip(accumulate(top), accumulate(other), strict=True))
