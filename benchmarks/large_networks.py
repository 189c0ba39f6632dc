"""The networks of networks/large.json, and others of the same kinds, as (labels, shapes)."""

import json
import random
from collections import defaultdict
from itertools import product
from pathlib import Path

ENTRIES = json.loads((Path(__file__).parent / "networks" / "large.json").read_text())


def listed():
    return {entry["name"]: (entry["labels"], entry["shapes"]) for entry in ENTRIES}


def recorded_costs():
    return {entry["name"]: entry["peer_log10_cost"] for entry in ENTRIES}


def others():
    return {
        "square_14x24": lattice((14, 24), 2),
        "torus_10x10_d3": lattice((10, 10), 3, periodic=True),
        "cubic_4x5x7": lattice((4, 5, 7), 2),
        "regular3_160": regular(160, 3, seed=1),
        "regular4_90": regular(90, 4, seed=2),
        "circuit_5x5_d16": circuit(5, 5, 16),
        "peps_norm_7x7": peps_norm(7, 2, 3),
        "indset_regular5_80": independent_sets(regular_edges(80, 5, seed=3)),
    }


def from_edges(edges, sizes):
    """A tensor at each vertex, and a label on each edge."""
    labels = defaultdict(list)
    for label, edge in enumerate(edges, 1):
        for vertex in edge:
            labels[vertex].append(label)
    return list(labels.values()), [[sizes[x - 1] for x in legs] for legs in labels.values()]


def lattice_edges(extents, periodic=False):
    return [
        (site, (*site[:axis], (site[axis] + 1) % extent, *site[axis + 1 :]))
        for site in product(*map(range, extents))
        for axis, extent in enumerate(extents)
        if periodic or site[axis] + 1 < extent
    ]


def lattice(extents, bond, periodic=False):
    edges = lattice_edges(extents, periodic)
    return from_edges(edges, [bond] * len(edges))


def regular_edges(vertices, degree, seed):
    rng, ends = random.Random(seed), list(range(vertices)) * degree
    while True:
        rng.shuffle(ends)
        edges = {(min(edge), max(edge)) for edge in zip(ends[::2], ends[1::2], strict=True)}
        if len(edges) == len(ends) // 2 and all(a != b for a, b in edges):
            return sorted(edges)


def regular(vertices, degree, seed):
    edges = regular_edges(vertices, degree, seed)
    return from_edges(edges, [2] * len(edges))


def peps_norm(side, physical, bond):
    bonds = [((layer, a), (layer, b)) for layer in "kb" for a, b in lattice_edges((side, side))]
    spins = [(("k", site), ("b", site)) for site in product(range(side), repeat=2)]
    return from_edges(bonds + spins, [bond] * len(bonds) + [physical] * len(spins))


def circuit(rows, columns, depth):
    """One amplitude of a circuit whose layers of two-qubit gates cycle through four patterns."""
    last = {qubit: ("in", qubit) for qubit in product(range(rows), range(columns))}
    edges = []
    for layer in range(depth):
        axis, parity = layer % 2, layer // 2 % 2
        for a, b in lattice_edges((rows, columns)):
            if a[axis] != b[axis] and a[axis] % 2 == parity:
                edges += (last[a], (layer, a)), (last[b], (layer, a))
                last[a] = last[b] = layer, a
    edges += [(gate, ("out", qubit)) for qubit, gate in last.items()]
    return from_edges(edges, [2] * len(edges))


def independent_sets(edges):
    """A label for each vertex, shared by the vertex's tensor and by those of its edges."""
    labels = [[v + 1] for v in sorted({v for edge in edges for v in edge})]
    labels += [[a + 1, b + 1] for a, b in edges]
    return labels, [[2] * len(legs) for legs in labels]


def in_symbols(labels, shapes):
    """The inputs and the sizes, as cotengra and opt_einsum take them."""
    inputs = [tuple(chr(0x4E00 + label) for label in legs) for legs in labels]
    sizes = {}
    for symbols, shape in zip(inputs, shapes, strict=True):
        sizes.update(zip(symbols, shape, strict=True))
    return inputs, sizes
