"""`tensor`: the @tensor notation of TensorOperations.jl."""

from functools import partial
from inspect import signature
from math import pi
from operator import index, is_
from typing import Any

from tnad._api.formulas import Evaluator, is_number, run_exactly
from tnad._backends.backend import Backend
from tnad._backends.operation import Array
from tnad._backends.other import Library, library_for
from tnad._backends.torch.compiling import compiler, is_compiling, is_constant
from tnad._cache import BoundedCache
from tnad._config import config, get_backend
from tnad._network.network import Shape, Shapes
from tnad._notation.tensor.formula import Formula, formula_of
from tnad._notation.tensor.references import Reference, look_up, matching_key
from tnad._notation.tensor.sizes import contraction_shapes, read_contraction
from tnad._program.types import real_dtype
from tnad._run.calls import backend_of, contract, on_one_backend
from tnad._run.foreign import as_floats
from tnad._run.keys import FIELDS, call_key
from tnad._schedule.options import Options

_KNOWN_SCALARS = {"im": 1j, "pi": pi, "π": pi}
_OPTIONS = frozenset(Options._fields)
# The calls whose sizes have been checked and whose operands are the backend's own, each with its
# backend and the casts that it needs.
_ready = BoundedCache(20_000)


def tensor(text: str, /, **tensors: Any) -> Array:
    """Evaluate index notation, such as `"c[i,k] := a[i,j] * b[j,k] - 2 * d[k,i]"`.

    A label that stands twice in a product is summed. Brackets fix the order of contraction, which
    is otherwise optimised. Options such as `memory_limit` come from `config`.

    Args:
        text: One or more statements, in the notation of Julia's `@tensor`.
        **tensors: The tensors and scalars that the text names, or what holds them, and the
            integers in its subscripts. None of them is changed.

    Returns:
        The value of the last statement, as a new array.

    Raises:
        NetworkError: If the text is malformed or does not fit the tensors. A caret marks the place.
        OverflowError: If the result does not fit its integer type.
    """
    if not isinstance(text, str):
        raise TypeError(f"tensor takes text first, not {type(text).__name__}")
    formula = _formula(text)
    if len(tensors) != len(formula.inputs) or not formula.plain:
        return _run(text, formula, tensors)
    try:
        operands = [tensors[name] for name in formula.plain]
    except KeyError:
        operands = None
    if operands is None:
        return _run(text, formula, tensors)
    return contract(read_contraction, formula.contractions[0].key, operands, None)


def _run(text: str, formula: Formula, tensors: dict[str, Any]) -> Array:
    if is_compiling() and not compiler().READS_CALLS:
        return compiler().outside_graph(_run)(text, formula, tensors)
    operands = [_look_up(text, x, tensors) for x in formula.inputs]
    if not _OPTIONS.isdisjoint(tensors):
        _refuse_options([name for name in tensors if name not in formula.keywords])
    key = None if is_compiling() else _key(text, operands)
    if key is None or (ready := _ready.get(key)) is None:
        if not is_compiling() and (library := library_for(operands)):
            return _run_in_library(text, formula, library, operands)
        given, operands = operands, on_one_backend(operands)
        _check_sizes(text, tuple([_shape(x) for x in operands]))
        backend = backend_of(operands)
        dtype = backend.result_dtype([*operands, *formula.numbers])
        if "int" in dtype and not all([is_number(x) for x in operands]):
            return run_exactly(text, formula, backend, operands, dtype)
        ready = backend, _casts(backend, operands, dtype)
        # The key leaves out the weak types and the modes that promotion may depend on.
        if key and all(map(is_, given, operands)) and (backend.promotes_by_dtype or not ready[1]):
            _ready.put(key, ready, len(key))
    for position, dtype in ready[1]:
        operands[position] = ready[0].asarray(operands[position], dtype)
    return Evaluator(text).run(formula, operands)


def _casts(backend: Backend, operands: list[Any], dtype: str) -> list[tuple[int, str]]:
    """What brings the arrays to one precision. A real one stays real, as that is less work."""
    casts = []
    for position, x in enumerate(operands):
        if not is_number(x):
            own = backend.dtype_name(x)
            wanted = dtype if "complex" in own else real_dtype(dtype)
            if own != wanted:
                casts.append((position, wanted))
    return casts


def _run_in_library(text: str, formula: Formula, library: Library, operands: list[Any]) -> Array:
    operands = library.converted([*operands, *formula.numbers], None)[: len(operands)]
    _check_sizes(text, tuple([library.shape(x) for x in operands]))
    run = partial(Evaluator(text, library).run, formula)
    result = run(operands)
    if dtype := library.integer_dtype(operands):  # its products are checked, but not its sums
        estimate = run(as_floats(library, operands, None))
        return library.checked_integers(result, library.abs(result - estimate), dtype)
    return result


def _refuse_options(unused: list[str]) -> None:
    for name in unused:
        if name in _OPTIONS:
            cure = f"to set the option, use: with tnad.config({name}=...)"
            if name not in signature(config).parameters:
                cure = "for that option, use ncon or einsum"
            raise TypeError(
                f"every keyword of tensor names a tensor, and the text has no {name}; {cure}"
            )


def _key(text: str, operands: list[Any]) -> tuple[Any, ...] | None:
    try:
        return call_key(FIELDS, operands, text, get_backend())
    except AttributeError:  # nested lists, or no array at all
        return None


def _shape(x: Any) -> Shape:
    return () if is_number(x) else tuple([index(size) for size in x.shape])


def _look_up(text: str, wanted: Reference, tensors: dict[str, Any]) -> Any:
    if not wanted.selectors:
        if wanted.name in tensors:
            return tensors[wanted.name]
        if wanted.name in _KNOWN_SCALARS and matching_key(wanted.name, tensors) is None:
            return _KNOWN_SCALARS[wanted.name]
    return look_up(text, wanted, tensors)


@is_constant
def _formula(text: str) -> Formula:
    return formula_of(text)


@is_constant
def _check_sizes(text: str, shapes: Shapes) -> None:
    contraction_shapes(text, shapes)
