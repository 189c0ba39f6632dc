"""An accelerator's small matrices, which LAPACK decomposes before a GPU has got going."""

import math
from collections.abc import Callable
from itertools import accumulate

from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning
from tnad.linalg._algorithms.spectrum import Spectrum
from tnad.linalg._matrices import is_remote

MOST_ENTRIES = 1 << 16


def is_small(a: Array) -> bool:
    return math.prod(a.shape) <= MOST_ENTRIES


def suits(a: Array) -> bool:
    return is_remote(a) and is_small(a)


def spectra(matrices: Arrays, find: Callable[[Arrays], list[Spectrum]]) -> list[Spectrum]:
    """What `find` makes of them in numpy, or nothing if they are traced.

    They all go in one transfer, and come back in two.
    """
    xp, like = backend_owning(matrices[0]), matrices[0]
    if (known := xp.known_value(_joined(matrices))) is None:
        return []
    found = find(_parted(known, matrices))

    def back(parts: Arrays) -> Arrays:
        return _parted(xp.asarray(_joined(parts), like=like), parts)

    vectors = iter(back([part for x in found for part in (x.u, x.vh)]))
    values = iter(back([y for x in found for y in (x.values, x.following) if y is not None]))
    return [
        Spectrum(
            next(vectors),
            next(values),
            next(vectors),
            None if x.following is None else next(values),
        )
        for x in found
    ]


def _joined(arrays: Arrays) -> Array:
    return backend_owning(arrays[0]).concatenate([x.reshape(-1) for x in arrays], 0)


def _parted(flat: Array, arrays: Arrays) -> Arrays:
    ends = accumulate(math.prod(x.shape) for x in arrays)
    pairs = zip(arrays, ends, strict=True)
    return [flat[end - math.prod(x.shape) : end].reshape(x.shape) for x, end in pairs]
