"""A few tensors among the messages that they receive, as one call of `ncon`."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

import tnad.numpy as tnp
from tnad._api.ncon import ncon
from tnad._backends.operation import Array
from tnad._beliefs.graph import Graph
from tnad.symmetric import twist


class Regions(NamedTuple):
    graph: Graph
    is_norm: bool
    tensor: Callable[[int], Array]
    received: Callable[[int], Array]  # the message along an edge, to its tensor

    def contracted(
        self,
        members: Iterable[int],
        exact: Collection[int] = (),
        output: Sequence[int] = (),
        weights: Iterable[tuple[int, Array]] = (),
        strip_exponent: bool = False,
    ) -> Array:
        """A message closes each edge but the `exact` ones.

        `weights` are further messages, on labels. Of a norm, the result has the bra's `output`
        labels and then the ket's, so that a message is positive among fermions too.
        """
        graph, numbers = self.graph, dict[tuple[int, bool], int]()
        layers = (True, False) if self.is_norm else (False,)

        def number(label: int, is_bra: bool) -> int:
            is_traced = label in graph.open and label not in output
            return numbers.setdefault((label, is_bra and not is_traced), len(numbers) + 1)

        arrays, rows, messages = [], [], list(weights)
        for member in members:
            tensor, row = self.tensor(member), graph.rows[member]
            cut = {graph.label_of[e]: e for e in graph.neighbours[member] if e not in exact}
            own = [~cut[label] if label in cut else label for label in row]
            messages += [(~edge, self.received(edge)) for edge in cut.values()]
            if self.is_norm:
                traced = [i for i, x in enumerate(row) if x in graph.lone and x not in output]
                arrays.append(tnp.conj(tensor))
                tensor = twist(tensor, dual_axes(tensor, traced))
            arrays.append(tensor)
            rows += [[number(label, is_bra) for label in own] for is_bra in layers]
        for label, message in messages:
            arrays.append(message)
            rows.append([number(label, is_bra) for is_bra in layers])
        forder = [number(label, is_bra) for is_bra in layers for label in output]
        return ncon(arrays, rows, forder=forder, hyper=True, strip_exponent=strip_exponent)


def dual_axes(tensor: Array, axes: Iterable[int]) -> list[int]:
    return [axis for axis in axes if hasattr(tensor, "legs") and tensor.legs[axis].dual]
