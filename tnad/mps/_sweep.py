"""What DMRG and TDVP share: a chain with its environments, and the effective Hamiltonians."""

from collections.abc import Sequence

import tnad
import tnad.numpy as tnp
from tnad.mps._chain import (
    Array,
    Hamiltonian,
    State,
    ends,
    grown,
    legs_of,
    like,
    mirrored,
    site_legs,
)
from tnad.mps._checks import check_counts
from tnad.symmetric import Tensor, fuse, identity, twist, unfuse

SMALL = 64  # a bond of so many states costs little more than a smaller one


class Sweep:
    """A chain that is swept from left to right, and then turned round for the way back.

    `environments[i]` is that of the sites left of site i if the sweep has passed them, and
    otherwise that of the sites from i on. A split points its bond the way of the sweep, so the
    last one must run in the chain's own direction.
    """

    def __init__(
        self, tensors: list[Array], operators: Sequence[Array] = (), beyond: Sequence[Array] = ()
    ) -> None:
        self.tensors, self.operators, self._mirrored = list(tensors), operators, mirrored(operators)
        left, right = beyond or ends(tensors)
        self.environments = [left, *[None] * (len(tensors) - 1), right]

    def turn(self) -> None:
        self.tensors, self.environments = mirrored(self.tensors), self.environments[::-1]
        self.operators, self._mirrored = self._mirrored, self.operators

    def passed(self, i: int, bra: Array = None) -> None:
        """Takes site i, which is now an isometry, into the environment."""
        operator = self.operators[i] if self.operators else None
        self.environments[i + 1] = grown(self.environments[i], self.tensors[i], operator, bra)

    def around(self, i: int, count: int) -> tuple[Array, ...]:
        """What acts on so many sites from i."""
        left, right = (twisted(self.environments[k], [2]) for k in (i, i + count))
        return left, *self.operators[i : i + count], right

    def channels_on(self, i: int, x: Array) -> Array:
        """What the terms' parts up to site i make of `x`. Their channel is a new last leg."""
        labels = [[1, 2, -1], [1, 3, *range(-3, -x.ndim - 1, -1)], [2, -2, 3, -x.ndim - 1]]
        found = tnad.ncon([twisted(self.environments[i], [2]), x, self.operators[i]], labels)
        return found / tnp.linalg.norm(found)


def check_problem(hamiltonian: Hamiltonian, state: State, max_bond: int, *others: State) -> None:
    if not isinstance(hamiltonian, Hamiltonian):
        raise TypeError(f"expected an mps.Hamiltonian first, not a {type(hamiltonian).__name__}")
    if len(site_legs(state, hamiltonian, *others)) < 2:
        raise ValueError("a sweep needs at least two sites")
    check_counts(max_bond=max_bond)


def one_site_hamiltonian(site: Array, left: Array, operator: Array, right: Array) -> Array:
    labels = [[1, 2, -1], [1, 3, 4], [2, -2, 3, 5], [4, 5, -3]]
    return tnad.ncon([left, site, operator, right], labels)


def two_site_hamiltonian(pair: Array, left: Array, a: Array, b: Array, right: Array) -> Array:
    labels = [[1, 2, -1], [1, 3, 5, 6], [2, -2, 3, 4], [4, -3, 5, 7], [6, 7, -4]]
    return tnad.ncon([left, pair, a, b, right], labels)


def complete_basis(x: Array) -> Array:
    """For the first two legs."""
    if isinstance(x, Tensor):
        return like(unfuse(identity(fuse(x, [0, 1]).legs[0]), 0), x)
    return like(tnp.eye(x.shape[0] * x.shape[1]), x).reshape(*x.shape[:2], -1)


def coordinates(basis: Array, x: Array) -> Array:
    """Those of the first two legs of `x`, in an orthonormal basis for them."""
    return tnp.tensordot(tnp.conj(twisted(basis, [0, 1], [2])), x, [(0, 1), (0, 1)])


def twisted(x: Array, if_dual: Sequence[int], if_plain: Sequence[int] = ()) -> Array:
    """With a twist on each of these legs that points so, as the norm of fermions needs."""
    is_dual = [getattr(leg, "dual", None) for leg in legs_of(x)]
    axes = [i for i in if_dual if is_dual[i]] + [i for i in if_plain if is_dual[i] is False]
    return twist(x, axes) if axes else x
