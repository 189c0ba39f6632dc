"""Running the function of a transform, and collecting the doubts about its derivative."""

from collections.abc import Callable
from typing import Any, TypeVar

from tnad._backends.backend import Backend
from tnad._backends.operation import Arrays
from tnad._config import settings
from tnad._doubts import Listener, listening
from tnad._run.calls import is_compiling
from tnad._transforms.arguments import is_inexact
from tnad.numpy.random import Draws

Result = TypeVar("Result")


class Audit(Listener):
    """One call of a transform: the doubts of its function, and what that has drawn at random."""

    def __init__(self, backend: Backend) -> None:
        super().__init__()
        self.backend, self.draws = backend, Draws()

    def run(self, f: Callable[[Arrays], Result], xs: Arrays, listener: Any = None) -> Result:
        if is_compiling():  # decompositions are left out of the graph, and raise by themselves
            return f(xs)
        with listening(listener or self), self.draws.replayed() if listener else self.draws:
            return self.backend.listen(listener or self, f, xs)

    @property
    def has_doubts(self) -> bool:
        has_heard = type(self.heard) is not int or self.heard > 0
        return has_heard and settings.check_ties and not settings.rerun.is_tapped

    def passed_on(self, results: Arrays, doubt: Any = None) -> Arrays:
        """The results, which report the doubt again if anything differentiates them further."""
        doubt = self.heard if doubt is None else doubt
        watch = self.backend.on_derivative
        return [watch(y, 1, doubt) if is_inexact(self.backend, y) else y for y in results]
