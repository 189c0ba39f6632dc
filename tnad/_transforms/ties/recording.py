"""Running the function of a transform, and collecting the flags about its derivative."""

from collections.abc import Callable
from typing import Any, TypeVar

from tnad._backends.backend import Backend
from tnad._backends.operation import Arrays
from tnad._config import settings
from tnad._flags import Recorder, recording
from tnad._run.calls import is_compiling
from tnad._transforms.arguments import is_inexact
from tnad.numpy.random import Draws

Result = TypeVar("Result")


class Recording(Recorder):
    """One call of a transform: the flags of its function, and what that has drawn at random."""

    def __init__(self, backend: Backend) -> None:
        super().__init__()
        self.backend, self.draws = backend, Draws()

    def run(self, f: Callable[[Arrays], Result], xs: Arrays, recorder: Any = None) -> Result:
        if is_compiling():  # decompositions are left out of the graph, and raise by themselves
            return f(xs)
        with recording(recorder or self), self.draws.replayed() if recorder else self.draws:
            return self.backend.record(recorder or self, f, xs)

    @property
    def has_flags(self) -> bool:
        has_flag = type(self.worst) is not int or self.worst > 0
        return has_flag and settings.check_ties and not settings.rerun.measures_rates

    def passed_on(self, results: Arrays, flag: Any = None) -> Arrays:
        """The results, which report the flag again if anything differentiates them further."""
        flag = self.worst if flag is None else flag
        watch = self.backend.on_derivative
        return [watch(y, 1, flag) if is_inexact(self.backend, y) else y for y in results]
