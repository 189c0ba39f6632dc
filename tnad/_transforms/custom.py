"""numpy or scipy code as a differentiable operation."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import tnad.numpy as tnp
from tnad._backends.backend import Backend
from tnad._backends.host import host_array
from tnad._backends.operation import Array, Arrays, ArrayType, Function
from tnad._backends.selection import backend_for
from tnad._config import config
from tnad._errors import DerivativeError
from tnad._flags import postpone
from tnad._transforms.arguments import is_inexact
from tnad._transforms.order_limit import limit_order
from tnad.numpy._dispatch import promoted, shape_tuple

Rule = Callable[..., Any]


def custom_op(
    forward: Rule,
    vjp: Rule | None = None,
    jvp: Rule | None = None,
    shape: Rule | None = None,
    *,
    dtype: Any = None,
) -> Callable[..., Array]:
    """Wrap numpy or scipy code so that it runs on every backend and under every transform.

    All the functions see numpy arrays. A derivative that they cannot give, such as a second
    one, raises `NotImplementedError`.

    Args:
        forward: `forward(*arrays)` returns one array.
        vjp: `vjp(cotangent, output, *arrays)` applies Jᴴ, and returns a tuple with one cotangent
            for each argument. It may leave broadcast axes unsummed, and give None for an
            argument that has no derivative. Reverse mode, and so `grad`, needs it.
        jvp: `jvp(tangents, output, *arrays)` returns the output's tangent, given one for each
            argument. Forward mode needs it. If it raises `DerivativeError`, `tnad.jvp` does so
            only if a result depends on the output.
        shape: `shape(*shapes)` returns the output's shape. jax needs it inside `jit`.
        dtype: The output's type. By default it has the arguments' precision. Inside jax's
            `jit`, it must be given if the output is complex and they are not, or the reverse.
    """
    rules = _Rules(getattr(forward, "__name__", "custom_op"), forward, vjp, jvp, shape, dtype)
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        raise ValueError(f"dtype must be a real or complex floating type, not {np.dtype(dtype)}")

    @functools.wraps(forward, updated=())
    def run(*args: Any) -> Array:
        if not args:
            raise TypeError(f"{rules.name} needs at least one array")
        backend = backend_for(args)
        # Python floats take the arrays' precision.
        common = promoted(args, inexact=True)[1][0]
        precision = np.finfo(backend.dtype_name(common)).dtype
        arrays = [
            backend.asarray(x, np.result_type(precision, kind(0)), like=common)
            if (kind := backend.number_type(x)) in (float, complex)
            else backend.asarray(x, like=common)
            for x in args
        ]
        operation = _Forward(rules, backend, backend.dtype_name(common))
        return backend.apply(operation, arrays)[0]

    return run


@dataclass(frozen=True, eq=False)
class _Rules:
    name: str
    forward: Rule
    vjp: Rule | None
    jvp: Rule | None
    shape: Rule | None
    dtype: Any


@dataclass(frozen=True, eq=False)
class _Forward:
    rules: _Rules
    backend: Backend
    common_type: str

    def evaluate(self, xs: Arrays) -> Arrays:
        inputs = _types(self.backend, xs)

        def forward(arrays: Arrays) -> Arrays:
            result = self.rules.forward(*arrays)
            if result is None or isinstance(result, tuple):
                raise TypeError(f"{self.rules.name} must return one array, not {result!r}")
            output = host_array(result)
            if self.rules.shape is not None and output.shape != self._shape(inputs):
                raise ValueError(
                    f"{self.rules.name} returned shape {output.shape}, "
                    f"but its shape rule gives {self._shape(inputs)}"
                )
            dtype = np.dtype(self.rules.dtype or np.finfo(self.common_type).dtype)
            return [output.astype(np.result_type(dtype, 1j) if output.dtype.kind == "c" else dtype)]

        return _on_host(
            self.backend, self.rules.name, forward, xs, lambda: self.output_types(inputs)
        )

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        return [(self._shape(inputs), np.dtype(self.rules.dtype or self.common_type).name)]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        moving = [i for i, t in enumerate(tangents) if t is not None]
        return self._linear(moving, outputs, xs, False, [tangents[i] for i in moving])

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        moving = [i for i, is_wanted in enumerate(wanted) if is_wanted]
        found = iter(self._linear(moving, outputs, xs, True, cotangents))
        return [next(found) if is_wanted else None for is_wanted in wanted]

    def _linear(
        self, moving: list[int], outputs: Arrays, xs: Arrays, adjoint: bool, derivatives: Arrays
    ) -> Arrays:
        message = f"{self.rules.name} is a custom op, and its rules give first derivatives only"
        point = [
            limit_order(self.backend, x, 0, message) if is_inexact(self.backend, x) else x
            for x in [*outputs, *xs]
        ]
        linear = _Linear(self.rules, self.backend, moving, adjoint, len(point))
        return self.backend.apply(linear, [*point, *derivatives])

    def _shape(self, inputs: list[ArrayType]) -> tuple[int, ...]:
        if self.rules.shape is None:
            raise TypeError(
                f"the shape of {self.rules.name}'s output is needed before its values are known; "
                "pass custom_op a function shape(*shapes) that gives it"
            )
        return shape_tuple(self.rules.shape(*(shape for shape, _ in inputs)))


@dataclass(frozen=True, eq=False)
class _Linear:
    """J or Jᴴ. Its inputs are the point (the output, then the arguments), then the derivatives."""

    rules: _Rules
    backend: Backend
    moving: list[int]  # the arguments that are differentiated
    adjoint: bool
    point_size: int

    def evaluate(self, xs: Arrays) -> Arrays:
        if (self.rules.vjp if self.adjoint else self.rules.jvp) is None:
            rule, mode = ("vjp", "reverse") if self.adjoint else ("jvp", "forward")
            raise NotImplementedError(
                f"{self.rules.name} has no {rule} rule, so it cannot be differentiated in {mode} "
                f"mode; pass {rule}= to custom_op, or use stop_gradient on its arguments"
            )
        on_host = self._pull_back if self.adjoint else self._push_forward
        types = self.output_types(_types(self.backend, xs))
        return _on_host(self.backend, self.rules.name, on_host, xs, lambda: types)

    def output_types(self, inputs: list[ArrayType]) -> list[ArrayType]:
        return [inputs[1 + i] for i in self.moving] if self.adjoint else inputs[:1]

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        return self._applied(self.adjoint, xs, tangents[self.point_size :])

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        point = xs[: self.point_size]
        # Zeros rather than None, so that torch goes on to the order limit on the point.
        zeros = [tnp.zeros_like(x) if w else None for x, w in zip(point, wanted, strict=False)]
        return zeros + self._applied(not self.adjoint, point, cotangents)

    def _applied(self, adjoint: bool, xs: Arrays, derivatives: Arrays) -> Arrays:
        point = xs[: self.point_size]
        likes = point[:1] if adjoint else [point[1 + i] for i in self.moving]
        filled = [
            tnp.zeros_like(x) if d is None else d for x, d in zip(likes, derivatives, strict=True)
        ]
        return self.backend.apply(replace(self, adjoint=adjoint), [*point, *filled])

    def _push_forward(self, xs: Arrays) -> Arrays:
        assert self.rules.jvp is not None
        output, *arrays = xs[: self.point_size]
        given = dict(zip(self.moving, xs[self.point_size :], strict=True))
        tangents = tuple(given.get(i, np.zeros_like(x)) for i, x in enumerate(arrays))
        try:
            tangent = host_array(self.rules.jvp(tangents, output, *arrays))
        except DerivativeError as error:
            postpone(error)
            tangent = np.full_like(output, np.nan)
        if tangent.shape != output.shape:
            raise ValueError(
                f"the jvp rule of {self.rules.name} returned shape {tangent.shape}, "
                f"but the output has shape {output.shape}"
            )
        return [_in_type(tangent, output)]

    def _pull_back(self, xs: Arrays) -> Arrays:
        assert self.rules.vjp is not None
        output, *arrays, cotangent = xs
        found = self.rules.vjp(cotangent, output, *arrays)
        found = found if isinstance(found, tuple | list) else [found]
        if len(found) != len(arrays):
            raise ValueError(
                f"the vjp rule of {self.rules.name} must return one cotangent for each of its "
                f"{len(arrays)} arguments, but it returned {len(found)}"
            )
        return [self._summed_back(found[i], arrays[i], output, i) for i in self.moving]

    def _summed_back(self, cotangent: Any, x: np.ndarray, output: np.ndarray, i: int) -> np.ndarray:
        if cotangent is None:
            raise NotImplementedError(
                f"the vjp rule of {self.rules.name} gives no cotangent for argument {i}, which is "
                "differentiated; use stop_gradient on it, or return zeros"
            )
        cotangent = host_array(cotangent)
        padded = (1,) * (cotangent.ndim - x.ndim) + x.shape
        axes = [axis for axis, n in enumerate(cotangent.shape) if n != padded[axis]]
        if cotangent.ndim < x.ndim or any(padded[axis] != 1 for axis in axes):
            raise ValueError(
                f"the vjp rule of {self.rules.name} returned shape {cotangent.shape} for argument "
                f"{i}, which has shape {x.shape}"
            )
        return _in_type(cotangent.sum(tuple(axes)).reshape(x.shape), x)


def _in_type(derivative: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.array(derivative if x.dtype.kind == "c" else derivative.real, x.dtype)


def _types(backend: Backend, xs: Arrays) -> list[ArrayType]:
    return [(tuple(x.shape), backend.dtype_name(x)) for x in xs]


def _on_host(
    backend: Backend, name: str, f: Function, xs: Arrays, types: Callable[[], list[ArrayType]]
) -> Arrays:
    """`f` of copies of the arrays, which it may therefore change."""

    def with_numpy(arrays: Arrays) -> Arrays:
        with config(backend="numpy", device=None):
            return f([np.array(x) for x in arrays])

    known = [backend.known_value(x) for x in xs]
    if all(x is not None for x in known):
        return [backend.asarray(y, like=xs[0]) for y in with_numpy(known)]
    expected = types()

    def as_promised(arrays: Arrays) -> Arrays:
        outputs = with_numpy(arrays)
        if outputs[0].dtype != expected[0][1]:
            raise TypeError(
                f"{name} returned type {outputs[0].dtype}; pass that as custom_op's dtype"
            )
        return outputs

    return backend.tracing.call_on_host(as_promised, xs, expected)
