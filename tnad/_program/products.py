"""What the kernel is asked to do in one call: a product, or several that are fused."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

from tnad._network.network import Labels
from tnad._program.packing import Life, pack

# These two are in dense/request.hpp as well.
MOST_OPERANDS, BUFFER_BYTES = 32, 1 << 20


class Product(NamedTuple):
    orders: tuple[Labels, ...]  # of the two operands and the result, with labels from 0 up
    sizes: tuple[int, ...]
    conj: tuple[bool, bool]
    semiring: str | None = None

    def entries(self, array: int) -> int:
        return prod(map(self.sizes.__getitem__, self.orders[array]))


class Window(NamedTuple):
    """The part of a product that runs at once."""

    widths: Mapping[int, int]  # of the labels that are cut
    is_slice: tuple[bool, ...]  # for each array, whether it holds that part alone


class Cut(NamedTuple):
    labels: tuple[int, ...]  # one label of the result, as each product numbers it
    width: int  # of a slice; it divides the label's size


class Fusion(NamedTuple):
    """Its arrays are numbered: first the operands, then what each product makes.

    What one product hands to another lies in a small buffer. With cuts, that is a slice of it, and
    all the products run for one slice before they run for the next.
    """

    products: tuple[Product, ...]
    reads: tuple[tuple[int, int], ...] = ((0, 1),)
    cuts: tuple[Cut, ...] = ()

    @property
    def operands(self) -> int:
        return len(self.products) + 1

    @property
    def inner(self) -> range:
        return range(self.operands, 2 * len(self.products))

    def slices(self) -> list[int]:
        return [self.products[0].sizes[cut.labels[0]] // cut.width for cut in self.cuts]

    def kinds(self, is_complex: Sequence[bool]) -> list[bool]:
        """Whether each array is complex, given that of the operands."""
        kinds = list(is_complex)
        for a, b in self.reads:
            kinds.append(kinds[a] or kinds[b])
        return kinds

    def steps(self) -> Iterator[tuple[Product, tuple[int, int, int], Window]]:
        """Each product, with its three arrays and the part of it that one slice takes."""
        inner = self.inner
        for i, (product, pair) in enumerate(zip(self.products, self.reads, strict=True)):
            arrays = (*pair, self.operands + i)
            widths = {cut.labels[i]: cut.width for cut in self.cuts}
            yield product, arrays, Window(widths, tuple([x in inner for x in arrays]))

    def buffer(self, kinds: Sequence[bool]) -> tuple[dict[int, int], int]:
        """The offsets of the inner arrays, and the room that they take, in real numbers."""
        if not self.inner:
            return {}, 0
        slices, lives = prod(self.slices()), {}
        for dies, pair in enumerate(self.reads):
            for x in pair:
                if (born := x - self.operands) >= 0:
                    words = self.products[born].entries(2) // slices * (1 + kinds[x])
                    lives[x] = Life(born, dies, words + -words % 16)
        return pack(lives)
