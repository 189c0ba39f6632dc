"""A function at nearby points: its values, derivatives and rates, as constant real arrays."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import tnad.numpy as tnp
from tnad._backends.operation import Array, Arrays, Function
from tnad._backends.selection import backend_named
from tnad._config import config, settings, transforming
from tnad._flags import Recorder, running
from tnad._transforms.containers import leaves, rebuild
from tnad._transforms.norms import epsilon
from tnad._transforms.packing import Packing, packed
from tnad._transforms.ties.rates import Rates, restart_noise
from tnad._transforms.ties.recording import Recording


class Derivative(NamedTuple):
    """What a transform computes. Packed, the derivative has a row for each real output."""

    value: Function
    both: Callable[[Arrays], tuple[Arrays, Arrays]]  # the outputs, and their derivative
    cotangents: Arrays | None = None  # if given, it is the derivative of the overlap with these


class Reruns:
    """`point` and `output` are vectors, and `first`, the flagged derivative, is a matrix."""

    def __init__(
        self, record: Recording, of: Derivative, xs: Arrays, outputs: Arrays, found: Arrays
    ):
        self.record, self.of, self.xs, backend = record, of, xs, record.backend
        self.device, self.eps = settings.device, max(epsilon(backend, x) for x in [*xs, *outputs])
        arrays = [*xs, *outputs, *found, *[record.worst] * (type(record.worst) is not int)]
        self.is_traced = any(backend.known_value(x, whole_batch=True) is None for x in arrays)
        self.is_on_host = all(backend.known_value(x) is not None for x in arrays)
        # Small steps cost least on numpy.
        self.backend, self.home = backend, backend_named("numpy") if self.is_on_host else backend
        self.samples: list[Arrays] = []  # the latest derivatives, as the backend gave them
        self.failure: Exception | None = None  # as the function may raise outside its domain
        with self.at_home():
            self.outputs, self.arguments = self._brought(outputs), Packing(self._brought(xs))
            self.dtype = packed(self._brought([*xs, *outputs])).dtype
            self.point, self.output = self._vector(xs), self._value(outputs)[0]
            self.layout, self.first = Packing(self._brought(found)), self._matrix(found)
            self.flag = self.home.asarray(record.worst, like=self.output)

    @contextmanager
    def at_home(self) -> Iterator[None]:
        device = None if self.is_on_host else self.device
        with config(device=device), transforming(self.home.name), np.errstate(all="ignore"):
            yield

    def value(self, shift: Array) -> Arrays:
        """Also how far the outputs' norms have moved, as a share of how far they have."""
        fine = self.record.is_second_order  # then a tie may open with the square of the shift
        return self._value(self._rerun(self.of.value, shift, is_fine=fine, lowers_cutoffs=fine)[0])

    def derivative(self, shift: Array) -> Arrays:
        """The value, the derivative and the flag about it, with the finest resolution."""
        results, flag = self._rerun(self.of.both, shift, is_fine=True, lowers_cutoffs=True)
        outputs, found = results or ([], [])
        self.samples.append(found if self.is_on_host else [])
        is_sound = self.layout.fits(self._brought(found))
        matrix = self._matrix(found) if is_sound else self.first * np.nan
        return [self._value(outputs)[0], matrix, self.flag * 0 + flag]

    def rates(self, shift: Array | None, wanted: tuple[str, ...]) -> Rates:
        """At the point itself, or nearby with the finest resolution. The others are zero."""

        def measured(xs: Arrays) -> list[Arrays]:
            outputs, _, pull_back = self.backend.vjp(lambda xs: (self.of.value(xs), []), xs)
            found = []
            for running.rate in wanted:
                with self.backend.rerunning():
                    found.append(pull_back([tnp.zeros_like(y) for y in outputs]))
            return found

        restart_noise()
        is_fine = shift is not None
        how = {"measures_rates": True, "is_fine": is_fine, "lowers_cutoffs": is_fine}
        found = [abs(self._vector(x)) for x in self._rerun(measured, shift, **how)[0]]
        named = dict(zip(wanted, found or [self.point * np.nan] * len(wanted), strict=True))
        return Rates(*(named.get(name, tnp.zeros_like(self.point)) for name in Rates._fields))

    def _rerun(self, f: Callable, shift: Array | None, **how: bool) -> tuple[Any, Any]:
        """What `f` returns, or an empty list if it fails at a shifted point; and its flag."""
        backend, recorder = self.backend, Recorder(is_probe=True)
        shifts = self.arguments.unpack(self.point * 0 if shift is None else shift)
        is_followed = self.is_on_host and f is self.of.both  # by any outer transform
        xs = self.xs if is_followed else map(backend.stop_gradient, self.xs)
        how |= {"retraces": True} if self.is_traced or self.record.is_compiled else {}
        with config(device=self.device), transforming(backend.name), backend.rerunning(**how):
            as_array = backend.asarray
            moved = [as_array(x + as_array(d, like=x)) for x, d in zip(xs, shifts, strict=True)]
            try:
                return self.record.run(f, moved, recorder), recorder.worst
            except Exception as error:
                if self.is_traced or shift is None or backend.is_out_of_memory(error):
                    raise
                self.failure = error
                return [], recorder.worst

    def _value(self, outputs: Arrays) -> Arrays:
        found = self._brought(outputs)
        if not Packing(self.outputs).fits(found):
            found = [y * np.nan for y in self.outputs]
        moved, resized, norm = 0, 0, tnp.linalg.norm
        for new, old in zip(map(tnp.ravel, found), map(tnp.ravel, self.outputs), strict=True):
            moved += norm(new - old)
            resized += abs(norm(new) - norm(old)) if len(old) > 1 else norm(new - old)
        vector = packed(found)
        if self.of.cotangents is not None:
            vector = tnp.sum(vector * packed(self._brought(self.of.cotangents)), keepdims=True)
        return [tnp.astype(x, self.dtype) for x in (vector, resized / moved)]

    def _matrix(self, derivative: Arrays) -> Array:
        return self._vector(derivative).reshape(len(self.output), -1)

    def _vector(self, arrays: Arrays) -> Array:
        return tnp.astype(packed(self._brought(arrays)), self.dtype)

    def _brought(self, arrays: Arrays) -> Arrays:
        bring = self.backend.known_value if self.is_on_host else self.backend.stop_gradient
        return [bring(x) for x in arrays]

    def constant(self, values: Any) -> Array:
        return self.home.asarray(np.asarray(values), self.dtype, like=self.output)

    def repeat(self, proceed: Callable[..., Any], body: Callable[..., Any], state: Any) -> Any:
        """`state = body(count, state)` while `proceed(count, state)`."""
        if self.is_traced:
            loop = self.backend.tracing.while_loop
            return loop(lambda x: proceed(*x), lambda x: (x[0] + 1, body(*x)), (0, state))[1]
        for count in itertools.count():
            if not self.home.known_value(
                go := self.home.asarray(proceed(count, state)), True
            ).any():
                return state
            old, state = state, body(count, state)
            if not self.is_on_host:  # under vmap, an entry that has finished keeps its state
                state = rebuild(state, [*map(partial(tnp.where, go), leaves(state), leaves(old))])

    def when(self, is_wanted: Array, f: Callable[[], Any], otherwise: Any) -> Any:
        return self.repeat(lambda count, _: is_wanted & (count == 0), lambda *_: f(), otherwise)

    def sampled(
        self, f: Callable, shifts: Array, like: Arrays, count: int, is_enough: Any = None
    ) -> Arrays:
        """A stack of each result of `f` at so many shifts, or two if enough; padded with `like`."""
        places, self.samples = self.constant(np.arange(len(shifts))), []

        def add(k: Any, stacks: Arrays) -> Arrays:
            pairs = zip(f(shifts[k]), stacks, strict=True)
            return [tnp.where((places == k).reshape(-1, *[1] * y.ndim), y, x) for y, x in pairs]

        def proceed(k: Any, stacks: Arrays) -> Any:
            return (k < count) & ((k != 2) | ~is_enough(stacks[0]) if is_enough else True)

        return self.repeat(proceed, add, [tnp.stack([x] * len(shifts)) for x in like])
