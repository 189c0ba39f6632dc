"""A network as a graph, in which an edge joins each tensor to each label that it shares."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from math import inf

from tnad._network.network import Labels

Neighbours = dict[int, dict[int, int]]  # for each vertex, the vertex across each of its edges


class Graph:
    """Its vertices are the tensors, and then the labels. Edges are numbered tensor by tensor.

    An open label on a single tensor has no edge.
    """

    def __init__(self, rows: Sequence[Labels], output: Labels, is_hyper: bool) -> None:
        self.rows, self.open, self.is_hyper = rows, set(output), is_hyper
        counts = Counter([x for row in rows for x in row if x in self.open] if output else ())
        self.lone = lone = {label for label, count in counts.items() if count == 1}
        self.shared = [tuple([x for x in row if x not in lone]) for row in rows] if lone else rows
        self.label_of = [label for row in self.shared for label in row]
        self.tensor_of = [tensor for tensor, row in enumerate(self.shared) for _ in row]

    @cached_property
    def neighbours(self) -> Neighbours:
        found: Neighbours = {tensor: {} for tensor in range(len(self.rows))}
        for edge, (tensor, label) in enumerate(zip(self.tensor_of, self.label_of, strict=True)):
            found[tensor][edge] = vertex = len(self.rows) + label
            found.setdefault(vertex, {})[edge] = tensor
        return found

    def edges_of(self, label: int) -> list[int]:
        return list(self.neighbours.get(len(self.rows) + label, ()))

    @cached_property
    def holders(self) -> dict[int, list[int]]:
        """The tensors that each label is on."""
        found = defaultdict[int, list[int]](list)
        for tensor, row in enumerate(self.rows):
            for label in row:
                found[label].append(tensor)
        return dict(found)

    @cached_property
    def depths(self) -> list[int]:
        """Each edge's distance in bonds from a root. The sites are the tensors, or hyper-labels."""
        sites: Mapping[int, Sequence[int]]
        links: Mapping[int, Sequence[int]]
        sites, links, ends = dict(enumerate(self.shared)), self.holders, self.tensor_of
        if self.is_hyper:
            sites, links, ends = links, sites, self.label_of
        found: dict[int, int] = {}
        for root in ends:
            if root in found:
                continue
            found[root], queue = 0, [root]
            for site in queue:
                for link in sites[site]:
                    for other in links[link]:
                        if other not in found:
                            found[other] = found[site] + 1
                            queue.append(other)
        return [found[site] for site in ends]

    @property
    def is_even(self) -> list[bool]:
        """The edges that keep their start, while the others first take a step.

        A sweep swaps the two sublattices' messages. If those began apart they might order in
        opposite ways, and then take turns for ever.
        """
        return [depth % 2 == 0 for depth in self.depths]

    def core(self) -> tuple[Neighbours, list[tuple[int, int]]]:
        """The graph without the trees that hang from it, and what `remove` says of those."""
        core = {vertex: dict(edges) for vertex, edges in self.neighbours.items()}
        return core, remove(core, [vertex for vertex, edges in core.items() if len(edges) < 2])


def distances(neighbours: Neighbours, root: int, most: float = inf) -> dict[int, int]:
    found, queue = {root: 0}, [root]
    for vertex in queue:
        if (distance := found[vertex] + 1) > most:
            break
        for other in neighbours[vertex].values():
            if other not in found:
                found[other] = distance
                queue.append(other)
    return found


def remove(neighbours: Neighbours, vertices: Iterable[int]) -> list[tuple[int, int]]:
    """Takes these out, and each leaf that is left. Gives the (vertex, edge) pairs in order."""
    queue, removed = list(vertices), []
    for vertex in queue:
        for edge, other in neighbours.pop(vertex, {}).items():
            removed.append((vertex, edge))
            del neighbours[other][edge]
            if len(neighbours[other]) == 1:
                queue.append(other)
    return removed
