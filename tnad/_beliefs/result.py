"""`Beliefs`: the values and marginals that converged messages give."""

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

import tnad.numpy as tnp
from tnad._api.ncon import ncon
from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays, ArrayType, pulled_through, pushed_through
from tnad._beliefs.clusters import counted_clusters
from tnad._beliefs.corrections import log_corrections
from tnad._beliefs.dense import Dense
from tnad._beliefs.logarithms import log_of_stripped, unless_tiny
from tnad._beliefs.marginals import holding, marginal
from tnad._beliefs.symmetric import SymmetricNorm, SymmetricTree
from tnad._config import restored, transforming
from tnad._errors import NetworkError
from tnad._program.types import real_dtype
from tnad._solvers.fixed_point import FixedPointInfo
from tnad._transforms.arguments import constant, split_arrays
from tnad._transforms.containers import Tree, leaves
from tnad._transforms.control import known_value
from tnad.linalg._input import public_linalg


@contextmanager
def inside(xp: Backend) -> Iterator[None]:
    """The user's options do not apply to the steps, and what is not finite is reported later."""
    with restored({"options": {}}), transforming(xp.name), np.errstate(all="ignore"):
        yield


class Beliefs:
    """What `beliefs` has found.

    Attributes:
        info: The `steps` that it took, the last `residual`, and whether it has `converged`.
    """

    def __init__(
        self,
        xp: Backend,
        names: Sequence[Hashable],
        tensors: Arrays,
        engine: Dense | SymmetricNorm | SymmetricTree,
        state: Tree,
        info: FixedPointInfo,
    ) -> None:
        self._xp, self._names, self._tensors, self.info = xp, names, tensors, info
        self._engine, self._state, self._graph = engine, state, engine.graph
        self._regions, self._is_sound = engine.regions(state), False

    @cached_property
    def messages(self) -> dict[tuple[int, Hashable], Array]:
        """`messages[i, label]` is what tensor i receives along that label.

        It is a vector, or for a norm, a positive matrix whose axes meet the bra and the ket.
        """
        ends = enumerate(zip(self._graph.tensor_of, self._graph.label_of, strict=True))
        return {(i, self._names[x]): self._engine.received(self._state, e) for e, (i, x) in ends}

    @public_linalg
    def value(self, loops: int = 0, strip_exponent: bool = False) -> Any:
        """The estimate of the contraction, or of ⟨ψ|ψ⟩.

        Args:
            loops: The most bonds in a cluster that corrects it.
            strip_exponent: Return `(mantissa, exponent)`, worth `mantissa * 10**exponent`.

        Raises:
            OverflowError: If it is too large for its type, without `strip_exponent`.
            FloatingPointError: If it is too small, or the messages show that it may be zero.
        """
        if isinstance(loops, bool) or not hasattr(loops, "__index__"):
            raise TypeError(f"loops must be an integer, not {loops!r}")
        if (loops := operator.index(loops)) < 0:
            raise ValueError(f"loops must be at least 0, not {loops}")
        xp, graph, is_norm = self._xp, self._graph, self._regions.is_norm
        real = real_dtype(dtype := xp.dtype_name(leaves(self._tensors[0])[0]))
        with inside(xp):
            log = math.nan if isinstance(self._engine, SymmetricTree) else self._log_value(loops)
            if xp.known_value(tnp.isnan(log)) and not is_norm and not graph.core()[0]:
                rows = [[1 + label for label in row] for row in graph.rows]
                mantissa, exponent = ncon(self._tensors, rows, hyper=True, strip_exponent=True)
            else:
                exponent = xp.stop_gradient(tnp.floor(tnp.real(log) / math.log(10)))
                mantissa = tnp.exp(log - exponent * math.log(10))
                mantissa = xp.fresh(xp.astype(mantissa, real if is_norm else dtype))
                exponent = xp.fresh(xp.astype(exponent, real))
            mantissa = xp.raise_if(mantissa, ~tnp.isfinite(exponent) * 1, _refuse_zero)
            if strip_exponent:
                return mantissa, exponent
            is_outside = abs(exponent) >= -math.log10(np.finfo(real).tiny)
            mantissa = xp.raise_if(mantissa, is_outside * (1 + (exponent > 0)), _refuse_range)
            return mantissa * 10.0**exponent

    @public_linalg
    def marginal(self, *labels: Any) -> Array:
        """The probabilities of a label's values, or the joint ones of several labels.

        Those must all lie on one tensor, or on two that share a label.

        For a norm the labels must be open, and the result is their density matrix, with an axis
        for each label of the ket, and then one for each of the bra. It sums, or traces, to 1.
        """
        if len(labels) == 1 and isinstance(labels[0], list | tuple):
            labels = tuple(labels[0])
        numbers = self._checked(labels)
        if not (members := holding(self._graph, numbers)):
            raise NetworkError(
                f"the labels {list(labels)} are not on one tensor, or on two neighbours, which "
                "share a label"
            )
        with inside(self._xp):
            found, total = marginal(self._regions, members, numbers, self._heard)
            total = unless_tiny(total)
            is_lost = tnp.isnan(total) | self._is_lost()
            return found / self._xp.raise_if(total, is_lost * 1, _refuse_zero)

    def _is_lost(self) -> Array:
        """Whether messages fail to overlap anywhere, which may spoil all the others."""
        if self._is_sound:
            return False
        is_lost = tnp.isnan(self._engine.log_value(*constant((self._state, self._engine.tensors))))
        self._is_sound = known_value(self._xp, is_lost) is False
        return is_lost

    def _heard(self, *how: Any) -> Array:
        return cast(Dense, self._engine).heard(self._state, *how)

    def _log_value(self, loops: int) -> Array:
        """NaN if the messages cannot give it."""
        engine, state, graph = cast(Dense | SymmetricNorm, self._engine), self._state, self._graph
        counts = counted_clusters(graph, loops) if loops else {}
        if len(counts) == 1 and 2 * len(*counts) == sum(map(len, graph.core()[0].values())):
            # The messages would cancel, and their rounding swamp the slopes by tiny entries.
            whole = range(len(graph.rows)), range(len(graph.label_of))
            found = self._regions.contracted(*whole, strip_exponent=True)
            return log_of_stripped(*found) + engine.log_scale
        arrays, template = split_arrays((state, engine.tensors))
        count, dtype = len(split_arrays(state)[0]), self._xp.dtype_name(engine.log_scale)
        stationary = _Stationary(self._xp, lambda xs: engine.log_value(*template(xs)), count, dtype)
        log = self._xp.apply(stationary, arrays)[0] + engine.log_scale
        if not counts:
            return log
        if isinstance(engine, SymmetricNorm):
            return log + engine.log_corrections(state, counts)
        return log + log_corrections(engine, state, counts)

    @cached_property
    def _numbers(self) -> dict[Hashable, int]:
        return {name: number for number, name in enumerate(self._names)}

    def _checked(self, labels: tuple[Any, ...]) -> list[int]:
        if not labels or len(set(labels)) < len(labels):
            raise ValueError(f"marginal needs one label or more, each once, not {list(labels)}")
        for label in labels:
            if self._numbers.get(label) not in self._graph.holders:
                raise NetworkError(f"label {label!r} is on no tensor, or is traced out of one")
            if self._regions.is_norm and self._numbers[label] not in self._graph.open:
                raise NetworkError(
                    f"label {label!r} is summed, and a ket's marginals are of open labels"
                )
        return [self._numbers[label] for label in labels]


def _refuse_zero(_: int) -> None:
    raise FloatingPointError(
        "the messages of beliefs have no overlap in some place, so the network's value is zero, "
        "or its weights span too wide a range for their type. If it is small enough, use "
        'tnad.ncon, which takes the logarithms of weights of any range with semiring="log"'
    )


def _refuse_range(code: int) -> None:
    raise (OverflowError if code > 1 else FloatingPointError)(
        f"the value of beliefs is too {'large' if code > 1 else 'small'} for its type; pass "
        "strip_exponent=True to get a mantissa and an exponent"
    )


@dataclass(frozen=True, eq=False)
class _Stationary:
    """A scalar with no slope by its first arguments, the messages, so it needs no adjoint solve.

    Its slope by the others still depends on the messages, which makes higher derivatives right.
    """

    backend: Backend
    f: Callable[[Arrays], Array]
    count: int
    dtype: str

    def evaluate(self, xs: Arrays) -> Arrays:
        with inside(self.backend):
            return [self.backend.asarray(self.f(xs))]

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        return [((), self.dtype)]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        moving = [None] * self.count + tangents[self.count :]
        return pushed_through(self.backend, self.evaluate, xs, moving)

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        wanted = [False] * self.count + wanted[self.count :]
        return pulled_through(self.backend, self.evaluate, xs, cotangents, wanted)
