"""The symmetric networks, as each library holds and contracts them."""

import json
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tnad
from tnad.symmetric import Leg, Symmetry, Tensor, random


class BlockNetwork(NamedTuple):
    name: str
    size: str
    labels: list[list[int]]
    tensors: list[Tensor]


def load() -> list[BlockNetwork]:
    networks = []
    for entry in json.loads((Path(__file__).parent / "networks/symmetric.json").read_bytes()):
        symmetry = Symmetry(entry["moduli"])
        sectors = {name: {tuple(q): n for q, n in leg} for name, leg in entry["legs"].items()}
        tensors = []
        for seed, tensor in enumerate(entry["tensors"]):
            ends = zip(tensor["legs"], tensor["signs"], strict=True)
            legs = [Leg(symmetry, sectors[name], dual=sign < 0) for name, sign in ends]
            tensors.append(random(legs, seed=seed))
        labels = [tensor["labels"] for tensor in entry["tensors"]]
        networks.append(BlockNetwork(entry["name"], entry["class"], labels, tensors))
    return networks


def in_tenpy(tensor: Tensor) -> Any:
    from tenpy.linalg import np_conserved as npc

    info = npc.ChargeInfo([n or 1 for n in tensor.legs[0].symmetry.moduli])
    legs = [
        npc.LegCharge.from_qind(
            info, np.cumsum([0, *leg.sectors.values()]), list(leg.sectors), -1 if leg.dual else 1
        )
        for leg in tensor.legs
    ]
    array = npc.zeros(legs)
    places = [{q: i for i, q in enumerate(leg.sectors)} for leg in tensor.legs]
    for key, block in tensor.blocks.items():
        indices = np.array([place[q] for place, q in zip(places, key, strict=True)])
        array.get_block(indices, insert=True)[...] = block
    array.isort_qdata()
    return array


def in_symmray(tensor: Tensor, convert: Callable = np.asarray) -> Any:
    import symmray

    moduli = tensor.legs[0].symmetry.moduli
    plain = (lambda q: q[0]) if len(moduli) == 1 else tuple
    return symmray.AbelianArray(
        [
            symmray.BlockIndex({plain(q): n for q, n in leg.sectors.items()}, dual=leg.dual)
            for leg in tensor.legs
        ],
        plain(tensor.charge),
        {tuple(map(plain, key)): convert(x) for key, x in tensor.blocks.items()},
        symmetry="".join(f"Z{n}" if n else "U1" for n in moduli),
    )


def pairwise(tensordot: Callable, labels: list, path: list, swaps: tuple) -> Callable:
    """A function of the tensors, with every axis worked out beforehand."""
    rows, steps = [list(row) for row in labels], []
    for pair, swap in zip(path, swaps, strict=True):
        i, j = sorted(pair, reverse=swap)
        a, b = rows[i], rows[j]
        shared = [x for x in a if x in b]
        steps.append((i, j, ([a.index(x) for x in shared], [b.index(x) for x in shared])))
        rows = [row for k, row in enumerate(rows) if k not in pair]
        rows.append([x for x in a + b if x not in shared])
    order = [rows[0].index(x) for x in sorted(rows[0], reverse=True)]

    def contract(tensors: list) -> Any:
        for i, j, axes in steps:
            joined = tensordot(tensors[i], tensors[j], axes)
            tensors = [x for k, x in enumerate(tensors) if k != i and k != j] + [joined]
        return tensors[0] if order == sorted(order) else tensors[0].transpose(order)

    return contract


def at_its_best(network: BlockNetwork, tensordot: Callable, run: Callable, race: Callable) -> Any:
    """`run(contract)`, in the quickest of two orders and, step by step, of both operand orders."""
    dense = tnad.plan(network.labels, [x.shape for x in network.tensors])
    paths = {tuple(x.path) for x in (dense, tnad.plan(network.labels, network.tensors))}

    def quickest(choices: list[tuple]) -> tuple:
        calls = {x: partial(run, pairwise(tensordot, network.labels, *x)) for x in choices}
        times = race(calls)
        return min(times, key=times.__getitem__)

    steps = len(dense.path)
    path, swaps = quickest(list(product(paths, [(False,) * steps, (True,) * steps])))
    for i in range(steps):
        flipped = (*swaps[:i], not swaps[i], *swaps[i + 1 :])
        path, swaps = quickest([(path, swaps), (path, flipped)])
    return partial(run, pairwise(tensordot, network.labels, path, swaps))
