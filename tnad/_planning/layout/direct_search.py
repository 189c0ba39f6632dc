"""The ways to run one step as a direct product."""

from itertools import islice, product
from typing import TYPE_CHECKING

from tnad._planning import direct
from tnad._planning.layout.steps import Step
from tnad._planning.network import Labels

if TYPE_CHECKING:
    from tnad._planning.layout.search import Search

_WIDTH = 4  # orders kept of each operand


class DirectSearch:
    def __init__(self, search: "Search", nodes: tuple[int, int, int]) -> None:
        self.search, self.nodes = search, nodes
        self.labels = [search.labels[node] for node in nodes]
        self.extents = direct.extents_of(self.labels, search.sizes)
        self.made = [2] + [i for i in (0, 1) if search.wanted[nodes[i]]]
        self.known: dict[direct.Factor, tuple[float, Labels, Labels]] = {}
        self.factors: dict[tuple[int, Labels], direct.Factor] = {}

    def factor(self, node: int, order: Labels) -> direct.Factor:
        if (key := (node, order)) not in self.factors:
            self.factors[key] = direct.factor(order, self.labels, self.search.is_complex[node])
        return self.factors[key]

    def distinct(self, node: int, steps: dict[Labels, Step]) -> list[Labels]:
        """Of an operand's orders, the quickest few that this step can tell apart."""
        orders: dict[direct.Factor, Labels] = {}
        for order in sorted(steps, key=lambda order: steps[order].time):
            orders.setdefault(self.factor(node, order), order)
        return list(orders.values())[:_WIDTH]

    def steps(self, thorough: bool) -> dict[Labels, Step]:
        search, (a, b, node) = self.search, self.nodes
        orders = [search.output] if node not in search.parent else []
        if thorough or not orders:
            pairs = product(*(islice(search.times[x], None if thorough else 1) for x in (a, b)))
            for left, right in pairs:
                orders += direct.result_orders(left, right, self.labels[2], search.fate)
        return {order: self.step(order) for order in dict.fromkeys(orders)}

    def step(self, order: Labels) -> Step:
        search, (a, b, node) = self.search, self.nodes
        result = self.factor(node, order)
        if result not in self.known:
            pairs = product(search.times[a].items(), search.times[b].items())
            self.known[result] = min(
                (x_time + y_time + self.time((self.factor(a, x), self.factor(b, y), result)), x, y)
                for (x, x_time), (y, y_time) in pairs
            )
        time, x, y = self.known[result]
        left, right = (search.operand(n, o, o, (), (), (), 0) for n, o in ((a, x), (b, y)))
        return Step(left, right, (), (), (order,), time, is_direct=True)

    def time(self, factors: tuple[direct.Factor, ...]) -> float:
        sizes = self.search.sizes
        return sum([direct.product_time(factors, self.extents, sizes, i) for i in self.made])
