"""Makes any network a simple one, in which a label is open on one tensor or joins two."""

from collections import Counter

import numpy as np

from tnad._api.ncon import ncon
from tnad._backends.operation import Arrays
from tnad._backends.selection import backend_owning
from tnad._network.network import Labels, Network
from tnad.numpy import conj

_LARGEST_COPY = 4096  # entries; a label that would need more gets a chain of smaller copy tensors


def simple_network(network: Network) -> Network:
    """The same tensors, and then a copy tensor for each label that more than two share.

    The copies of a label have numbers of their own, and `names` says which label each stands for.
    """
    ends = Counter([x for row in (*network.inputs, network.output) for x in set(row)])
    names, copies = list(range(len(network.sizes))), dict[int, list[int]]()

    def twin(label: int) -> int:
        names.append(label)
        return len(names) - 1

    def own_ends(row: Labels) -> Labels:
        kept = [label for label in dict.fromkeys(row) if ends[label] > 1]
        for axis, label in enumerate(kept):
            if ends[label] > 2:
                kept[axis] = twin(label)
                copies.setdefault(label, []).append(kept[axis])
        return tuple(kept)

    *inputs, output = map(own_ends, (*network.inputs, network.output))
    for label, legs in copies.items():
        while len(legs) > 3 and network.sizes[label] ** len(legs) > _LARGEST_COPY:
            inputs.append((legs.pop(), legs.pop(), link := twin(label)))
            legs.append(link)
        inputs.append(tuple(legs))
    sizes, flags = network.shape(names), (False,) * len(inputs)
    return Network(tuple(inputs), output, sizes, flags, names=tuple(names))


def simple_tensors(network: Network, simple: Network, arrays: Arrays) -> Arrays:
    """Each conjugated if it is to be, with its own traces taken; and then the copy tensors."""
    found = []
    for x, labels, kept, is_conj in zip(
        arrays, network.inputs, simple.inputs, network.conj, strict=False
    ):
        if len(kept) < len(labels):
            x = ncon([x], [labels], forder=[simple.names[label] for label in kept], hyper=True)
        found.append(conj(x) if is_conj else x)
    if not (copies := simple.shapes[len(arrays) :]):
        return found
    xp = backend_owning(arrays[0])
    dtype = xp.dtype_name(arrays[0])
    made = {shape: xp.constant(_copy_tensor(shape, dtype), arrays[0]) for shape in set(copies)}
    return found + [made[shape] for shape in copies]


def _copy_tensor(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """It is 1 where all its indices agree."""
    tensor = np.zeros(shape, dtype)
    np.fill_diagonal(tensor, 1)
    return tensor
