"""When messages have settled. A small entry matters if it meets a large one, as in a cold magnet.

Arrays here are laid out as [edge, entry, label].
"""

from collections.abc import Callable
from dataclasses import dataclass

import tnad.numpy as tnp
from tnad._backends.operation import Array, Arrays, Scalar
from tnad._beliefs.logarithms import tiny
from tnad._solvers.fixed_point import Iteration
from tnad._solvers.stalls import largest
from tnad._transforms.arguments import Template
from tnad._transforms.containers import Tree
from tnad._transforms.control import known_value
from tnad._transforms.norms import epsilon


@dataclass(kw_only=True)
class Propagation(Iteration):
    """An entry's change is weighed by its `importance`.

    One that does not matter yet may be growing until it does. So none may grow by more than √tol
    of itself, until the messages have crossed the network, by when those of a tree are exact.
    """

    importance: Callable[[Tree, float], Arrays]
    growth: Callable[[Tree, Tree], Arrays]
    crossing: int  # the steps that it takes with no damping

    def weights(self, template: Template, x: Arrays) -> Arrays:
        rounding = 32 * epsilon(self.backend, x[0])
        return self.importance(template(x), rounding / max(self.tol or 0, rounding))

    def change(self, template: Template, old: Arrays, new: Arrays, steps: Scalar) -> Scalar:
        plain = known_value(self.backend, super().change(template, old, new, steps))
        if plain is not None and plain > (self.tol or 0):
            return plain
        parts = zip(old, new, self.weights(template, new), strict=True)
        is_early = steps <= self.crossing / (1 - self.damping)
        growth = [tnp.maximum(x, 0) ** 2 for x in self.growth(template(old), template(new))]
        return largest([(b - a) * w for a, b, w in parts] + [x * is_early for x in growth])


def importance(message: Array, opposite: Array, least: float) -> Array:
    """What a change of each entry does to its bond's marginal, if that is more than the change.

    An overlap that cancels counts as at `least` this share of its terms, which are rounded.
    """
    terms = message * opposite
    overlap = abs(terms.sum(1, keepdims=True)) + least * abs(terms).sum(1, keepdims=True)
    return tnp.maximum(abs(opposite) / (overlap + tiny(terms)), 1)


def growth(old: Array, new: Array, is_norm: bool) -> Array:
    """The most that an entry has grown, as a share of itself. A norm's diagonal bounds the rest."""
    stride = round(old.shape[1] ** 0.5) + 1 if is_norm else 1
    return (1 - (abs(old[:, ::stride]) + tiny(old)) / (abs(new[:, ::stride]) + tiny(old))).max()
