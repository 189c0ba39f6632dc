"""The one way from any notation to a result: look the call up, or plan it and remember it."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.host import NUMBERS
from tnad._backends.operation import Array
from tnad._backends.other import library_for
from tnad._backends.selection import SYMMETRIC, backend_for, backend_named, first_array
from tnad._backends.torch.compiling import COMPILER, compiler, is_compiling
from tnad._blocks.structure import BlockSparse
from tnad._cache import BoundedCache
from tnad._config import process, settings
from tnad._errors import NetworkError
from tnad._network.network import Network, Shapes
from tnad._program.types import real_dtype
from tnad._run import block_sparse
from tnad._run.choice import make_runner
from tnad._run.foreign import contract_in_library
from tnad._run.keys import FIELDS, call_key, packed
from tnad._run.signature import Signature
from tnad._schedule.options import Options, read_options
from tnad._schedule.schedule import Reader, Schedule, scheduled

# An entry weighs its number of tensors and a little more: some 3,000 everyday networks fit.
_CAPACITY, _ENTRY_WEIGHT = 50_000, 10
_runners = BoundedCache(_CAPACITY)
_schedules = BoundedCache(_CAPACITY)
_MOST_TENSORS = 1_000_000
_NUMBER_TYPES = frozenset(NUMBERS)
_modules = sys.modules


def contract(
    read: Reader,
    notation: Any,
    tensors: Sequence[Any],
    given: Mapping[str, Any] | None = None,
    freeze: Callable[..., Hashable] | None = None,
) -> Any:
    """Contracts the tensors as `read(notation, shapes)` says, with the `given` keyword options.

    With `freeze`, the notation is `freeze(*notation)`, a step that repeated calls are spared.
    """
    if COMPILER in _modules and is_compiling():
        if not compiler().READS_CALLS or any([isinstance(x, BlockSparse) for x in tensors]):
            return compiler().outside_graph(contract)(read, notation, tensors, given, freeze)
        arguments = read, freeze(*notation) if freeze else notation, tuple((given or {}).items())
        return compiler().contract(_prepare_for_compiler, arguments, tensors)
    spelling = packed(notation) if freeze else notation
    if freeze and not spelling:
        spelling = notation = freeze(*notation)
        freeze = None
    options = current_options(given) if given or settings.options else None
    chosen = settings.backend or process.backend
    try:
        key = call_key(FIELDS, tensors, read, spelling, options, settings.transforming, chosen)
        run = _runners.get(key)
    except AttributeError:  # nested lists, or no array at all
        return contract(read, notation, on_one_backend(tensors, given), given, freeze)
    except TypeError:  # something cannot be hashed: the reader will say what, if it is wrong
        key, run = (), None
    if run is None:
        notation = freeze(*notation) if freeze else notation
        run, weight = _prepare(read, notation, tensors, options or Options())
        if key and weight:
            _runners.put(key, run, weight)
    return run(*tensors)


def current_options(given: Mapping[str, Any] | None) -> Options:
    return read_options({**settings.options, **(given or {})})


def on_one_backend(operands: Sequence[Any], given: Mapping[str, Any] | None = None) -> list[Any]:
    """The operands as arrays of their common backend. Python numbers stay as they are."""
    if is_compiling():
        return compiler().as_tensors(operands)
    name = (given or {}).get("backend")
    if library := library_for(operands):
        return library.converted(operands, name)
    return _convert(backend_for(operands, name), operands)


def backend_of(operands: Sequence[Any], name: str | None = None) -> Backend:
    """`backend_for`, or a stand-in that the compiler can read."""
    return compiler().backend if is_compiling() else backend_for(operands, name)


def read_wrapping(notation: tuple[Reader, Any], shapes: Shapes) -> Network:
    """Another reader's network, in which integers wrap around."""
    read, inner = notation
    return replace(read(inner, shapes), wraps=True)  # type: ignore[type-var, return-value]


def _convert(backend: Backend, operands: Sequence[Any]) -> list[Any]:
    like = first_array(operands)
    converted = list(operands)
    for position, x in enumerate(operands):
        if type(x) not in _NUMBER_TYPES:
            try:
                converted[position] = backend.asarray(x, like=like)
            except (TypeError, ValueError) as error:
                error.args = (f"tensor {position}: {error}",)
                raise
    return converted


def schedule_for(
    read: Reader, notation: Hashable, shapes: Shapes, dtype: str, options: Options
) -> Schedule:
    """Shared between backends and between traced and plain calls, so each search is run once."""
    if len(shapes) > _MOST_TENSORS:
        raise NetworkError(f"a network has at most {_MOST_TENSORS:,} tensors, not {len(shapes):,}")
    key = read, notation, shapes, dtype, options._replace(backend=None, executor=None)

    def make() -> Schedule:
        found = read(notation, shapes)
        if isinstance(found, Schedule):
            return found._replace(network=replace(found.network, semiring=options.semiring))
        found = replace(found, semiring=options.semiring) if options.semiring else found
        return scheduled(found, dtype, backend_named("numpy").device(), options)

    return _schedules.remembered(key, len(shapes) + _ENTRY_WEIGHT, make)


def _prepare(
    read: Reader, notation: Hashable, tensors: Sequence[Any], options: Options
) -> tuple[Callable, int]:
    """A runner for these operands, and its weight if it serves all others of their kinds."""
    weight = len(tensors) + _ENTRY_WEIGHT
    if library := library_for(tensors):
        if options.semiring:
            raise TypeError(f"a semiring is for dense arrays, not for {library.name} ones")
        if library.name == SYMMETRIC:
            run, of_tables = block_sparse.prepare(read, notation, tensors, options)
            return run, weight + of_tables
        return lambda *arrays: contract_in_library(library, read, notation, arrays, options), 0
    backend = backend_for(tensors, options.backend)
    arrays = _convert(backend, tensors)
    shapes = tuple([() if type(x) in _NUMBER_TYPES else tuple(x.shape) for x in arrays])
    if not arrays:
        read(notation, shapes)  # raises
    signature = _signature(backend, arrays, any(map(backend.is_traced, arrays)))
    dtypes, dtype = signature.dtypes, signature.dtype
    numbers = {i: dtypes[i] for i, x in enumerate(arrays) if type(x) in NUMBERS}
    schedule = schedule_for(read, notation, shapes, dtype, options)

    converts = any(x is not y for x, y in zip(arrays, tensors, strict=True))
    native = not numbers and not converts
    # The key may leave out the weak types and the modes that promotion depends on.
    reusable = backend.promotes_by_dtype or (native and len(set(dtypes)) == 1)
    make = partial(make_runner, schedule, signature, options)
    run = make() if reusable else _runners.remembered((schedule, signature, options), weight, make)
    return run if native else _converting(run, backend, numbers, converts), weight * reusable


def _prepare_for_compiler(
    read: Reader,
    notation: Hashable,
    given: tuple,
    stand_ins: list[Any],
    shapes: Shapes,
    like: Array,
) -> tuple[Callable, tuple[str, ...]]:
    options = current_options(dict(given))
    backend = backend_for([like], options.backend)
    signature = _signature(backend, stand_ins, is_traced=True)._replace(is_compiling=True)
    schedule = schedule_for(read, notation, shapes, signature.dtype, options)
    return make_runner(schedule, signature, options), signature.dtypes


def _signature(backend: Backend, operands: Sequence[Any], is_traced: bool) -> Signature:
    dtype = backend.result_dtype(operands)
    dtypes = [
        _number_dtype(backend, x, dtype) if type(x) in NUMBERS else backend.dtype_name(x)
        for x in operands
    ]
    return Signature(backend, tuple(dtypes), dtype, is_traced)


def _number_dtype(backend: Backend, number: complex, dtype: str) -> str:
    if "int" not in dtype:
        return dtype if isinstance(number, complex) else real_dtype(dtype)
    widest = backend.result_dtype([1])  # so that the check for overflow sees the number itself
    return dtype if dtype.endswith(widest) else widest


def number_array(backend: Backend, number: complex, dtype: str, like: Array) -> Array:
    try:  # numpy's constructor, unlike a cast, refuses an integer that does not fit
        array = np.array(number, "float32" if dtype == "bfloat16" else dtype)
    except OverflowError:
        raise OverflowError(f"the number {number} does not fit in {dtype}; use floats") from None
    return backend.asarray(array, dtype, like)


def _converting(
    run: Callable, backend: Backend, numbers: dict[int, str], converts: bool
) -> Callable:
    def convert_and_run(*tensors: Any) -> Array:
        arrays = _convert(backend, tensors) if converts else list(tensors)
        like = next((x for x in arrays if type(x) not in _NUMBER_TYPES), None)
        for i, dtype in numbers.items():
            arrays[i] = number_array(backend, arrays[i], dtype, like)
        return run(*arrays)

    return convert_and_run
