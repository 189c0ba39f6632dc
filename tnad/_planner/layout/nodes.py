"""What a search for a layout knows of each node of the tree. Labels of size 1 are left out."""

from dataclasses import replace
from itertools import chain
from math import prod

from tnad._network.network import Labels, Network
from tnad._network.tree import node_labels
from tnad._planner.layout.steps import MatrixShape, Operand


class Nodes:
    def __init__(self, core: Network, is_complex: tuple[bool, ...], wrt: tuple[int, ...]) -> None:
        assert core.tree is not None
        self.tree, self.count = core.tree, len(core.inputs)
        self.sizes = [size or 2 for size in core.sizes]
        inputs = tuple(tuple([x for x in row if core.sizes[x] != 1]) for row in core.inputs)
        self.output = tuple(x for x in core.output if core.sizes[x] != 1)
        self.labels = node_labels(replace(core, inputs=inputs, output=self.output), self.tree)
        self.entries = [self.size(tuple(labels)) for labels in self.labels]
        self.is_complex, wanted = list(is_complex), set(wrt)
        self.wanted = [tensor in wanted for tensor in range(self.count)]
        # The node that sums each label. Labels that one node sums should stay together.
        self.summed_at = [len(self.labels)] * len(self.sizes)
        self.parent = {}
        for node, (a, b) in enumerate(self.tree, self.count):
            self.is_complex.append(self.is_complex[a] or self.is_complex[b])
            self.wanted.append(self.wanted[a] or self.wanted[b])
            self.parent[a] = self.parent[b] = node
            for label in (self.labels[a] & self.labels[b]) - self.labels[node]:
                self.summed_at[label] = node
        # Among those, copies follow the arrays that would cost the most to rearrange.
        anchors = dict.fromkeys(chain(self.output, *sorted(inputs, key=self.size, reverse=True)))
        self.rank = {label: position for position, label in enumerate(anchors)}
        # For each node so far, its promising orders and the time to reach them.
        self.times: list[dict[Labels, float]] = [{labels: 0.0} for labels in inputs]

    def size(self, labels: Labels) -> int:
        return prod(map(self.sizes.__getitem__, labels))

    def operand(
        self,
        node: int,
        source: Labels,
        order: Labels,
        summed: Labels,
        side: Labels,
        loops: tuple[Labels, ...],
        time: float,
    ) -> Operand:
        shape = MatrixShape(self.size(side), bool(summed) and order[-1] == summed[-1], len(loops))
        return Operand(node, source, order, side, loops, shape, time)
