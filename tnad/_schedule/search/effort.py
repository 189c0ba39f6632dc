"""How long a search goes on: for a time, or for a count of rotations that follows the cost."""

from time import perf_counter

from tnad._schedule.formatting import scientific
from tnad._schedule.progress import progress_bar

# A rotation takes about as long as this many multiplications of a typical contraction.
_MULTIPLICATIONS_PER_ROTATION = 2000
_MOST_ROTATIONS = 10_000_000  # a few seconds


class Effort:
    """A search's budget. Without `seconds` it never reads the clock, and so is repeatable."""

    def __init__(
        self, tensors: int, seconds: float | None, progress: bool, title: str, glance: bool = False
    ) -> None:
        self.rotations = 0
        self._seconds = seconds
        self._began = perf_counter()
        # Small networks have few orders, so their search ends early however costly they are.
        self._most = self._allowed = min(
            _MOST_ROTATIONS, 400 * tensors * (1 if glance else tensors)
        )
        self._bar = progress_bar(progress, title, total=100, percent_only=True)

    def __enter__(self) -> "Effort":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def used(self) -> float:
        """The share of the budget that is spent."""
        if self._seconds is None:
            return (self.rotations + 1) / (self._allowed + 1)
        return (perf_counter() - self._began) / self._seconds if self._seconds else 1.0

    def out_of_time(self, share: float = 1) -> bool:
        """Whether this share of the seconds is spent, if there are any."""
        return self._seconds is not None and self.used() >= share

    def record(self, rotations: int, cost: int) -> None:
        """Count some work, after which the cheapest order known has this cost."""
        self.rotations += rotations
        self._allowed = min(self._most, cost // _MULTIPLICATIONS_PER_ROTATION)
        if self._bar is not None:
            self._bar.set_postfix_str(f"cost {scientific(cost)}", refresh=False)
            self._bar.update(max(0, min(100, int(100 * self.used())) - self._bar.n))
