"""A lower bound on a network with no negative entry, from the ordered states that it may have.

Every order can lose the same state of a magnet, as when a field on its rim opposes that within.
A state that is grown from one label, by the largest entry of each tensor, feels no such total.
"""

from collections import Counter, deque
from math import inf, log

import numpy as np

from tnad._network.network import Labels, Network

_MOST_STATES = 16
_HADAMARD = np.array([[1, 1], [1, -1]]) / 2**0.5


def has_signs(tensor: np.ndarray) -> bool:
    return bool((tensor != abs(tensor)).any())


def without_signs(network: Network, tensors: list[np.ndarray]) -> list[np.ndarray] | None:
    """As they are; or with spins on the bonds, if these are even and odd, as from cosh and sinh."""
    if not any(map(has_signs, tensors)):
        return [x.real for x in tensors]
    ends, found = Counter([label for row in network.inputs for label in row]), []
    for row, x in zip(network.inputs, tensors, strict=True):
        limits = np.finfo(x.dtype)
        for axis, label in enumerate(row):
            if ends[label] == x.shape[axis] == 2 and label not in network.output:
                x = np.moveaxis(np.tensordot(_HADAMARD, x, (1, axis)), 0, axis)
        if has_signs(x := x * (abs(x) > 10 * limits.eps * abs(x).max())):
            return None
        found.append(x.real.astype(limits.dtype))
    return found


def log_lower_bound(network: Network, tensors: list[np.ndarray], to_beat: float) -> float:
    """ln of a few terms of the sum over all labels: one for each value of the first label."""
    with np.errstate(divide="ignore"):
        if np.log([_MOST_STATES, *(x.max() for x in tensors)]).sum() < to_beat:
            return -inf
    order = _outwards(network)
    rows, tensors = [network.inputs[i] for i in order], [tensors[i] for i in order]
    seeds = [{x: i} for x in rows[0][:1] for i in range(min(network.sizes[x], _MOST_STATES))]
    return float(np.logaddexp.reduce([_log_term(rows, tensors, state) for state in seeds]))


def _outwards(network: Network) -> list[int]:
    """The tensors of each connected part, by their distance from one with the most legs."""
    holders: dict[int, list[int]] = {}
    for tensor, row in enumerate(network.inputs):
        for label in row:
            holders.setdefault(label, []).append(tensor)
    order: dict[int, None] = {}
    waiting = deque[int]()
    for start in sorted(range(len(network.inputs)), key=lambda i: -len(network.inputs[i])):
        waiting.append(start)
        while waiting:
            order[tensor := waiting.popleft()] = None
            waiting.extend(x for label in network.inputs[tensor] for x in holders.pop(label, ()))
    return list(order)


def _log_term(rows: list[Labels], tensors: list[np.ndarray], state: dict[int, int]) -> float:
    """Each tensor in turn sets those of its labels that have no value yet."""
    total = 0.0
    for row, tensor in zip(rows, tensors, strict=True):
        if free := [x for x in row if x not in state]:
            rest = tensor[tuple([state.get(x, slice(None)) for x in row])]
            state.update(
                zip(free, map(int, np.unravel_index(rest.argmax(), rest.shape)), strict=True)
            )
        if not (entry := tensor[tuple([state[x] for x in row])]):
            return -inf
        total += log(entry)
    return total
