"""An open label on several tensors is a batch. Its entries are networks, and share no cut."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tnad._approximate.contraction import Outcome, Report
from tnad._backends.operation import Arrays
from tnad._network.network import Labels, Network
from tnad.numpy import stack, transpose


class Batch:
    """A network with no such label is a batch of one, whose index is ().

    Attributes:
        entry: The network of each entry.
        shape: The sizes of the batch's labels.
        exponent_shape: The result's, with 1 for every other label; or () if there is no batch.
    """

    def __init__(self, whole: Network) -> None:
        holders = Counter(label for row in whole.inputs for label in set(row))
        self.whole, self.labels = whole, [x for x in whole.output if holders[x] > 1]
        self.shape = whole.shape(self.labels)
        sizes = [whole.sizes[x] if x in self.labels else 1 for x in whole.output]
        self.exponent_shape = tuple(sizes) if self.labels else ()

        def others(row: Labels) -> Labels:
            return tuple([x for x in row if x not in self.labels])

        inputs = tuple(map(others, whole.inputs))
        self.entry = replace(whole, inputs=inputs, output=others(whole.output))

    def arrays_at(self, index: tuple[int, ...], arrays: Arrays) -> Arrays:
        fixed = dict(zip(self.labels, index, strict=True))
        return [
            x[(*[fixed.get(label, slice(None)) for label in row], ...)] if fixed.keys() & row else x
            for x, row in zip(arrays, self.whole.inputs, strict=True)
        ]

    def joined(self, outcomes: Sequence[Outcome]) -> Outcome:
        """The report has every entry's exponent, and otherwise the largest of each figure."""
        results, reports = zip(*outcomes, strict=True)
        labels = [*self.labels, *self.entry.output]
        result = stack(results).reshape(self.whole.shape(labels))
        exponents, *figures = zip(*reports, strict=True)
        report = Report(np.reshape(exponents, self.exponent_shape), *map(max, figures))
        return transpose(result, [labels.index(x) for x in self.whole.output]), report
