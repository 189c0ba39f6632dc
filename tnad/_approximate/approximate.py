"""`approximate`: checks a call, looks its order up, and runs it where its arrays suit."""

import operator
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from tnad._api.ncon import as_list
from tnad._approximate.batches import Batch
from tnad._approximate.call import Call, Order, Wanted
from tnad._approximate.cuts import limits
from tnad._approximate.graph import simple_network
from tnad._approximate.operands import checked_shapes, read_operands, sparsity, wrapped
from tnad._approximate.orders import (
    SMALL_PEAK,
    best_order,
    crosswise_order,
    exact_if_it_fits,
    exact_if_no_dearer,
    following,
    tree_of,
)
from tnad._approximate.sketch import Sketch
from tnad._cache import BoundedCache
from tnad._config import restored, settings
from tnad._errors import NetworkError
from tnad._network.network import Shapes
from tnad._network.tree import path_from_tree
from tnad._notation.ncon import LabelLists, label_lists, read_labels
from tnad._program.types import real_dtype
from tnad._run.calls import current_options
from tnad._schedule.formatting import in_bytes
from tnad._schedule.limits import machine_limit
from tnad._schedule.ordering import choose_tree
from tnad.linalg._input import public_linalg
from tnad.linalg._ties.openings import any_change, measuring_also

_USUAL_BOND = 64  # an order is chosen for no more than this, if a cutoff may keep bonds small
_COPIES = 4  # of the largest tensor, while it is decomposed
_ADVICE = (
    "Lower max_bond, or search for a better order with optimize=<seconds>. On a graph with few "
    "short loops, such as a random one, use tnad.beliefs"
)
_orders = BoundedCache(1_000_000)  # of moves


class ApproximationInfo(NamedTuple):
    """What `approximate` has cut. Under `jit` or `vmap` both are arrays, with no derivative.

    For a batch, each is the largest over its entries.

    Attributes:
        discarded_weight: The sum over all cuts of Σ dropped s² / Σ s². If a second order
            shows a larger relative error than its root, it is the square of that, up to 1.
        bond: The largest bond that a cut has left; with no cut, the largest up to `max_bond`.
    """

    discarded_weight: Any
    bond: Any


@public_linalg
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

    Where `max_bond` suffices, or cutting saves nothing, the result is `ncon`'s. Its derivatives are
    those of the number returned, and near the exact ones as `max_bond` grows.

    Args:
        tensors: Dense or symmetric, as for `ncon`. Integers are taken as floats.
        labels: As `ncon`'s `indices`.
        max_bond: The most singular values that a cut keeps.
        cutoff: Also drop those below this share of a bond's largest.
        forder: As for `ncon`.
        conj: As for `ncon`.
        hyper: As for `ncon`. Each entry of an open label on several tensors has cuts of its own.
        strip_exponent: Return `(mantissa, exponent)`, worth `mantissa * 10**exponent`, as `ncon`.
        return_info: Also return the `discarded_weight` and the largest `bond`.
        optimize: "auto"; seconds to spend on further orders; or a path or an optimiser as for
            `ncon`, whose order is followed.
        progress: Show a progress bar.
        backend: As for `ncon`.

    Returns:
        The result, or `(result, info)`.

    Raises:
        NetworkError: If labels and shapes do not make a network, or memory does not suffice.
        RuntimeError: If values that were dropped as tiny turn out to matter.
        OverflowError: If the result is too large for its type, without `strip_exponent`.
        FloatingPointError: If it is too small.
    """
    truncation = limits(max_bond := _checked_bond(max_bond), cutoff)
    given = {"optimize": optimize, "progress": progress, "backend": backend}
    options = current_options({name: x for name, x in given.items() if x is not None})
    xp, arrays, structures = operands = read_operands(as_list(tensors), backend)
    notation = label_lists(labels, len(arrays), None, forder, conj, hyper)
    shapes = checked_shapes(operands, notation)
    key = notation, shapes, max_bond, bool(cutoff), options.optimize
    order = _orders.remembered(key, 8 * len(arrays) + 100, partial(_planned, *key))
    _check_memory(order.peak // sparsity(operands), xp.dtype_name(arrays[0]))

    call = Call(
        order, structures, truncation, Wanted(strip_exponent, return_info, options.progress)
    )
    # The steps are contractions of their own, to which the user's options do not apply.
    with restored({"options": {}, "backend": backend or settings.backend}):
        data, report = call.run(xp, arrays)
        if settings.check_ties:
            data = xp.on_derivative(xp.on_derivative(data, 1, report.flag), 2, report.second_flag)
        if settings.rerun.measures_rates:
            data = measuring_also(data, arrays, report.flag, any_change)
        result = wrapped(call.structure, data)
        if strip_exponent:
            result = result, xp.asarray(report.exponent, real_dtype(xp.dtype_name(data)), data)
    info = ApproximationInfo(report.discarded_weight, report.bond)
    return (result, info) if return_info else result


def _checked_bond(max_bond: Any) -> int:
    if isinstance(max_bond, bool) or not hasattr(max_bond, "__index__"):
        raise TypeError(f"max_bond must be an integer, not {max_bond!r}")
    if operator.index(max_bond) < 1:
        raise ValueError(f"max_bond must be at least 1, not {max_bond}")
    return operator.index(max_bond)


def _planned(
    notation: LabelLists, shapes: Shapes, max_bond: int, has_cutoff: bool, optimize: Any
) -> Order:
    batch = Batch(read_labels(notation, shapes))
    simple, count = simple_network(batch.entry), len(shapes)
    bond = min(max_bond, _USUAL_BOND) if has_cutoff else max_bond
    start = partial(Sketch, simple, bond, has_cutoff)
    if optimize == "auto" or isinstance(optimize, float):
        sketch = best_order(blank := start(), 0.0 if optimize == "auto" else optimize)
        # Where no sweep stands out, as on a random graph, cuts are slow and lose much.
        is_irregular = not sketch or (blank.budget.is_spent and not sketch.is_exact)
        if is_irregular and (tree := exact_if_it_fits(batch.entry, simple)):
            return Order(batch, simple, [], SMALL_PEAK, max_bond, path_from_tree(tree), list)
        if sketch is None:
            raise NetworkError(
                f"even with its bonds cut this contraction is beyond any machine. {_ADVICE}"
            )
        # A cutoff may leave bonds much smaller than the sketch has them, and cost much less.
        if not (sketch.is_exact or has_cutoff):
            sketch = exact_if_no_dearer(simple, sketch)
    elif isinstance(optimize, tuple) and len(simple.inputs) > count:
        raise NetworkError(
            "approximate cannot follow a path if a label is shared by more than two tensors"
        )
    else:
        sketch = following(start(), choose_tree(simple, optimize))
    path = path_from_tree(tree_of(sketch, count)) if sketch.is_exact else None
    crosswise = cache(lambda: crosswise_order(start(), sketch).moves)
    uncut_bond = min(sketch.widest, max_bond)
    return Order(batch, simple, sketch.moves, sketch.peak, uncut_bond, path, crosswise)


def _check_memory(peak: int, dtype: str) -> None:
    nbytes, limit = _COPIES * peak * np.dtype(dtype).itemsize, machine_limit()
    if nbytes > limit.nbytes:
        raise NetworkError(
            f"even with its bonds cut this contraction needs {in_bytes(nbytes)}, more than "
            f"{limit}. {_ADVICE}"
        )
