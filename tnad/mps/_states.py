"""Making states, and applying operators to them."""

from collections.abc import Iterable
from math import prod
from numbers import Integral
from typing import Any

import numpy as np

import tnad
import tnad.numpy as tnp
from tnad.linalg import split
from tnad.mps._chain import (
    ZERO,
    Array,
    Space,
    State,
    joined,
    left_canonical,
    legs_of,
    normalised,
    one,
    site_legs,
)
from tnad.mps._checks import required
from tnad.mps._operators import checked_positions, factors, naming, passing
from tnad.mps._sites import Site, legs_of_sites
from tnad.symmetric import Leg, Tensor, add_leg, from_dense, fuse, move_charge, random, zeros

_SECTORS = 5  # on a bond of a random state. With more, DMRG is slow to even its charge out
_ZEROS: dict[str, Any] = {"cutoff": ZERO, "only_zeros": True}


@tnad.uncompiled
def product_state(sites: Iterable[Site], indices: Iterable[Any]) -> State:
    """The normalised product of basis states, or of vectors.

    Args:
        sites: One for each position on the chain.
        indices: From left to right, the number of a site's basis state, or a vector on the next
            one or more sites, such as the singlet `[0, 1, -1, 0]`.
    """
    legs, tensors = legs_of_sites(sites), list[Array]()
    for entry in indices:
        if len(tensors) == len(legs):
            raise ValueError(f"there are states for more than the {len(legs)} sites")
        with naming(f"the state of site {len(tensors)}"):
            rest = _on_run(entry, legs[len(tensors) :])
        while rest.ndim > 3:
            first, rest = split(rest, [0, 1], absorb="left", **_ZEROS)
            tensors.append(first)
        tensors.append(rest)
    if len(tensors) < len(legs):
        raise ValueError(f"there are states for only {len(tensors)} of the {len(legs)} sites")
    return State(_with_charge_last(tensors))


@tnad.uncompiled
def random_state(sites: Iterable[Site], charge: Any = None, seed: Any = None) -> State:
    """A normalised state with small bonds, from which `dmrg` may start.

    Args:
        sites: One for each position on the chain.
        charge: The total, as the symmetry counts it: 2Sᶻ, 2S, N, (N, 2Sᶻ) or (N, 2S). Sites that
            have particles need it. For spins the default is zero.
        seed: For `tnad.numpy.random.default_rng`.
    """
    legs, rng = legs_of_sites(sites), tnp.random.default_rng(seed)
    if isinstance(legs[0], Leg):
        bonds = _bonds(legs, _total(legs[0], charge))
        shapes = zip(bonds, legs, bonds[1:], strict=False)
        tensors = [random([a, leg, b.conj()], seed=rng) for a, leg, b in shapes]
    elif charge is None:
        sizes = [1, *[4] * (len(legs) - 1), 1]
        tensors = [rng.normal(size=shape) for shape in zip(sizes, legs, sizes[1:], strict=False)]
    else:
        raise ValueError("these sites conserve nothing, so a state of them has no charge")
    for i in range(len(legs)):  # site by site, as the norm of a long chain would overflow
        tensors[i : i + 2] = normalised(left_canonical(tensors[i : i + 2]))
    return State(tensors)


@tnad.uncompiled
def apply(state: State, matrix: Any, positions: Iterable[int]) -> State:
    """The matrix, on these sites, times the state. That may change its norm and its charge."""
    legs = site_legs(state)
    positions = checked_positions(positions, len(legs))
    with naming(f"the operator on sites {positions}"):
        found = factors(matrix, legs, positions, may_charge=True)
    own, tensors = dict(zip(sorted(positions), found, strict=True)), list(state.tensors)
    carried = add_leg(one(legs_of(tensors[max(own)])[2]), 0)
    for i in range(max(own), min(own) - 1, -1):
        operator = own[i] if i in own else passing(one(legs_of(carried)[0]), legs[i])
        both = tnad.ncon([tensors[i], operator, carried], [[-2, 1, 2], [-1, -3, 1, 3], [3, 2, -4]])
        if isinstance(both, Tensor) and not len(both.data):
            return State([0 * x for x in state.tensors])
        carried, tensors[i] = split(both, [0, 1], absorb="left", **_ZEROS)
    tensors[i] = joined(tnp.squeeze(carried, 0), tensors[i])
    return State(left_canonical(_with_charge_last(tensors), **_ZEROS), state.log_norm)


def _on_run(entry: Any, legs: list[Space]) -> Array:
    """A unit tensor [left, sites…, right] on as many of these sites as the entry fills."""
    sizes = [leg.dim if isinstance(leg, Leg) else leg for leg in legs[:64]]
    if isinstance(entry, Integral) or getattr(entry, "shape", None) == ():
        if entry not in range(sizes[0]):
            raise ValueError(f"there is no state {entry}, as they are 0 to {sizes[0] - 1}")
        entry = np.eye(sizes[0])[int(entry)]
    vector = tnp.asarray(entry) * 1.0
    counts = [k for k in range(1, len(sizes) + 1) if prod(sizes[:k]) == tnp.size(vector)]
    if not counts:
        raise ValueError(f"a vector of {tnp.size(vector)} entries fits no run of sites from there")
    norm = tnp.linalg.norm(tnp.ravel(vector))
    norm = required(norm, (norm > 0) & (norm < np.inf), "the vector must be finite and not zero")
    tensor = tnp.reshape(vector / norm, sizes[: counts[0]])
    if isinstance(legs[0], Leg):
        tensor = from_dense(tensor, legs[: counts[0]])
    return add_leg(add_leg(tensor, 0), -1, dual=True)


def _with_charge_last(tensors: list[Array]) -> list[Array]:
    """The same chain, with every tensor's charge moved along the bonds to the last."""
    found, carried = [], list[int]()
    for x in tensors:
        if any(carried):
            x = move_charge(x, 0, [-q for q in carried])
        carried = list(getattr(x, "charge", ()))
        found.append(move_charge(x, 2, carried) if any(carried) else x)
    return found


def _total(site: Leg, charge: Any) -> Leg:
    if charge is None and site.symmetry.parity:
        raise ValueError("give the state's charge, which counts its particles")
    with naming("the charge"):
        return Leg(site.symmetry, [[0] * len(site.symmetry.moduli) if charge is None else charge])


def _bonds(legs: list[Leg], total: Leg) -> list[Leg]:
    """Sectors that lead from no charge to the total, and as evenly as they can."""

    def reached(bond: Leg, leg: Leg) -> Iterable[tuple[int, ...]]:
        with tnad.config(backend="numpy", device=None):
            return fuse(zeros([bond, leg]), [0, 1]).legs[0].sectors

    symmetry, (goal,) = total.symmetry, total.charges
    for most in (_SECTORS, None):
        bonds = [Leg(symmetry, [[0] * len(goal)])]
        for i, leg in enumerate(legs, 1):
            charges = np.array([*reached(bonds[-1], leg)])
            distances = ((charges - np.multiply(goal, i / len(legs))) ** 2).sum(1)
            bonds.append(Leg(symmetry, charges[np.argsort(distances, stable=True)[:most]]))
        if goal in bonds[-1].sectors:
            bonds[-1] = total
            for i in range(len(legs) - 1, 0, -1):
                both = {*reached(bonds[i + 1], legs[i].conj())} & {*bonds[i].sectors}
                bonds[i] = Leg(symmetry, sorted(both))
            return bonds
    raise ValueError(
        f"these {len(legs)} sites cannot reach the charge {goal}; the nearest that they can are "
        f"{', '.join(map(str, bonds[-1].charges[:3]))}"
    )
