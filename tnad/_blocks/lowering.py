"""From an ordered network of block-sparse tensors to copies and products.

Each step lays both operands out as one matrix for each charge that is summed over, unless they lie
so already, and multiplies those. Fermionic signs ride on the copies; they follow the graded
convention of Mortier et al., SciPost Phys. 18, 012 (2025).
"""

from typing import NamedTuple

from tnad._blocks.charges import are_odd, reduced
from tnad._blocks.leg import Leg
from tnad._blocks.pattern import Axes, Signs
from tnad._blocks.structure import Layout, Structure, structure_of
from tnad._blocks.tables import Copy, Products, products, rearrangement
from tnad._network.network import Labels, Network

_WIDE = 4  # the size of a typical sector, from which a leg makes a good innermost loop
_FULL_TILES = 48  # columns, from which the kernel is no quicker with more
_ROWS, _COLUMNS, _SUMMED = range(3)


class Step(NamedTuple):
    """Arrays are numbered: first the arguments, then what each step makes."""

    how: Copy | Products
    operands: tuple[int, ...]


class _Node(NamedTuple):
    array: int
    structure: Structure
    labels: Labels
    layout: Layout
    signs: Signs = Signs()  # that its data still lack
    odd_tensors: tuple[int, ...] = ()  # in the order in which they were multiplied

    def axes(self, labels: Labels) -> Axes:
        return tuple(map(self.labels.index, labels))

    def groups(self) -> tuple[Labels, Labels]:
        layout, label = self.layout, self.labels.__getitem__
        return tuple(map(label, layout.rows)), tuple(map(label, layout.columns))


class Lowered:
    """The steps from the tensors' data, and some identities after them, to the result's data."""

    def __init__(self, network: Network, structures: tuple[Structure, ...]) -> None:
        self.network, self.symmetry = network, structures[0].symmetry
        self.is_graded = bool(self.symmetry.parity)
        self.wide = {
            label
            for labels, x in zip(network.inputs, structures, strict=True)
            for label, leg, size in zip(labels, x.legs, x.shape, strict=True)
            if size >= _WIDE * len(leg._flows)
        }
        self.identities: list[Leg] = []
        self.sizes = [x.stored.size for x in structures]
        self.steps: list[Step] = []
        self.blocks = 0  # that its tables hold

        self.leaves = [self._leaf(i, x) for i, x in enumerate(structures)]
        opened = [self._with_traces_opened(leaf) for leaf in self.leaves]
        nodes = []
        for node, *identities in opened:
            for identity in identities:
                node = self._joined(node, identity)
            nodes.append(node)
        for left, right in network.tree or ():
            nodes.append(self._joined(nodes[left], nodes[right]))
        self.structure = self._stored(nodes[-1])

    def _leaf(self, i: int, structure: Structure) -> _Node:
        labels, signs = self.network.inputs[i], Signs()
        if self.is_graded and self.network.conj[i]:
            signs = Signs.of_reversal(tuple(range(len(labels))))
        is_odd = self.is_graded and are_odd(self.symmetry, structure.code)
        return _Node(i, structure, labels, structure.stored, signs, (i,) * is_odd)

    def _with_traces_opened(self, node: _Node) -> list[_Node]:
        """A trace is a product with an identity."""
        labels, identities = list(node.labels), []
        for axis, label in enumerate(node.labels):
            if label in labels[:axis]:
                labels[axis], leg = ~label, node.structure.legs[axis]
                pair = (~label, label) if leg.dual else (label, ~label)
                leg = leg.conj() if leg.dual else leg
                structure = structure_of(self.symmetry, (leg, leg.conj()), 0)
                identities.append(_Node(len(self.sizes), structure, pair, structure.stored))
                self.identities.append(leg)
                self.sizes.append(structure.stored.size)
        return [node._replace(labels=tuple(labels)), *identities]

    def _joined(self, a: _Node, b: _Node) -> _Node:
        a, b = sorted((a, b), key=lambda x: -x.layout.size)
        shared = set(a.labels) & set(b.labels)
        free_a, summed = self._grouped(a, shared)
        free_b = self._grouped(b, shared)[0]
        (left, rows), (right, columns) = sorted(
            [(a, free_a), (b, free_b)], key=lambda x: self._worth_as_columns(*x)
        )

        on_left = on_right = Signs()
        if self.is_graded:
            on_left = Signs.of_permutation(left.axes(rows + summed))
            on_right = Signs.of_permutation(right.axes(summed + columns))
            # The bonds close from the inside out, each as (dual, plain). The smaller operand pays.
            axes = b.axes(summed)
            closing = Signs.of_reversal(axes) * Signs.of_twist(
                tuple([i for i in axes if b.structure.legs[i].dual == (b is right)])
            )
            on_left, on_right = (
                (on_left, on_right * closing) if b is right else (on_left * closing, on_right)
            )
        left = self._as_matrices(left, rows, summed, on_left)
        right = self._as_matrices(right, columns, summed, on_right)
        return self._product(left, right, rows, columns)

    def _grouped(self, node: _Node, shared: set[int]) -> tuple[Labels, Labels]:
        """Its free labels and its summed ones, in orders that are cheap to copy into."""
        rows, columns = node.groups()
        if shared == set(columns) or shared == set(rows):
            return (rows, columns) if shared == set(columns) else (columns, rows)
        order = sorted(rows + columns, key=self.wide.__contains__)
        free = tuple([x for x in order if x not in shared])
        return free, tuple([x for x in order if x in shared])

    def _worth_as_columns(self, node: _Node, labels: Labels) -> tuple[float, bool, float]:
        width = 1.0
        for axis in node.axes(labels):
            width *= node.structure.shape[axis]
        width /= max(len(node.layout.codes), 1)
        is_last = bool(labels) and labels[-1:] == self.network.output[-1:]
        return min(width, _FULL_TILES), is_last, width

    def _as_matrices(self, node: _Node, free: Labels, summed: Labels, signs: Signs) -> _Node:
        groups = node.groups()
        if groups not in ((free, summed), (summed, free)):
            # The innermost loop stays innermost.
            order = sorted(groups[0] + groups[1], key=self.wide.__contains__)
            groups = (summed, free) if order[-1] in free else (free, summed)
        return self._laid_out(node, node.structure.layout(*map(node.axes, groups)), signs)

    def _laid_out(self, node: _Node, layout: Layout, signs: Signs, copies: bool = False) -> _Node:
        signs, structure = signs * node.signs, node.structure
        if layout is node.layout and structure.pattern.negated(signs) is None and not copies:
            return node
        self.blocks += structure.pattern.count
        array = self._add(Copy(rearrangement(structure, node.layout, layout, signs)), node.array)
        return node._replace(array=array, layout=layout, signs=Signs())

    def _product(self, left: _Node, right: _Node, rows: Labels, columns: Labels) -> _Node:
        symmetry, of_left, of_right = self.symmetry, left.structure.code, right.structure.code
        legs = [left.structure.legs[i] for i in left.axes(rows)]
        legs += [right.structure.legs[i] for i in right.axes(columns)]
        structure = structure_of(symmetry, legs, reduced(symmetry, of_left + of_right))
        axes = tuple(range(len(legs)))
        layout = structure.layout(axes[: len(rows)], axes[len(rows) :])

        # Matrices meet by the charge of the result's rows.
        a, b = left.layout, right.layout
        if left.groups()[0] == rows:
            first = a, a.codes, (_ROWS, _SUMMED)
        else:
            first = a, reduced(symmetry, of_left - a.codes), (_SUMMED, _ROWS)
        if right.groups()[1] == columns:
            second = b, reduced(symmetry, of_left + b.codes), (_SUMMED, _COLUMNS)
        else:
            second = b, reduced(symmetry, structure.code - b.codes), (_COLUMNS, _SUMMED)
        group = products(first, second, (layout, layout.codes, (_ROWS, _COLUMNS)))
        array = self._add(group, left.array, right.array)
        odd_tensors = left.odd_tensors + right.odd_tensors
        return _Node(array, structure, rows + columns, layout, Signs(), odd_tensors)

    def _stored(self, node: _Node) -> Structure:
        axes, odd = node.axes(self.network.output), node.odd_tensors
        result = structure_of(
            self.symmetry, [node.structure.legs[i] for i in axes], node.structure.code
        )
        signs = Signs()
        if self.is_graded:
            swaps = sum(y < x for i, x in enumerate(odd) for y in odd[i:])
            signs = Signs(Signs.of_permutation(axes).pairs, swaps % 2 == 1)
        half = len(result.stored.rows)
        self._laid_out(node, node.structure.layout(axes[:half], axes[half:]), signs, not self.steps)
        return result

    def _add(self, how: Copy | Products, *operands: int) -> int:
        self.steps.append(Step(how, operands))
        self.sizes.append(how.size)
        return len(self.sizes) - 1

    def as_environment(self, tensor: int) -> Copy:
        """From the derivative by a tensor's data, to the E for which [tensor, E] is the whole."""
        _, structure, labels, layout, signs, _ = self.leaves[tensor]
        plain = tuple([i for i, leg in enumerate(structure.legs) if not leg.dual])
        signs *= Signs.of_reversal(tuple(range(len(labels)))) * Signs.of_twist(plain)
        return Copy(rearrangement(structure, layout, layout, signs))
