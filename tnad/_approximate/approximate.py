"""`approximate`: checks a call, looks its order up, and runs it where its arrays suit."""

import operator
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tnad._api.ncon import as_list
from tnad._approximate.contraction import Contraction, Report
from tnad._approximate.cuts import Limits
from tnad._approximate.graph import simple_network, simple_tensors
from tnad._approximate.host import on_host
from tnad._approximate.orders import best_order, following
from tnad._approximate.scale import in_standard_form, scaled
from tnad._approximate.sketch import Move, Sketch
from tnad._backends.backend import Backend
from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_for, backend_owning, in_full_precision
from tnad._backends.torch.compiling import sees_values
from tnad._cache import BoundedCache
from tnad._config import restored, settings
from tnad._doubts import is_fine
from tnad._errors import NetworkError
from tnad._network.network import Network, Shapes
from tnad._notation.ncon import LabelLists, label_lists, read_labels
from tnad._program.types import real_dtype
from tnad._run.calls import current_options, on_one_backend
from tnad._schedule.formatting import in_bytes
from tnad._schedule.limits import machine_limit
from tnad._schedule.ordering import choose_tree
from tnad._schedule.progress import progress_bar
from tnad.linalg._ties import resolution
from tnad.linalg._truncation import Truncation

_USUAL_BOND = 64  # an order is chosen for no more than this, if a cutoff may keep bonds small
_COPIES = 4  # of the largest tensor, while it is decomposed
_orders = BoundedCache(1_000_000)  # of moves


class ApproximationInfo(NamedTuple):
    """What `approximate` has cut. Under `jit` or `vmap` both are arrays, with no derivative.

    Attributes:
        discarded_weight: The sum over all cuts of Σ dropped s² / Σ s².
        bond: The largest bond that a cut has left, or 0 if there was no cut.
    """

    discarded_weight: Any
    bond: Any


class _Order(NamedTuple):
    network: Network
    simple: Network
    moves: list[Move]
    peak: int


@sees_values
@in_full_precision
def approximate(
    tensors: Any,
    labels: Any,
    max_bond: int,
    cutoff: float | None = None,
    *,
    forder: Any = None,
    conj: Sequence[bool] | None = None,
    hyper: bool = False,
    strip_exponent: bool = False,
    return_info: bool = False,
    optimize: Any = None,
    progress: bool | None = None,
    backend: str | None = None,
) -> Any:
    """Contract a network of any shape, cutting each bond that grows past `max_bond`.

    Where `max_bond` suffices, the result is `ncon`'s. Its derivatives are those of the number
    returned, and near the exact ones as `max_bond` grows.

    Args:
        tensors: As for `ncon`. Integers are taken as floats.
        labels: As `ncon`'s `indices`.
        max_bond: The most singular values that a cut keeps.
        cutoff: Also drop those below this share of a bond's largest.
        forder: As for `ncon`.
        conj: As for `ncon`.
        hyper: As for `ncon`.
        strip_exponent: Return `(mantissa, exponent)`, worth `mantissa * 10**exponent`.
        return_info: Also return the `discarded_weight` and the largest `bond`.
        optimize: "auto"; seconds to spend on further orders; or a path or an optimiser as for
            `ncon`, whose order is followed.
        progress: Show a progress bar.
        backend: As for `ncon`.

    Returns:
        The result, or `(result, info)`.

    Raises:
        NetworkError: If labels and shapes do not make a network, or memory does not suffice.
    """
    max_bond, cutoff = _checked_bond(max_bond), Truncation(cutoff=cutoff).cutoff
    given = {"optimize": optimize, "progress": progress, "backend": backend}
    options = current_options({name: x for name, x in given.items() if x is not None})
    xp, arrays = _inexact(as_list(tensors), backend)
    notation = label_lists(labels, len(arrays), None, forder, conj, hyper)
    shapes = tuple([tuple(x.shape) for x in arrays])
    if any([0 in shape for shape in shapes]):
        raise NetworkError("approximate cannot take an empty tensor; ncon can")
    key = notation, shapes, max_bond, bool(cutoff), options.optimize
    order = _orders.remembered(key, 8 * len(arrays) + 100, partial(_planned, *key))
    _check_memory(order, xp.dtype_name(arrays[0]))

    limits = Limits(max_bond, cutoff, resolution(arrays[0]), is_fine())
    run = partial(_contracted, order, limits, strip_exponent, options.progress)
    # The steps are contractions of their own, to which the user's options do not apply.
    with restored({"options": {}, "backend": backend or settings.backend}):
        result, report = (
            run(arrays) if _runs_in_place(xp, arrays) else _by_numpy(xp, run, order.network, arrays)
        )
        result = xp.on_derivative(result, 1, report.first_doubt)
        result = xp.on_derivative(result, 2, report.second_doubt)
        if strip_exponent:
            result = result, xp.asarray(report.exponent, real_dtype(xp.dtype_name(result)), result)
    return (
        (result, ApproximationInfo(report.discarded_weight, report.bond)) if return_info else result
    )


def _checked_bond(max_bond: Any) -> int:
    if isinstance(max_bond, bool) or not hasattr(max_bond, "__index__"):
        raise TypeError(f"max_bond must be an integer, not {max_bond!r}")
    if operator.index(max_bond) < 1:
        raise ValueError(f"max_bond must be at least 1, not {max_bond}")
    return operator.index(max_bond)


def _inexact(tensors: list[Any], name: str | None) -> tuple[Backend, Arrays]:
    """The tensors on one backend, in one type that LAPACK has."""
    xp = backend_for(tensors, name)
    tensors = on_one_backend(tensors, {"backend": name})
    dtype = xp.result_dtype([*tensors, 1.0])
    dtype = "float32" if dtype in ("float16", "bfloat16") else dtype
    like = next((x for x in tensors if hasattr(x, "shape")), None)
    is_ready = [hasattr(x, "shape") and xp.dtype_name(x) == dtype for x in tensors]
    pairs = zip(tensors, is_ready, strict=True)
    return xp, [x if ready else xp.asarray(x, dtype, like) for x, ready in pairs]


def _planned(
    notation: LabelLists, shapes: Shapes, max_bond: int, has_cutoff: bool, optimize: Any
) -> _Order:
    network = read_labels(notation, shapes)
    simple = simple_network(network)
    sketch = Sketch(simple, min(max_bond, _USUAL_BOND) if has_cutoff else max_bond, has_cutoff)
    if optimize == "auto" or isinstance(optimize, float):
        sketch = best_order(sketch, 0.0 if optimize == "auto" else optimize)
    elif isinstance(optimize, tuple) and len(simple.inputs) > len(network.inputs):
        raise NetworkError(
            "approximate cannot follow a path if a label is shared by more than two tensors"
        )
    else:
        sketch = following(sketch, choose_tree(simple, optimize))
    return _Order(network, simple, sketch.moves, sketch.peak)


def _check_memory(order: _Order, dtype: str) -> None:
    nbytes, limit = _COPIES * order.peak * np.dtype(dtype).itemsize, machine_limit()
    if nbytes > limit.nbytes:
        raise NetworkError(
            f"even with its bonds cut this contraction needs {in_bytes(nbytes)}, more than "
            f"{limit}. Lower max_bond, or search for a better order with optimize=<seconds>"
        )


def _runs_in_place(xp: Backend, arrays: Arrays) -> bool:
    """numpy's arrays do, and those on an accelerator if their values can be read."""
    if xp.name == "numpy":
        return True
    is_on_host = xp.device(xp.place_of(arrays)).is_host
    return not is_on_host and all(xp.known_value(x) is not None for x in arrays)


def _by_numpy(xp: Backend, run: Any, network: Network, arrays: Arrays) -> tuple[Array, Report]:
    def packed(xs: Arrays) -> Arrays:
        result, report = run(xs)
        return [result, np.array(report, float)]

    result_type = network.shape(network.output), xp.dtype_name(arrays[0])
    report_type = (len(Report._fields),), real_dtype(result_type[1])
    result, numbers = on_host(xp, packed, arrays, [result_type, report_type])
    known = xp.known_value(numbers := xp.stop_gradient(numbers))
    exponent, weight, *counts = numbers if known is None else known.tolist()
    whole = (xp.astype(x, "int32") if known is None else int(x) for x in counts)
    return result, Report(exponent, weight, *whole)


def _contracted(
    order: _Order, limits: Limits, strip_exponent: bool, progress: bool, arrays: Arrays
) -> tuple[Array, Report]:
    xp = backend_owning(arrays[0])
    is_quick = xp.name == "numpy" and xp.derivative_order(arrays) < 2
    arrays = simple_tensors(order.network, order.simple, arrays)
    contraction = Contraction(order.simple, arrays, limits, is_quick)
    result, report = contraction.run(_shown(order.moves, progress), order.simple.output)
    result = xp.fresh(result)
    if not strip_exponent:
        return scaled(result, report.exponent), report
    mantissa, exponent = in_standard_form(result, report.exponent)
    return mantissa, report._replace(exponent=exponent)


def _shown(moves: list[Move], progress: bool) -> Iterable[Move]:
    if (bar := progress_bar(progress, "approximate", len(moves), percent_only=True)) is None:
        yield from moves
        return
    with bar:
        for move in moves:
            yield move
            bar.update()
