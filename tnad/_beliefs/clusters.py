"""The linked clusters that correct ln Z: connected sets of edges that have no leaves.

Each adds ln Z of itself among the messages, less what the clusters inside it have added.
"""

from collections import defaultdict
from collections.abc import Iterator

from tnad._beliefs.graph import Graph, distances, remove

Cluster = frozenset[int]
_MOST_STEPS, _STEPS_EACH = 3_000_000, 20_000  # of the search: at first, and for each root


def counted_clusters(graph: Graph, loops: int) -> dict[Cluster, int]:
    """How often each cluster of up to so many bonds counts in ln Z, unless that is never."""
    search = _Search(graph, 2 * loops)
    whole = frozenset([edge for edges in search.core.values() for edge in edges])
    if len(whole) <= search.most:
        return {whole: 1} if whole else {}
    counts: dict[Cluster, int] = {}
    holding = defaultdict[int, set[Cluster]](set)
    for cluster in sorted(search.clusters(), key=len, reverse=True):
        larger = set.intersection(*[holding[edge] for edge in cluster])
        if count := 1 - sum([counts[x] for x in larger]):
            counts[cluster] = count
            for edge in cluster:
                holding[edge].add(cluster)
    return counts


class _Search:
    """Every cluster grows from a cycle, by paths that end on the cluster or on themselves."""

    def __init__(self, graph: Graph, most: int) -> None:
        self.core, self.most, self.steps_left = graph.core()[0], most, _MOST_STEPS

    def clusters(self) -> set[Cluster]:
        found: set[Cluster] = set()
        rest = {vertex: dict(edges) for vertex, edges in self.core.items()}
        for root in self.core:
            if root not in rest:
                continue
            self.steps_left += _STEPS_EACH
            todo = [(Cluster(), {root})]
            near = distances(rest, root, self.most // 2)
            while todo:
                cluster, vertices = todo.pop()
                for edges, path in self._paths(cluster, vertices, None if cluster else near):
                    if (grown := cluster.union(edges)) not in found:
                        found.add(grown)
                        todo.append((grown, vertices.union(path)))
            remove(rest, [root])  # all the cycles through it are known
        return found

    def _paths(
        self, cluster: Cluster, vertices: set[int], near: dict[int, int] | None
    ) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
        """Their edges and vertices. Given the distances `near` a root, only cycles through it."""
        room = self.most - len(cluster)
        todo: list[tuple[tuple[int, ...], tuple[int, ...]]] = [((), (x,)) for x in vertices if room]
        while todo:
            edges, path = todo.pop()
            self.steps_left -= 1 + len(edges) // 8
            if self.steps_left < 0:
                raise ValueError(
                    f"this network has too many clusters of up to {self.most // 2} bonds to "
                    "list; lower loops"
                )
            for edge, other in self.core[path[-1]].items():
                if edge in cluster or edge in edges[-1:]:
                    continue
                if other in vertices or other in path:
                    if near is None or other in vertices:
                        yield (*edges, edge), path
                elif len(edges) + (1 if near is None else near.get(other, room)) < room:
                    todo.append(((*edges, edge), (*path, other)))
