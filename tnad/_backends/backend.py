"""All that tnad asks of an array library.

A backend that gives the abstract methods can contract, in slices too. The defaults of the others
suit a library that runs each step at once, on the host, and has no derivatives.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from tnad import _flags as flags
from tnad._backends.host import NUMBERS, common_dtype
from tnad._backends.instructions import Instructions
from tnad._backends.operation import Array, Arrays, ArrayType, Function, FunctionWithAux, Operation
from tnad._backends.semirings import in_semirings
from tnad._config import BACKENDS, restored, settings
from tnad._kernel.requests import why_absent
from tnad._planner.device import Device
from tnad._planner.programs import Programs
from tnad._program.generate import generated
from tnad._program.program import Program
from tnad._program.table import Mode
from tnad._schedule.limits import Limit

Result = TypeVar("Result")
Action = Callable[[int], None]
Caller = Callable[[Callable[[], Any]], Any]  # calls a function in its own way
LinearSolver = Callable[[Callable[[Array], Array], Array], Array]  # (A as a function, b) -> x

HIGHEST_ORDER = 2  # of the derivatives of decompositions
_NO_THIRD_ORDER = flags.flag(
    flags.Severity.FINAL,
    "tnad's decompositions and matrix functions have first and second derivatives, but no third",
    "take finite differences of the second",
    NotImplementedError,
)


def called_within(context: AbstractContextManager, f: Callable[[], Result]) -> Result:
    with context:
        return f()


class SlicedPass(Hashable, Protocol):
    """One pass over the slices of a contraction, which a backend may run in its own way."""

    limit: Limit
    dtype: str
    types: list[ArrayType]  # of its results
    has_executor: bool

    def program(self, device: Device, limit: Limit, dtypes: Iterable[str]) -> Program:
        """For dense arguments of these types."""

    def interpreted(self, backend: "Backend", xs: Arrays, device: Device) -> Arrays: ...

    def on_host(self, xs: list[np.ndarray]) -> list[np.ndarray]:
        """By numpy, or on the executor."""


class _LookedUp:
    """A backend's version of numpy's function of this attribute's name. It converts nothing."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, backend: "Backend | None", owner: type) -> Any:
        return backend and vars(backend).setdefault(self.name, backend.function(self.name))


def _looked_up(count: int) -> list[Any]:
    return [_LookedUp() for _ in range(count)]


class Backend(ABC):
    name: str
    instructions: type[Instructions] = Instructions
    kernel_pool = ""  # whose threads the kernel runs on
    is_mutable = True  # arrays can be written to
    promotes_by_dtype = True  # rather than by weak types and modes as well
    order_is_exact = True  # `derivative_order` knows how many derivatives will follow
    copies_constants = False  # nothing that a pullback reads can be changed in place
    transposes_tangents = False  # reverse mode is the transpose of forward mode
    batches = False  # `vmap` runs its function once, and not for each entry

    # For contraction. `astype` to a real type takes the real part.
    add, astype, broadcast_to, conj, diagonal, matmul, multiply, reshape = _looked_up(8)
    sum, transpose = _looked_up(2)
    # For solvers, and decompositions in their reduced forms.
    argsort, ceil, clip, concatenate, diag, eigh, flip, floor, imag, inv, isfinite = _looked_up(11)
    log10, log2, max, maximum, minimum, overwrite, qr, real, sign, sqrt, swapaxes = _looked_up(11)
    abs, where, zeros_like = _looked_up(3)
    # For semirings.
    add_at, argmax, exp, log, logaddexp = _looked_up(5)

    # Arrays

    @abstractmethod
    def asarray(self, x: Any, dtype: Any = None, like: Array = None) -> Array:
        """`x` as this library's array, keeping its gradient, on `like`'s device if it is new."""

    @abstractmethod
    def to_numpy(self, x: Array) -> np.ndarray:
        """The values of `x`, without their gradient."""

    @abstractmethod
    def function(self, name: str) -> Callable[..., Any]:
        """The library's version of numpy's function of this name."""

    @abstractmethod
    def fresh(self, x: Array, /) -> Array:
        """`x` in new, contiguous memory. Without axes, what the library's `sum` would return."""

    @abstractmethod
    def embed(self, x: Array, offset: int, /) -> Array:
        """Lays the last axis along a diagonal of two: the adjoint of `diagonal`."""

    def dtype_name(self, x: Array) -> str:
        """numpy's name for the type of `x`, such as "float64"."""
        return x.dtype.name

    def number_type(self, x: Any) -> type | None:
        """The class of a Python number, or of an array that stands for one."""
        return type(x) if type(x) in NUMBERS else None

    def result_dtype(self, operands: Sequence[Any]) -> str:
        """The type of the product of these arrays and Python numbers."""
        return common_dtype(
            frozenset([self.number_type(x) or self.dtype_name(x) for x in operands])
        )

    def constant(self, x: np.ndarray, like: Array) -> Array:
        return self.asarray(x, like=like)

    def kept(self, key: Hashable, like: Array, make: Callable[[], Arrays]) -> Arrays:
        """`make()`, which an accelerator may keep from an earlier call with this key."""
        return make()

    def moved(self, x: Array, place: Hashable) -> Array:
        """`x` at another place, with its gradient. It is asked only of a mutable backend."""
        return x

    def memory_order(self, x: Array) -> tuple[int, ...] | None:
        """The axes from outermost to innermost, if that is known and is not their own order."""
        return None

    def is_dense(self, x: Array) -> bool:
        """Whether `x` is contiguous and aligned, as a program's registers are."""
        return True

    def key_fields(self, kind: type) -> tuple[str, ...]:
        """At most two attributes of arrays of this class, which give their shape and type."""
        return "shape", "dtype"

    def chosen(self) -> None:  # noqa: B027
        """Called when the user has named this backend."""

    # The machine

    def devices(self) -> list[str]:
        return ["cpu"]

    def threads(self) -> int:
        return 1

    def why_no_kernel(self) -> str | None:
        return why_absent() if self.kernel_pool else "this backend has no use for it"

    def full_precision(self) -> Caller | None:
        """A way to call a function with products at full precision, unless they are already."""
        return None

    # Contraction

    def place_of(self, arrays: Sequence[Array]) -> Hashable:
        """Where these arrays are, as the library names it. None is the usual place."""
        return None

    @abstractmethod
    def device(self, place: Hashable = None) -> Device: ...

    def twin_on_host(self, xs: Arrays) -> "Backend | None":
        """numpy's backend, if it can take these arrays and so spare compiling for their shapes."""
        if not (self.compiler() and self.device().is_host) or any(map(self.is_differentiated, xs)):
            return None
        if self.place_of(xs) is not None:  # the results would not go back there
            return None
        return import_module(BACKENDS["numpy"].module).BACKEND

    def table(self, program: Program, mode: Mode, place: Hashable = None) -> Instructions:
        kind = in_semirings(self) if program.semiring else self.instructions
        return kind(self, program, mode, place)

    def runner(self, programs: Programs, is_traced: bool) -> Callable:
        """A differentiable function from the tensors to what the programs give."""
        return generated(self.table(programs.traceable(self.device()), Mode.TRACED))

    def is_traced(self, x: Any) -> bool:
        """Whether the class of `x` shows that its program must be a traceable one."""
        return False

    def awaits_gradient(self, x: Array) -> bool:
        """True only if reverse mode is recording `x`."""
        return False

    def apart(self, x: Array, /) -> Array:
        """`x`, behind a barrier: a compiler that merged two scale factors could overflow."""
        return x

    def in_chunks(self, f: Callable[..., Array], xs: Arrays, width: int) -> Array:
        """`f(*xs)`, which treats each row alone, for so many rows at a time."""
        starts = range(0, xs[0].shape[0], width)
        return self.concatenate([f(*[x[i : i + width] for x in xs]) for i in starts])

    def run_sliced(self, sliced: SlicedPass, xs: Arrays) -> Arrays:
        if not sliced.has_executor:
            return sliced.interpreted(self, xs, self.device(self.place_of(xs)))
        return self.run_on_host(sliced, xs)

    def run_on_host(self, sliced: SlicedPass, xs: Arrays) -> Arrays:
        pairs = zip(sliced.on_host([self.to_numpy(x) for x in xs]), sliced.types, strict=True)
        return [self.asarray(y, dtype, xs[0]) for y, (_, dtype) in pairs]

    # Derivatives, on flat lists of arrays

    def vjp(
        self, f: FunctionWithAux, xs: Arrays, once: bool = False
    ) -> tuple[Arrays, Arrays, Function]:
        """The outputs of `f`, its auxiliary arrays, and the map that applies Jᴴ.

        With `once` the map is called only once, and may free its memory as it goes.
        """
        raise self._lacks("derivatives")

    def jvp(self, f: Function, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        """The outputs of `f`, and J applied to the tangents."""
        raise self._lacks("derivatives")

    def linearized(self, f: Callable[[Array], Array], x: Array) -> Callable[[Array], Array]:
        """Jᴴ at a known `x`, as a map that outlives the running transforms."""
        raise self._lacks("derivatives")

    def vmap(self, f: Function, xs: Arrays) -> Arrays:
        """`f` mapped over the first axis of every array."""
        raise self._lacks("vmap")

    def map_pullback(self, pull_back: Function, cotangents: Arrays) -> Arrays:
        """`vmap` of a function that `vjp` returned."""
        return self.vmap(pull_back, cotangents)

    def apply(self, operation: Operation, xs: Arrays) -> Arrays:
        """The outputs of an operation, under any transform."""
        return operation.evaluate(xs)

    def checkpoint(self, f: Function, xs: Arrays) -> Arrays:
        """`f(xs)`, recomputed in the backward pass rather than stored."""
        return f(xs)

    def stop_gradient(self, x: Array) -> Array:
        """`x`, with no derivative in any running transform."""
        return x

    def known_value(self, x: Array, whole_batch: bool = False) -> Any:
        """`x` in numpy, or None if it is traced, or batched and not wanted as a batch."""
        return self.to_numpy(x)

    def is_known(self, x: Array) -> bool:
        """Whether the values of `x` can be read, inside `with_control_flow`."""
        return True

    def is_differentiable(self, x: Any) -> bool:
        """Whether `x` is already a real or complex array of this backend."""
        return False

    def is_differentiated(self, x: Array) -> bool:
        """False only if no derivative of `x` can be asked for."""
        return False

    def derivative_order(self, xs: Arrays) -> int:
        """How many derivatives of these arrays to prepare for, when their values are known."""
        return 0

    def in_last_pass(self) -> bool:
        """True only if the running backward pass will not be differentiated."""
        return False

    def compiler(self) -> Callable[[Callable[..., Any]], Callable[..., Any]] | None:
        """The backend's `jit`, if it has one, for functions whose first argument is static."""
        return None

    def with_control_flow(self, f: Callable[..., Any], name: str) -> Callable[..., Any]:
        """`f`, made able to branch on values: they are known, or the backend is a `Tracing`."""
        return f

    @property
    def tracing(self) -> "Tracing":
        return cast(Tracing, self)

    # Checks and flags, whose codes may be traced or batched

    def raise_if(self, x: Array, code: flags.Code, action: Action) -> Array:
        """`x`, after calling `action` with the largest entry of `code`, unless that is 0."""
        if worst := int(np.max(code, initial=0)):
            action(worst)
        return x

    def unless_probing(self, action: Action) -> Action:
        """`action`, which is skipped when a transform runs the function at a point of its own."""
        return lambda code: None if flags.is_probing() else action(code)

    def report_flag(self, x: Array, code: flags.Code) -> Array:
        """`x`, after reporting this flag."""
        return self.raise_if(x, code, lambda code: flags.report(code, flags.running.recorders[-1:]))

    def on_derivative(self, x: Array, order: int, code: flags.Code) -> Array:
        """`x`, which reports a flag if it is differentiated so many times."""
        return self.report_flag(x, code) if code and self.derivative_order([x]) >= order else x

    def record(self, recorder: flags.Recorder, f: Callable[[Arrays], Result], xs: Arrays) -> Result:
        """`f(xs)`, returned only when all its flags have reached the recorder."""
        return f(xs)

    @contextmanager
    def rerunning(self, **how: bool) -> Iterator[None]:
        """Changes these fields of `settings.rerun` inside a block."""
        with restored({"rerun": settings.rerun._replace(**how)}):
            yield

    def is_out_of_memory(self, error: Exception) -> bool:
        """Each framework has its own type for this, or none."""
        text = f"{type(error).__name__} {error}".lower().replace(" ", "")
        return isinstance(error, MemoryError) or "outofmemory" in text or "allocatememory" in text

    # Decompositions

    def svd(self, a: Array) -> tuple[Array, Array, Array]:
        """The SVD of a constant matrix. If LAPACK's gesdd does not converge, gesvd takes over."""
        raise self._lacks("decompositions")

    def solve_positive(self, a: Array, b: Array) -> Array:
        """a⁻¹ b, for a constant matrix that is known to be positive definite."""
        return self.function("linalg.solve")(a, b)

    def less_product(self, v: Array, a: Array, x: Array) -> Array:
        """v − a x, for vectors."""
        return v - a @ x

    def each(self, f: Callable[[Array], Any], matrices: Arrays) -> list[Any]:
        """Applies a decomposition, which must read no setting, to each constant matrix."""
        return [f(a) for a in matrices]

    def svdvals(self, a: Array) -> Array:
        return self.svd(a)[1]

    def compiled(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """`f`, compiled if the library can. Its keyword-only arguments are static."""
        return f

    def repeat(self, step: Callable[[Any], Any], state: Any, count: int) -> Any:
        for _ in range(count):
            state = step(state)
        return state

    def repeat_counted(self, step: Callable[[Any], Any], x: Any, count: Array, limit: int) -> Any:
        """`repeat`, where the count is an array, up to `limit`."""
        return self.repeat(step, x, int(min(count, limit)))

    def orders(self, a: Array) -> int:
        """The highest order of derivative by `a` that a decomposition must provide."""
        return min(self.derivative_order([a]), HIGHEST_ORDER)

    def change_of(self, a: Array) -> Array:
        """An array that is zero in value and carries the derivatives of `a`.

        A series in it, cut after n terms, has the right value and the right first n derivatives.
        """
        return self.on_derivative(a - self.stop_gradient(a), HIGHEST_ORDER + 1, _NO_THIRD_ORDER)

    def expand(self, series: Callable[..., Any], a: Array, *constants: Any, **static: Any) -> Any:
        """`series(change_of(a), orders(a), ...)`. At order 0 the change is None."""
        order = self.orders(a)
        return series(self.change_of(a) if order else None, order, *constants, **static)

    def _lacks(self, what: str) -> TypeError:
        return TypeError(f"the {self.name} backend has no {what}")


class Tracing(Backend):
    """What is also asked of a backend whose values may not be known."""

    @abstractmethod
    def while_loop(
        self, proceed: Callable[[Any], Array], body: Callable[..., Any], state: Any, /
    ) -> Any:
        """Apply `body` to a tuple of arrays for as long as `proceed` holds."""

    @abstractmethod
    def call_on_host(self, f: Function, xs: Arrays, outputs: list[ArrayType]) -> Arrays:
        """`f` of numpy arrays, called when the values are known."""

    @abstractmethod
    def by_numpy(self, f: Function, xs: Arrays) -> Arrays:
        """`f` of numpy arrays, now. The values must be known, and differentiated at most once."""

    @abstractmethod
    def replaced_if(self, condition: Array, found: Arrays, f: Function, xs: Arrays) -> Arrays:
        """`found`, or if the condition holds, `f` of numpy arrays. It has no derivative."""

    @abstractmethod
    def root(self, residual: Callable[[Array], Array], x: Array, solve: LinearSolver) -> Array:
        """`x`, a zero of `residual`, with its implicit derivative by all that is closed over."""
