"""From an ordered network of block-sparse tensors to a recipe of copies and products.

Each step lays both operands out as one matrix for each charge that is summed over, unless they lie
so already, and multiplies those. Fermionic signs ride on the copies; they follow the graded
convention of Mortier et al., SciPost Phys. 18, 012 (2025).

With SU(2), one operand's copy also divides by √(2S + 1). Conjugates and transposed matrices give
signs (−1)^2j, each of which waits for the next copy of a tensor that has its label.
"""

from collections.abc import Hashable
from math import log2, prod
from typing import NamedTuple

from tnad._blocks.layout import Layout
from tnad._blocks.pattern import Axes, Signs
from tnad._blocks.recipe import Multiply, Operand, Rearrange, Recipe, identity_on
from tnad._blocks.structure import Structure, stored_split
from tnad._blocks.su2 import Split
from tnad._network.network import Labels, Network

_WIDE = 4  # the size of a typical sector, from which a leg makes a good innermost loop
_FULL_TILES = 48  # columns, from which the kernel is no quicker with more


def lowered(network: Network, structures: tuple[Structure, ...]) -> Recipe:
    """A recipe that is right for all tensors with these `traits`, and quickest for these ones."""
    return _Lowering(network, structures).recipe


def traits(x: Structure) -> Hashable:
    """A tensor's parity and directions, and roughly its sizes."""
    legs = [
        (leg.dual, round(2 * log2(leg.dim + 4)), len(leg._flows).bit_length() // 2)
        for leg in x.legs
    ]
    return x.symmetry._is_odd(x.code), *legs


class _Node(NamedTuple):
    array: int
    tensor: int
    structure: Structure
    labels: Labels
    layout: Layout
    signs: Signs = Signs()  # that its data still lack
    odd_tensors: tuple[int, ...] = ()  # in the order in which they were multiplied

    @property
    def split(self) -> Split:
        return self.layout.rows, self.layout.columns

    def axes(self, labels: Labels) -> Axes:
        return tuple(map(self.labels.index, labels))

    def groups(self) -> tuple[Labels, Labels]:
        layout, label = self.layout, self.labels.__getitem__
        return tuple(map(label, layout.rows)), tuple(map(label, layout.columns))


class _Lowering:
    def __init__(self, network: Network, structures: tuple[Structure, ...]) -> None:
        self.network, self.symmetry = network, structures[0].symmetry
        self.is_graded = bool(self.symmetry.parity)
        self.wide = {
            label
            for labels, x in zip(network.inputs, structures, strict=True)
            for label, leg in zip(labels, x.legs, strict=True)
            if leg._sizes.sum() >= _WIDE * len(leg._flows)
        }
        self.flipped: set[int] = set()  # the labels whose signs are waiting
        self.structures, self.recipe = list(structures), Recipe(network, [], [], (), [])

        leaves = [self._leaf(i, x) for i, x in enumerate(structures)]
        opened = [self._with_traces_opened(leaf) for leaf in leaves]
        self.arguments, nodes = len(self.structures), []
        for node, *identities in opened:
            for identity in identities:
                node = self._joined(node, identity)
            nodes.append(node)
        for left, right in network.tree or ():
            nodes.append(self._joined(nodes[left], nodes[right]))
        self.recipe = self.recipe._replace(
            output=self._stored(nodes[-1]),
            environments=[
                _as_environment(leaves[i], network.conj[i]) for i in network.environments
            ],
        )

    def _leaf(self, i: int, structure: Structure) -> _Node:
        labels, signs = self.network.inputs[i], Signs()
        if self.is_graded and self.network.conj[i]:
            signs = Signs.of_reversal(tuple(range(len(labels))))
        is_odd = self.is_graded and self.symmetry._is_odd(structure.code)
        node = _Node(i, i, structure, labels, structure.stored, signs, (i,) * is_odd)
        if self.network.conj[i]:
            self._mirror(node, node.layout.rows)
        return node

    def _mirror(self, node: _Node, rows: Axes) -> None:
        for axis in Signs.of_mirror(node.structure.legs, rows).flipped:
            self.flipped ^= {node.labels[axis]}

    def _with_traces_opened(self, node: _Node) -> list[_Node]:
        """A trace is a product with an identity."""
        labels, identities = list(node.labels), []
        for axis, label in enumerate(node.labels):
            if label in labels[:axis]:
                labels[axis], leg, number = ~label, node.structure.legs[axis], len(self.structures)
                pair, identity = (~label, label) if leg.dual else (label, ~label), identity_on(leg)
                identities.append(_Node(number, number, identity, pair, identity.stored))
                self.recipe.traced.append((node.tensor, axis))
                self.structures.append(identity)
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
            # Bonds close from the inside out, as (dual, plain). The smaller operand gets the sign.
            axes = b.axes(summed)
            twisted = tuple([i for i in axes if b.structure.legs[i].dual == (b is right)])
            closing = Signs.of_reversal(axes) * Signs.of_twist(twisted)
            if b is right:
                on_right *= closing
            else:
                on_left *= closing
        for_left, for_right = self._split(left, rows, summed), self._split(right, columns, summed)
        if self.symmetry._su2:
            if for_left[0] != left.axes(rows):
                self._mirror(left, for_left[0])
            if for_right[1] != right.axes(columns):
                self._mirror(right, for_right[0])
            # The smaller operand gets the weight, unless only the larger one is copied anyway.
            copied = (
                self._must_copy(left, for_left, on_left),
                self._must_copy(right, for_right, on_right),
            )
            if copied[0] if copied[0] != copied[1] else b is left:
                on_left *= Signs(is_weighted=True)
            else:
                on_right *= Signs(is_weighted=True)
        left = self._laid_out(left, for_left, on_left)
        right = self._laid_out(right, for_right, on_right)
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
        width = prod([float(node.structure.legs[i]._sizes.sum()) for i in node.axes(labels)])
        width /= max(len(node.layout.matrices), 1)
        is_last = bool(labels) and labels[-1:] == self.network.output[-1:]
        return min(width, _FULL_TILES), is_last, width

    def _split(self, node: _Node, free: Labels, summed: Labels) -> Split:
        groups = node.groups()
        if groups not in ((free, summed), (summed, free)):
            # The innermost loop stays innermost.
            order = sorted(groups[0] + groups[1], key=self.wide.__contains__)
            groups = (summed, free) if order[-1] in free else (free, summed)
        return node.axes(groups[0]), node.axes(groups[1])

    def _must_copy(self, node: _Node, split: Split, signs: Signs) -> bool:
        return split != node.split or (signs * node.signs).matter_to(self.symmetry)

    def _laid_out(self, node: _Node, split: Split, signs: Signs, copies: bool = False) -> _Node:
        if not (copies or self._must_copy(node, split, signs)):
            return node
        flipped = frozenset([i for i, label in enumerate(node.labels) if label in self.flipped])
        signs, self.flipped = (
            signs * node.signs * Signs(flipped=flipped),
            self.flipped - {*node.labels},
        )
        array = self._add(Rearrange(node.tensor, node.split, split, signs), node.array)
        return node._replace(array=array, layout=node.structure.layout(*split), signs=Signs())

    def _product(self, left: _Node, right: _Node, rows: Labels, columns: Labels) -> _Node:
        how = Multiply(
            Operand(left.tensor, left.split, left.axes(rows)),
            Operand(right.tensor, right.split, right.axes(columns)),
        )
        how.filled(self.structures)
        number, structure = len(self.structures) - 1, self.structures[-1]
        axes = tuple(range(len(structure.legs)))
        layout = structure.layout(axes[: len(rows)], axes[len(rows) :])
        array, odd = self._add(how, left.array, right.array), left.odd_tensors + right.odd_tensors
        return _Node(array, number, structure, rows + columns, layout, Signs(), odd)

    def _stored(self, node: _Node) -> Axes:
        axes, odd, signs = node.axes(self.network.output), node.odd_tensors, Signs()
        if self.is_graded:
            swaps = sum(y < x for i, x in enumerate(odd) for y in odd[i:])
            signs = Signs(Signs.of_permutation(axes).pairs, swaps % 2 == 1)
        self._laid_out(
            node, stored_split(axes), signs, copies=bool(self.flipped) or not self.recipe.steps
        )
        return axes

    def _add(self, how: Rearrange | Multiply, *operands: int) -> int:
        self.recipe.steps.append((how, operands))
        return self.arguments + len(self.recipe.steps) - 1


def _as_environment(leaf: _Node, is_conj: bool) -> Rearrange:
    """From the derivative by a tensor's data, to the E for which [tensor, E] is the whole."""
    plain = tuple([i for i, leg in enumerate(leaf.structure.legs) if not leg.dual])
    signs = Signs.of_reversal(tuple(range(len(leaf.labels)))) * Signs.of_twist(plain)
    if not is_conj:
        signs *= Signs.of_mirror(leaf.structure.legs, leaf.layout.rows)
    return Rearrange(leaf.tensor, leaf.split, leaf.split, leaf.signs * signs)
