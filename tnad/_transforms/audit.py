"""Running a transform so that any doubt about its derivative is settled before it returns."""

from collections.abc import Callable
from copy import copy
from operator import mul
from typing import Any, TypeVar

import numpy as np

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.operation import Arrays
from tnad._config import transforming
from tnad._doubts import Listener, Severity, refusal, running, with_severity
from tnad._run.calls import is_compiling
from tnad._transforms.claims import Claim
from tnad._transforms.probing import WEIGHTS, verdict
from tnad._transforms.reruns import Reruns
from tnad.numpy.random import Draws

Result = TypeVar("Result")


class Audit(Listener):
    """One call of a transform: what its function has voiced, and has drawn at random."""

    def __init__(self, backend: Backend) -> None:
        super().__init__()
        self.backend, self.draws = backend, Draws()

    def run(self, f: Callable[[Arrays], Result], xs: Arrays, listener: Any = None) -> Result:
        if is_compiling():  # decompositions are left out of the graph, and raise by themselves
            return f(xs)
        running.listeners.append(listener or self)
        try:
            with self.draws.replayed() if listener else self.draws:
                return self.backend.listen(listener or self, f, xs)
        finally:
            running.listeners.pop()

    def resumed(self) -> "Audit":
        """For a pullback, which may be called many times, and under other transforms."""
        return copy(self)

    @property
    def has_doubts(self) -> bool:
        return type(self.heard) is not int or self.heard > 0

    def settled(self, claim: Claim, xs: Arrays, outputs: Arrays, derivative: Arrays) -> Arrays:
        """The derivative, once reruns have confirmed it or found the true one."""
        reruns = Reruns(self.backend, self.run, self, claim, xs, outputs, derivative)
        with reruns.at_home(), np.errstate(all="ignore"):
            found = verdict(reruns)
            of_limit = with_severity(reruns.doubt, Severity.LIMIT)
            doubt = tnp.where(found.is_replaced, of_limit, reruns.doubt)

        def refuse(doubt: int) -> None:
            raise refusal(doubt) from reruns.failure

        with transforming(self.backend.name):
            if not reruns.is_on_host:
                vector = tnp.where(found.is_replaced, found.last, reruns.layout.pack(derivative))
                vector = self.backend.raise_if(vector, found.is_open * reruns.doubt, refuse)
                return self.passed_on(reruns.layout.unpack(vector), doubt)
            if found.is_open:
                refuse(int(doubt))
            if found.is_replaced:  # made again on the backend, where outer transforms can follow
                weights = WEIGHTS[found.pairs]
                columns = zip(*reruns.samples[-len(weights) :], strict=True)
                derivative = [self.backend.asarray(sum(map(mul, weights, x))) for x in columns]
            return self.passed_on(derivative, int(doubt))

    def passed_on(self, results: Arrays, doubt: Any = None) -> Arrays:
        """The results, which voice the doubt again if anything differentiates them further."""
        doubt = self.heard if doubt is None else doubt
        is_inexact, watch = self.backend.is_differentiable, self.backend.on_derivative
        return [watch(y, 1, doubt) if is_inexact(y) else y for y in results]
