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
    if most_blocks(legs) > _MOST_COMBINATIONS:
        half = (len(legs) + 1) // 2
        check_combinations(legs[:half])
        check_combinations(legs[half:])


def check_combinations(legs: Sequence[Leg]) -> None:
    if (count := prod([len(leg._flows) for leg in legs])) > _MOST_COMBINATIONS:
        raise ValueError(
            f"{len(legs)} of its legs have {count:,} combinations of sectors, and the limit in a "
            f"file is {_MOST_COMBINATIONS:,}"
        )


def fused_leg(parts: Sequence[Leg], like: Leg) -> Leg:
    """The leg that remembers these parts. They must fuse to the states of `like`."""
    whole = fusion.fused_leg((parts[0],))
    if is_right := prod([part.dim for part in parts]) == like.dim < MOST_ENTRIES:
        for part in parts[1:] if like.dim else ():
            check_combinations([whole, part])
            if len((whole := fusion.fused_leg((whole, part)))._flows) > len(like._flows):
                break
        is_right = whole.dual == like.dual and (not like.dim or whole._key[1] == like._key[1])
    if not is_right:
        raise ValueError("a fused leg does not have the states of its parts")
    return leg_of(like.symmetry, like._key[1], like.dual, tuple(parts))
