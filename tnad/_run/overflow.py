"""Integer results are exact, or raise.

Wrapping arithmetic is exact modulo 2**bits, so a result is right unless its true value does not
fit. Two bounds clear most calls. The rest are compared with the true value modulo other numbers,
until the product of the moduli leaves no room for a difference.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import gcd, isfinite
from typing import Any

import numpy as np

from tnad._backends.host import overflow_error
from tnad._backends.operation import Array, Arrays, ArrayType
from tnad._run.recounts import MODULI_BELOW, Bounds, HostContraction, Magnitudes, Residues
from tnad._run.signature import Signature
from tnad._schedule.options import Options
from tnad._schedule.schedule import Schedule

# Computes the results again, from numpy arrays, in one of the arithmetics of `recounts`.
Recount = Callable[[Bounds | Residues, Sequence[np.ndarray]], list[Any]]

_ROUNDING = 1.001  # far more than a sum of magnitudes can lose


def exact_runner(
    run: Callable, schedule: Schedule, signature: Signature, options: Options
) -> Callable:
    """`run`, which wraps around on overflow, made to raise instead."""
    contraction = HostContraction(schedule, options)
    if len(signature.dtypes) == contraction.terms == 1:  # entries are only moved
        return run

    def recount(arithmetic: Bounds | Residues, arrays: Sequence[np.ndarray]) -> list[Any]:
        return arithmetic.contract(contraction, arrays)

    def run_exactly(*tensors: Array) -> Any:
        if schedule.network.environments:
            return checked(signature, recount, tensors, run(*tensors))
        return checked(signature, recount, tensors, [run(*tensors)])[0]

    return run_exactly


def checked(
    signature: Signature, recount: Recount, operands: Sequence[Array], results: Arrays
) -> Arrays:
    """The results, once they are known to be exact: now, or when compiled code runs."""
    shapes = tuple([tuple(x.shape) for x in results])
    check, xs = _Check(signature, recount, shapes), [*operands, *results]
    if signature.is_compiling:
        return signature.apply(check, xs)
    backend = signature.backend
    batches = [backend.known_value(x, whole_batch=True) for x in operands]
    if all([x is not None for x in batches]) and check.fits(max(recount(Bounds(), batches))):
        return results
    values = [backend.known_value(x) for x in xs]
    if any([x is None for x in values]):
        return backend.apply(check, xs)
    check.verified(values)
    return results


@dataclass(frozen=True)  # torch.compile looks operations up by value
class _Check:
    """Passes the results on if they are exact. As an operation, no compiler can drop it."""

    signature: Signature
    recount: Recount
    shapes: tuple[tuple[int, ...], ...]

    def fits(self, bound: int) -> bool:
        return bound <= np.iinfo(self.signature.dtype).max

    def verified(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        operands, results = arrays[: -len(self.shapes)], arrays[-len(self.shapes) :]
        bound = max(self.recount(Bounds(), operands))
        if not self.fits(bound):
            with np.errstate(over="ignore", invalid="ignore"):
                largest = np.max([x.max(initial=0) for x in self.recount(Magnitudes(), operands)])
            if isfinite(tighter := float(largest) * _ROUNDING):
                bound = min(bound, int(tighter))
        if not self.fits(bound) and not self._are_equal(operands, results, bound):
            raise overflow_error(self.signature.dtype)
        return results

    def _are_equal(self, operands: Arrays, results: Arrays, bound: int) -> bool:
        """Whether the results equal their true values, which are within the bound."""
        span = agreed = 1 << np.iinfo(self.signature.dtype).bits
        for modulus in range(MODULI_BELOW - 1, 1, -2):
            if gcd(modulus, agreed) == 1:
                residues = Residues(modulus)
                pairs = zip(self.recount(residues, operands), results, strict=True)
                if not all(np.array_equal(true, residues.reduced(x)) for true, x in pairs):
                    return False
                if (agreed := agreed * modulus) > bound + span:
                    return True
        return False

    def evaluate(self, xs: Arrays) -> Arrays:
        backend = self.signature.backend
        if not all(map(backend.is_known, xs)):
            return list(backend.tracing.call_on_host(self.verified, xs, self.output_types([])))
        values = [backend.known_value(x) for x in xs]
        if all([x is not None for x in values]):  # some devices hold shapes alone
            self.verified(values)
        return [backend.fresh(x) for x in xs[-len(self.shapes) :]]

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        return [(shape, self.signature.dtype) for shape in self.shapes]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        return [None] * len(outputs)

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        return [None] * len(xs)
