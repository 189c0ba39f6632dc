"""Places arrays in one block of memory, so that those whose lives do not overlap share it."""

from collections import defaultdict
from heapq import heappop, heappush
from typing import NamedTuple

_FITTED = 200  # fitting arrays into gaps takes quadratic time, so only the largest are


class Life(NamedTuple):
    born: int
    dies: int
    room: int


def pack(lives: dict[int, Life]) -> tuple[dict[int, int], int]:
    """The offset of each array, and the size of the block."""
    by_size = sorted(lives, key=lambda key: -lives[key].room)
    offsets: dict[int, int] = {}
    for key in by_size[:_FITTED]:
        life, offset = lives[key], 0
        rivals = [x for x in offsets if lives[x].born <= life.dies and life.born <= lives[x].dies]
        for rival in sorted(rivals, key=offsets.__getitem__):
            if offsets[rival] >= offset + life.room:
                break
            offset = max(offset, offsets[rival] + lives[rival].room)
        offsets[key] = offset
    end = max((offset + lives[key].room for key, offset in offsets.items()), default=0)
    # The others take over the place of a dead array of just their size.
    places: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for key in sorted(by_size[_FITTED:], key=lambda key: lives[key].born):
        life = lives[key]
        same_size = places[life.room]
        if same_size and same_size[0][0] < life.born:
            offsets[key] = heappop(same_size)[1]
        else:
            offsets[key], end = end, end + life.room
        heappush(same_size, (life.dies, offsets[key]))
    return offsets, end
