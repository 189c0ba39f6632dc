"""States and Hamiltonians, and the contractions that all the algorithms share.

An environment has the legs [ket, operator, bra]. The norm of fermions needs a twist on each dual
leg of the ket, which a whole chain has only at its right end.
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

import tnad
import tnad.numpy as tnp
from tnad.linalg import split
from tnad.mps._checks import required
from tnad.symmetric import Leg, Tensor, add_leg, identity, twist

Array = Any  # a backend's array, or a symmetric Tensor
Space = Any  # a Leg, or the size of a dense axis

ZERO = 1e-14  # singular values under this share of the largest are rounding


class State(NamedTuple):
    """A matrix product state: exp(`log_norm`) times the chain of its tensors.

    Each tensor has the legs [left, site, right], of which the last is dual, and no charge. The
    first bond has one state, and the last holds the total charge.
    """

    tensors: list[Array]
    log_norm: Any = 0.0

    @property
    def bonds(self) -> list[int]:
        """The number of states on each bond between two sites."""
        return [x.shape[0] for x in self.tensors[1:]]

    def __repr__(self) -> str:
        return f"<State of {len(self.tensors)} sites, with bonds {self.bonds}>"


class Hamiltonian(NamedTuple):
    """A matrix product operator, whose terms span at most `reach` bonds.

    Each tensor has the legs [left, out, in, right], of which the last two are dual. The first and
    last bonds have one state.
    """

    tensors: list[Array]
    reach: int

    @property
    def bonds(self) -> list[int]:
        """The number of states on each bond between two sites."""
        return [x.shape[0] for x in self.tensors[1:]]

    def __repr__(self) -> str:
        return f"<Hamiltonian of {len(self.tensors)} sites, with bonds {self.bonds}>"


def legs_of(tensor: Array) -> tuple[Space, ...]:
    return tensor.legs if isinstance(tensor, Tensor) else tuple(tensor.shape)


def site_legs(state: State, *others: State | Hamiltonian) -> list[Space]:
    """Those of the state, checked against those of the others."""
    if not isinstance(state, State):
        raise TypeError(f"expected an mps.State, not a {type(state).__name__}")
    legs = [legs_of(x)[1] for x in state.tensors]
    for other in others:
        if len(other.tensors) != len(legs):
            raise ValueError(f"the state has {len(legs)} sites, unlike {other}")
        for i, (leg, x) in enumerate(zip(legs, other.tensors, strict=True)):
            if leg != legs_of(x)[1]:
                raise ValueError(f"site {i} is {leg} in the state, but {legs_of(x)[1]} in {other}")
    return legs


def total_charge(state: State) -> object:
    return getattr(legs_of(state.tensors[-1])[2], "charges", None)


def one(leg: Space) -> Array:
    """The identity, with the legs [plain, dual]."""
    if isinstance(leg, Leg):
        return identity(leg.conj() if leg.dual else leg)
    return tnp.eye(leg)


def times(x: Array, number: Array) -> Array:
    """The product, on the number's backend and device if `x` is numpy's."""
    return x * number if isinstance(x, Tensor) else tnp.multiply(x, number)


def one_beside(x: Array) -> Array:
    return tnp.ones_like(x.data if isinstance(x, Tensor) else x, shape=())


def like(x: Array, other: Array) -> Array:
    """`x` with the type, backend and device of the other."""
    unit = one_beside(other)
    return tnp.astype(times(x, unit), unit.dtype)


def epsilon(*tensors: Array) -> float:
    return min(float(np.finfo(str(x.dtype).rpartition(".")[2]).eps) for x in tensors)


def ends(tensors: Sequence[Array]) -> tuple[Array, Array]:
    """The environments beyond the first site and the last."""
    first, last = one(legs_of(tensors[0])[0]), one(legs_of(tensors[-1])[2])
    left, right = add_leg(tnp.transpose(first), 1, dual=True), twist(add_leg(last, 1), 2)
    return like(left, tensors[0]), like(right, tensors[0])


def grown(left: Array, ket: Array, operator: Array = None, bra: Array = None) -> Array:
    """The environment with one more site. With no operator, its middle leg passes by."""
    bra = ket if bra is None else bra
    if operator is None:
        tensors, labels = [left, ket, bra], [[1, -2, 2], [1, 3, -1], [2, 3, -3]]
    else:
        tensors = [left, ket, operator, bra]
        labels = [[1, 2, 4], [1, 3, -1], [2, 5, 3, -2], [4, 5, -3]]
    return tnad.ncon(tensors, labels, conj=[False] * (len(tensors) - 1) + [True])


def closed(left: Array, right: Array) -> Array:
    return tnad.ncon([left, right], [[1, 2, 3], [1, 2, 3]])


def sandwich(bras: list[Array], kets: list[Array], operators: Sequence[Array] = ()) -> Array:
    left, right = ends(kets)
    for ket, operator, bra in zip_longest(kets, operators, bras):
        left = grown(left, ket, operator, bra)
    return closed(left, right)


def mirrored(tensors: Sequence[Array]) -> list[Array]:
    """The same chain of states or operators, read from right to left."""
    return [tnp.transpose(x, [x.ndim - 1, *range(1, x.ndim - 1), 0]) for x in tensors[::-1]]


def joined(first: Array, second: Array) -> Array:
    return tnp.tensordot(first, second, 1)


@tnad.uncompiled
def left_canonical(tensors: Sequence[Array], **limits: Any) -> list[Array]:
    """The same chain, in which all tensors but the last are isometries."""
    found = list(tensors)
    for i in range(len(found) - 1):
        found[i], rest = split(found[i], [0, 1], absorb="right", **limits)
        found[i + 1] = joined(rest, found[i + 1])
    return found


def normalised(tensors: Sequence[Array]) -> list[Array]:
    """Of a chain whose last tensor holds the norm."""
    return [*tensors[:-1], tensors[-1] / checked_norm(tnp.linalg.norm(tensors[-1]))]


def checked_norm(norm: Array) -> Array:
    return required(norm, (norm > 0) & (norm < np.inf), "the state is zero, or is not finite")
