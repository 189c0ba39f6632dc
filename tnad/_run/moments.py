"""The moments of `semirings.py`, from passes over slices. The last slot holds minus the result."""

from dataclasses import replace
from functools import cached_property, reduce
from math import inf, log, prod

import numpy as np

from tnad._backends.operation import Array, Arrays
from tnad._backends.semirings import best_values, position
from tnad._network.network import BACKTRACKING, Network
from tnad._network.reduction import core_of
from tnad._network.tree import node_labels
from tnad._planner.staging import slot_labels
from tnad._run.limited import SlicedRunner
from tnad._run.pass_rules import Slots
from tnad._run.signature import Signature
from tnad._schedule.options import Options
from tnad._schedule.schedule import Schedule

_COARSEST = 0.01  # the most rounding in a logarithm from which a probability is taken
_MARGIN = 8  # times that rounding, by which a logarithm may be off
# The logarithm of the tensor that adds two counts of 0 or 1, and forbids 2.
_ADDER = np.where(np.add.outer(range(2), range(2))[..., None] == range(2), 0, -inf)


class _FromPasses:
    def __init__(self, schedule: Schedule, signature: Signature, options: Options) -> None:
        self.schedule, self.signature, self.options = schedule, signature, options
        self.network, self.xp, self.dtype = schedule.network, signature.backend, signature.dtype
        self.last = len(self.network.inputs)

    @cached_property
    def runner(self) -> SlicedRunner:
        return SlicedRunner(self.schedule, self.signature, self.options)

    def run_pass(self, wanted: tuple[int, ...], xs: Arrays) -> Arrays:
        given = [x for slot, x in enumerate(xs) if (slot,) != wanted]
        return self.runner.contraction(given).evaluate(wanted, given, False)


class BestConfigurations(_FromPasses):
    def __init__(self, schedule: Schedule, signature: Signature, options: Options) -> None:
        network = replace(schedule.network, semiring=BACKTRACKING)
        super().__init__(schedule._replace(network=network), signature, options)

    def __call__(self, wanted: tuple[int, ...], xs: Arrays, directions: list[Slots]) -> Arrays:
        xp, sizes, labels = self.xp, self.network.sizes, slot_labels(self.network)
        if max(sizes, default=0) * np.finfo(self.dtype).eps > 2:
            raise TypeError(f"{self.dtype} cannot number a label of size {max(sizes)}; use float64")
        rows = self.run_pass((self.last,), xs)[0].reshape(1 + len(sizes), -1)
        rows = xp.astype(xp.where(rows[:1] > -inf, rows, 0)[1:], "int64")
        entry = xp.constant(np.arange(rows.shape[1]), rows)
        known = {label: rows[label] for x in core_of(self.network).inputs for label in x}
        picked = []
        for x, own in zip(xs[:-1], labels, strict=False):
            lone = best_values(xp, [x.reshape(-1)], [own], sizes, known, entry)
            picked.append(position(own, sizes, known | lone) + 0 * entry)
        picked.append(entry)

        worths = [sum([u.reshape(-1)[picked[i]] for i, u in x.items()]) for x in directions]
        result = xs[-1].reshape(-1)
        weights = xp.where(result == -inf, 0, prod(worths) + 0 * result)  # NaN stays
        zeros = [xp.zeros_like(xs[slot].reshape(-1)) for slot in wanted]
        pairs = zip(wanted, zeros, strict=True)
        return [xp.add_at(x, picked[slot], weights).reshape(xs[slot].shape) for slot, x in pairs]


class Marginals(_FromPasses):
    def __call__(self, wanted: tuple[int, ...], xs: Arrays, directions: list[Slots]) -> Arrays:
        xp, network = self.xp, self.network
        is_gradient = [*map(list, directions)] == [[self.last]] and self.last not in wanted
        if not (is_gradient and all({*network.output} <= {*network.inputs[i]} for i in wanted)):
            is_coarse = xp.isfinite(xs[-1]) & (abs(xs[-1]) * np.finfo(self.dtype).eps > _COARSEST)
            for (cotangent,) in [x.values() for x in directions if [*x] == [self.last]]:
                is_coarse = is_coarse & (cotangent != 0)
            xs = [*xs[:-1], xp.raise_if(xs[-1], xp.astype(is_coarse.any(), "int32"), self._refuse)]
        if not is_gradient:
            return self._moments(wanted, xs, directions)
        cotangent = xp.where(xs[-1] == -inf, 0, directions[0][self.last])
        if not cotangent.shape:
            return self._normalised(wanted, xs, cotangent)
        terms = []
        for sign in self._signs([cotangent]):
            weighted = [*xs[:-1], self._weighted(xs[-1], sign * cotangent)]
            part = xp.where(sign * cotangent < 0, 0, cotangent)
            terms.append(self._normalised(wanted, weighted, part))
        return [reduce(xp.add, x) for x in zip(*terms, strict=True)]

    def _refuse(self, code: int) -> None:
        raise FloatingPointError(
            f"the scores are so large that {self.dtype} rounds away the probabilities in this "
            'derivative; use float64 or semiring="max-plus", and -inf for what is forbidden'
        )

    def _logarithms(self, wanted: tuple[int, ...], xs: Arrays) -> Arrays:
        return [xs[slot] + x for slot, x in zip(wanted, self.run_pass(wanted, xs), strict=True)]

    def _normalised(self, wanted: tuple[int, ...], xs: Arrays, cotangent: Array) -> Arrays:
        """Gradients add up to the cotangent, which undoes the rounding if one entry has it all."""
        xp, output, eps = self.xp, self.network.output, float(np.finfo(self.dtype).eps)
        size = xp.where(xp.isfinite(xs[-1]), abs(xs[-1]), 0)
        found, is_unsure = [], False
        for slot, x in zip(wanted, self._logarithms(wanted, xs), strict=True):
            labels, total, largest = self.network.inputs[slot], cotangent, size
            if output:
                absent = tuple([axis for axis, label in enumerate(output) if label not in labels])
                grids = dict(zip(labels, np.indices(x.shape, sparse=True), strict=True))
                index = tuple([xp.constant(grids[y], x) if y in labels else 0 for y in output])
                total = xp.sum(cotangent, axis=absent, keepdims=True)[index]
                largest = xp.max(size, axis=absent, keepdims=True)[index]
            summed = tuple([axis for axis, label in enumerate(labels) if label not in output])
            top = xp.max(x, axis=summed, keepdims=True)
            x = x - xp.where(top == -inf, 0, top)
            rounding = eps * xp.maximum(largest, abs(xs[slot]))
            may_count = x + _MARGIN * rounding > log(eps)
            are_several = xp.sum(may_count, axis=summed, keepdims=True) > 1
            is_unsure = (
                is_unsure
                | (may_count & (rounding > _COARSEST) & (are_several & (total != 0))).any()
            )
            weights = xp.exp(x)
            norm = xp.where(top == -inf, 1, xp.sum(weights, axis=summed, keepdims=True))
            found.append(weights * (total / norm))
        code = xp.astype(is_unsure, "int32")
        one = xp.raise_if(xp.astype(1 - code, self.dtype), code, self._refuse)
        return [x * one for x in found]

    def _moments(self, wanted: tuple[int, ...], xs: Arrays, directions: list[Slots]) -> Arrays:
        """Each direction's positive and negative parts join the weights, in passes of their own."""
        xp, last = self.xp, self.last
        if last in wanted and len(wanted) > 1:  # the wanted slots are in order
            return [y for x in (wanted[:-1], wanted[-1:]) for y in self._moments(x, xs, directions)]
        if not directions:
            return list(map(xp.exp, self._logarithms(wanted, xs)))
        (*others, direction), terms = directions, []
        of_tensors = {slot: u for slot, u in direction.items() if slot != last}
        for part in filter(
            None, (of_tensors, {last: direction[last]} if last in direction else {})
        ):
            (slot, u), *more = part.items()
            if not more and not xs[slot].shape:
                u = xp.where(xs[slot] == -inf, 0, u)
                terms.append([u * y for y in self._moments(wanted, xs, others)])
                continue
            for sign in self._signs([*part.values()]):
                weighted = {i: self._weighted(xs[i], sign * u) for i, u in part.items()}
                if more:
                    found = self._with_one_of(weighted, wanted, xs, others)
                else:
                    found = self._moments(
                        wanted, [*xs[:slot], weighted[slot], *xs[slot + 1 :]], others
                    )
                terms.append([sign * y for y in found])
        return [reduce(xp.add, x) for x in zip(*terms, strict=True)]

    def _signs(self, direction: Arrays) -> list[int]:
        is_host = self.xp.device(self.xp.place_of(direction)).is_host
        values = [self.xp.known_value(u) if is_host else None for u in direction]
        return [s for s in (1, -1) if any(u is None or not np.all(s * u <= 0) for u in values)] or [
            1
        ]

    def _weighted(self, x: Array, u: Array) -> Array:
        return self.xp.where((x == -inf) | (u <= 0), -inf, x + self.xp.log(u))

    def _with_one_of(
        self, weighted: Slots, wanted: tuple[int, ...], xs: Arrays, directions: list[Slots]
    ) -> Arrays:
        """The sum over the ways to replace just one tensor by its weighted form, in one pass."""
        xp, counting = self.xp, self._counting
        pairs = [(x, weighted.get(i, xp.zeros_like(x) - inf)) for i, x in enumerate(xs[:-1])]
        tensors = [xp.concatenate([x[None], y[None]]) for x, y in pairs]
        adder = xp.asarray(_ADDER, self.dtype, xs[0])
        tensors += [adder] * (self.last - 2) + [adder[..., 1], xs[-1]]
        moved = {self.last: counting.last}
        directions = [{moved.get(i, i): u for i, u in x.items()} for x in directions]
        found = counting._moments(tuple([moved.get(i, i) for i in wanted]), tensors, directions)
        return found if self.last in wanted else [y[0] + y[1] for y in found]

    @cached_property
    def _counting(self) -> "Marginals":
        network = _with_counts(self.network)
        signature = self.signature._replace(dtypes=(self.dtype,) * len(network.inputs))
        return Marginals(self.schedule._replace(network=network), signature, self.options)


def _with_counts(network: Network) -> Network:
    """Each node gets a label for a count of 0 or 1, and each step a tensor that adds the counts."""
    tree, tensors, first = network.tree or (), len(network.inputs), len(network.sizes)
    entries = list(map(network.size, node_labels(network, tree)))
    inputs = [(first + i, *labels) for i, labels in enumerate(network.inputs)]
    places, steps = list(range(tensors)), list[tuple[int, int]]()
    for node, pair in enumerate(tree, tensors):
        a, b = sorted(pair, key=entries.__getitem__)
        inputs.append((first + a, first + b, first + node))
        steps += [(places[a], node), (len(entries) + len(steps), places[b])]
        places.append(len(entries) + len(steps) - 1)
    inputs[-1] = inputs[-1][:2]  # the whole count is 1
    sizes, conj = network.sizes + (2,) * (len(entries) - 1), (False,) * len(inputs)
    return replace(
        network, inputs=tuple(inputs), sizes=sizes, conj=conj, tree=tuple(steps), names=()
    )
