"""`strip_exponent` for symmetric tensors: passes over their data, as in `stripping.py`."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tnad._backends import blocks
from tnad._backends.backend import Backend
from tnad._backends.exponents import ArrayExponents, Scale, UnrolledExponents
from tnad._backends.operation import Array, Arrays, ArrayType
from tnad._backends.selection import backend_named
from tnad._blocks.programs import BlockPrograms, with_adjoint
from tnad._blocks.recipe import Filled
from tnad._blocks.tables import Copy, Products
from tnad._config import config
from tnad._program.memory import last_reads
from tnad._program.program import Program
from tnad._program.table import Mode
from tnad._program.types import is_complex, real_dtype
from tnad._run import wide
from tnad._run.pass_rules import run_pass
from tnad._run.stripping import unless_it_underflows


class StrippedBlocks:
    """A contraction for `pass_rules.py`. Its exponent is one number, or one for each slot."""

    strips = True

    def __init__(self, backend: Backend, filled: Filled, dtype: str) -> None:
        self.backend, self.apply, self.dtype = backend, backend.apply, dtype
        self.environments, self.result_slot = filled.environments, len(filled.argument_sizes)
        forward = BlockPrograms(filled.argument_sizes, filled.steps, dtype)
        self.sizes = [*filled.argument_sizes, forward.sizes[-1]]
        self.program = lru_cache(8)(partial(_program, forward, backend))

    def __call__(self, *xs: Array) -> list[tuple[Array, Array]]:
        """The data and the exponent of each result. For environments, the last array is 1."""
        xp, wanted = self.backend, tuple(sorted(self.environments)) or (self.result_slot,)
        *found, exponent = run_pass(self, wanted, dict(enumerate(xs)))
        exponent, data = xp.stop_gradient(exponent), dict(zip(wanted, found, strict=True))
        for slot, copy in self.environments.items():  # each is the conjugate of a gradient
            x = xp.conj(data[slot]) if is_complex(self.dtype) else data[slot]
            data[slot] = blocks.BlockStep(xp, copy, self.dtype)(x)
        return [(data[i], self.exponent_of(i, exponent)) for i in self.environments or wanted]

    def exponent_of(self, slot: int, exponent: Array) -> Array:
        return exponent[slot] if exponent.ndim else exponent

    def types(self, wanted: tuple[int, ...], is_scaled: bool) -> list[ArrayType]:
        exponent = (self.result_slot,) * (len(wanted) > 1), real_dtype(self.dtype)
        return [((self.sizes[i],), self.dtype) for i in wanted] + [exponent] * (not is_scaled)

    def evaluate(self, wanted: tuple[int, ...], xs: Arrays, is_scaled: bool) -> Arrays:
        xp, types = self.backend, self.types(wanted, is_scaled)
        twin = xp.twin_on_host(xs)
        attempt = partial(self._attempt, twin or xp, self.dtype, wanted, is_scaled)
        again = partial(self._again, wanted, is_scaled)
        if twin is None:
            return unless_it_underflows(xp, attempt, again, xs, types)
        found = unless_it_underflows(twin, attempt, again, list(map(xp.known_value, xs)), types)
        return [xp.asarray(y, like=xs[0]) for y in found]

    def _attempt(
        self, xp: Backend, dtype: str, wanted: tuple[int, ...], is_scaled: bool, xs: Arrays
    ) -> tuple[Arrays, Array]:
        """The results, and a number that is NaN if they may have suffered from underflow."""
        program = self.program(wanted, dtype)
        exponents = xp.table(program, Mode.TRACED, xp.place_of(xs)).exponents
        if isinstance(exponents, ArrayExponents):
            exponents = UnrolledExponents(dtype, xp, exponents.extremes)
        zero = xp.asarray(np.zeros(1), dtype, xs[0])

        def stripped(x: Array, *factors: Scale) -> tuple[Array, Scale]:
            return exponents.stripped(x if len(x) else zero, *factors)

        def step(how: Copy | Products, *pairs: tuple[Array, Scale]) -> tuple[Array, Scale]:
            arrays, scales = zip(*pairs, strict=True)
            sizes = [how.size] if isinstance(how, Copy) else [x.size for x in how.arrays]
            if 0 in sizes:
                return stripped(xp.asarray(np.zeros(how.size), dtype, xs[0]))
            (y,) = blocks.BlockStep(xp, how, dtype).evaluate(list(arrays))
            only_moves = isinstance(how, Copy) and not how.moves.recouples
            return (y, scales[0]) if only_moves else stripped(y, *scales)

        with np.errstate(all="ignore"):  # underflow shows in the outcome
            found, powers = [], []
            results = self._run(xp, wanted, program, xs, lambda x: stripped(xp.fresh(x)), step)
            for slot, (y, scale) in zip(wanted, results, strict=True):
                given = self.exponent_of(slot, xs[-1]) if is_scaled else None
                y, power = exponents.aligned([y], [scale], given)
                found.append(y[: self.sizes[slot]])
                powers.append(power)
        exponent = self._joined(xp, wanted, powers, xs[0])
        return found + [exponent] * (not is_scaled), exponent.sum() + exponents.outcome()

    def _again(self, wanted: tuple[int, ...], is_scaled: bool, xs: Arrays) -> Arrays:
        """The rerun on numpy: in double precision, or failing that with an exponent per number."""
        numpy, double = backend_named("numpy"), np.result_type(self.dtype, float).name
        xs = [np.asarray(x, np.result_type(x, float)) for x in xs]
        with config(device=None):
            found, outcome = list[Array](), np.nan
            if double != self.dtype:
                found, outcome = self._attempt(numpy, double, wanted, is_scaled, xs)
            if not np.isfinite(outcome):
                found = self._in_wide_numbers(numpy, wanted, is_scaled, xs)
        pairs = zip(found, self.types(wanted, is_scaled), strict=True)
        return [np.asarray(y, dtype) for y, (_, dtype) in pairs]

    def _in_wide_numbers(
        self, xp: Backend, wanted: tuple[int, ...], is_scaled: bool, xs: Arrays
    ) -> Arrays:
        program = self.program(wanted, self.dtype)
        found = self._run(xp, wanted, program, xs, wide.wide, wide.block_step)
        if is_scaled:
            powers = [self.exponent_of(slot, xs[-1]) for slot in wanted]
        else:
            powers = [np.nan_to_num(wide.magnitude(y, None), neginf=0) for y in found]
        found = [wide.narrow(wide.times_ten_to(y, -e)) for y, e in zip(found, powers, strict=True)]
        return found + [self._joined(xp, wanted, powers, xs[0])] * (not is_scaled)

    def _run(
        self,
        xp: Backend,
        wanted: tuple[int, ...],
        program: Program,
        xs: Arrays,
        load: Callable[[Array], Any],
        step: Callable[..., Any],
    ) -> list[Any]:
        """The results of `step`, for arguments that have been through `load`."""
        conjugates = is_complex(self.dtype) and wanted != (self.result_slot,)
        slots = [slot for slot in program.arguments if (slot,) != wanted]
        values, dies = {}, last_reads(program)
        for slot, x in zip(slots, xs, strict=False):
            values[slot] = load(xp.conj(x) if conjugates and slot < self.result_slot else x)
        for position, x in enumerate(program.instructions):
            values[x.target.register] = step(x.how, *[values[r] for r in x.reads])
            for r in x.reads:
                if dies.get(r) == position:
                    del values[r]
        return [values[x.register] for x in program.results]

    def _joined(
        self, xp: Backend, wanted: tuple[int, ...], powers: Sequence[Any], like: Array
    ) -> Array:
        dtype = real_dtype(self.dtype)
        own = {slot: xp.asarray(x, dtype, like) for slot, x in zip(wanted, powers, strict=True)}
        if len(wanted) == 1:
            return own[wanted[0]]
        others = own[wanted[0]]  # they are never read
        return xp.concatenate([own.get(i, others)[None] for i in range(self.result_slot)], 0)


def _program(
    forward: BlockPrograms, backend: Backend, wanted: tuple[int, ...], dtype: str
) -> Program:
    count = len(forward.dtypes)
    sizes, steps, results = forward.sizes[:count], forward.steps, list[int]()
    if wanted != (count,):
        steps, cotangents = with_adjoint(steps, count, wanted)
        sizes, results = [*sizes, forward.sizes[-1]], [cotangents[i] for i in wanted]
    return BlockPrograms(sizes, steps, dtype, results).traceable(backend.device())
