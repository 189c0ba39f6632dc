"""The ways to run one step in the kernel."""

from itertools import islice, product

from tnad._network.network import Labels
from tnad._planner import kernel_costs
from tnad._planner.layout.nodes import Nodes
from tnad._planner.layout.steps import Step

_WIDTH = 4  # orders kept of each operand


class KernelSearch:
    def __init__(self, search: Nodes, nodes: tuple[int, int, int]) -> None:
        self.search, self.nodes = search, nodes
        self.labels = [search.labels[node] for node in nodes]
        self.extents = tuple(kernel_costs.extents_of(self.labels, search.sizes))
        # Factors number the labels from 0, so that the like steps of a long network share times.
        self.own = tuple(sorted(self.labels[0] | self.labels[1]))
        self.sizes = tuple([search.sizes[label] for label in self.own])
        self.made = [2] + [i for i in (0, 1) if search.wanted[nodes[i]]]
        self.known: dict[kernel_costs.Factor, tuple[float, Labels, Labels]] = {}
        self.factors: dict[tuple[int, Labels], kernel_costs.Factor] = {}

    def factor(self, node: int, order: Labels) -> kernel_costs.Factor:
        if (key := (node, order)) not in self.factors:
            factor = kernel_costs.factor(order, self.labels, self.search.is_complex[node])
            self.factors[key] = factor._replace(tail=tuple(map(self.own.index, factor.tail)))
        return self.factors[key]

    def distinct(self, node: int, steps: dict[Labels, Step]) -> list[Labels]:
        """Of an operand's orders, the quickest few that this step can tell apart."""
        orders: dict[kernel_costs.Factor, Labels] = {}
        for order in sorted(steps, key=lambda order: steps[order].time):
            orders.setdefault(self.factor(node, order), order)
        return list(orders.values())[:_WIDTH]

    def steps(self, thorough: bool) -> dict[Labels, Step]:
        search, (a, b, node) = self.search, self.nodes
        orders = [search.output] if node not in search.parent else []
        if thorough or not orders:
            pairs = product(*(islice(search.times[x], None if thorough else 1) for x in (a, b)))
            for left, right in pairs:
                orders += kernel_costs.result_orders(left, right, self.labels[2], search.summed_at)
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
        return Step(left, right, (), (), (order,), time, in_kernel=True)

    def time(self, factors: tuple[kernel_costs.Factor, ...]) -> float:
        extents, sizes = self.extents, self.sizes
        return sum([kernel_costs.product_time(factors, extents, sizes, i) for i in self.made])
