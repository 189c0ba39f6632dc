"""What writing and reading agree on: the format's names, its limits, and tnad's own containers."""

from collections.abc import Callable, Sequence
from math import prod
from typing import TypeVar

from tnad._blocks import fusion
from tnad._blocks.layout import MOST_ENTRIES
from tnad._blocks.leg import Leg, leg_of
from tnad._blocks.structure import most_blocks

T = TypeVar("T")

FORMAT, VERSION, DESCRIPTION = "tnad", 1, "tnad.json"
CONTAINERS: dict[str, type] = {}  # the only classes that a file can name

# Checking a description takes work of this order, however few entries the file holds.
_MOST_COMBINATIONS = 1 << 20


def saved_as(name: str) -> Callable[[type[T]], type[T]]:
    """Lets files hold a named tuple or a dataclass. Its fields' names join the format."""
    return lambda kind: CONTAINERS.setdefault(name, kind)


def check_sectors(legs: Sequence[Leg]) -> None:
    """Raises if it would take long to count a tensor's entries, which fuses each half."""
    if most_blocks(legs) > _MOST_COMBINATIONS or any(leg.symmetry._su2 for leg in legs):
        half = (len(legs) + 1) // 2
        _check(max(_combinations(legs[:half]), _combinations(legs[half:])))


def fused_leg(parts: Sequence[Leg], like: Leg) -> Leg:
    """The leg that remembers these parts. They must fuse to the states of `like`."""
    whole, count = fusion.fused_leg((parts[0],)), 0
    is_right = prod([part.dim for part in parts]) == like.dim < MOST_ENTRIES
    for part in parts[1:] if is_right and like.dim else ():
        _check(count := count + _combinations([whole, part]))
        if len((whole := fusion.fused_leg((whole, part)))._flows) > len(like._flows):
            break
    if not is_right or whole.dual != like.dual or (like.dim and whole._key[1] != like._key[1]):
        raise ValueError("a fused leg does not have the states of its parts")
    return leg_of(like.symmetry, like._key[1], like.dual, tuple(parts))


def _combinations(legs: Sequence[Leg]) -> int:
    """A bound on the ways to choose a sector of each leg, and to couple their spins."""
    sizes = [max(map(leg.symmetry._multiplet_size, leg._flows), default=1) for leg in legs]
    return prod([len(leg._flows) for leg in legs]) * prod(sorted(sizes)[:-1])


def _check(combinations: int) -> None:
    if combinations > _MOST_COMBINATIONS:
        raise ValueError(
            f"some legs have {combinations:,} combinations of sectors, and the limit in a file is "
            f"{_MOST_COMBINATIONS:,}"
        )
