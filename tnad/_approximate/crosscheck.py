"""Finds out whether the cuts have lost more than their weights show.

A cut sees only the tensors near it. What it drops, even as rounding, can be what the rest of the
network favours: in a cold frustrated magnet, the best state of one half is not the ground state.
"""

from collections.abc import Callable
from math import expm1

import numpy as np

from tnad._approximate.contraction import Outcome, Report
from tnad._approximate.rivals import has_signs, log_lower_bound, without_signs
from tnad._approximate.scale import in_standard_form, scaled
from tnad._backends.operation import Arrays
from tnad._backends.selection import backend_owning
from tnad._network.network import Network

_LOW_OVERLAP, _FAIR_OVERLAP, _HIGH_OVERLAP = 1e-3, 0.9, 0.99
_NEGLIGIBLE_ERROR, _LARGEST_ERROR = 1e-7, 5e-4
_NO_LOSS, _PLAIN_LOSS = 1e-12, 1e-2  # discarded weights that say so
_CONTRAST = 5
_GROWTH = 100  # an error may be so many times what was dropped


def crosschecked(
    outcome: Outcome,
    crosswise: Callable[[Arrays], Outcome],
    arrays: Arrays,
    shows_weight: bool,
    dense: Network | None,
) -> Report:
    """The report, with a discarded weight that covers any error found. A large one raises."""
    xp, report = (
        backend_owning(arrays[0]),
        _by_rivals(outcome, dense, arrays) if dense else outcome[1],
    )
    weight, eps = outcome[1].discarded_weight, float(np.finfo(xp.dtype_name(arrays[0])).eps)
    dropped = weight**0.5 + eps
    # The two sides of a bond favour different states. An error grows by up to 1 / overlap.
    is_frustrated = report.least_overlap < min(_LOW_OVERLAP, dropped / _NEGLIGIBLE_ERROR)
    is_frustrated &= weight < _PLAIN_LOSS
    # One state is left, and its rivals are lost in rounding, as in an ordered magnet in a field.
    is_frozen = report.median_overlap > _HIGH_OVERLAP and dropped < 10 * _GROWTH * eps
    is_frozen = is_frozen and any(map(_has_contrast, map(xp.to_numpy, arrays)))
    if not (is_frustrated or is_frozen or (shows_weight and weight < _NO_LOSS)):
        return report

    arrays = [xp.stop_gradient(x) for x in arrays]
    error = _difference(outcome, second := crosswise(arrays))
    can_cancel = any(map(has_signs, map(xp.to_numpy, arrays)))
    if not (can_cancel or error or xp.to_numpy(outcome[0]).any()):
        # Both give zero, which is right only if every term is.
        support = crosswise([xp.astype(x != 0, x.dtype) for x in arrays])[0]
        error = float(xp.to_numpy(support).any())
    if not is_frustrated and min(error, 1) < _GROWTH * second[1].discarded_weight ** 0.5:
        return report  # the loss is the second order's
    # A sum that cancels, as by a symmetry, is rightly noise in any order.
    can_cancel = can_cancel and not (dense and without_signs(dense, [*map(xp.to_numpy, arrays)]))
    found = _with_error(outcome[1], error, "a second order", is_frustrated or not can_cancel)
    return max(report, found, key=lambda x: x.discarded_weight)


def _by_rivals(outcome: Outcome, network: Network, arrays: Arrays) -> Report:
    """A sum with no negative term is no less than some of its terms."""
    xp, (result, report) = backend_owning(arrays[0]), outcome
    if report.least_overlap > _LOW_OVERLAP and report.median_overlap < _FAIR_OVERLAP:
        return report
    if not (tensors := without_signs(network, [*map(xp.to_numpy, arrays)])):
        return report
    rounding = 10 * np.finfo(tensors[0].dtype).eps * len(tensors)
    with np.errstate(divide="ignore"):
        found = np.log(float(abs(xp.to_numpy(result)).sum())) + report.exponent * np.log(10)
    if (bound := log_lower_bound(network, tensors, found)) <= found + rounding:
        return report
    return _with_error(report, expm1(min(bound - found, 18)), "a sum of a few of its terms", True)


def _with_error(report: Report, error: float, witness: str, may_raise: bool) -> Report:
    weight = report.discarded_weight
    if may_raise and error > max(_LARGEST_ERROR, _GROWTH * weight**0.5):
        raise RuntimeError(
            "approximate has lost its result: values that its cuts dropped as tiny or as rounding "
            f"matter later, as in a cold magnet. The discarded weight is only {weight:.0e}, "
            f"yet {witness} shows a relative error of {error:.0e}. Raise "
            "max_bond, the precision or the temperature; contract exactly with tnad.ncon; or for "
            "an ordered phase, try tnad.beliefs"
        )
    return report._replace(discarded_weight=max(weight, min(error, 1) ** 2))


def _has_contrast(tensor: np.ndarray) -> bool:
    """Tensors whose entries are all alike also leave one state, but it has no rivals."""
    return bool(tensor.size and tensor.real.min() < np.abs(tensor).max() / _CONTRAST)


def _difference(*outcomes: Outcome) -> float:
    """Relative to the smaller result, and no more than about 1e8."""
    (a, of_a), (b, of_b) = (
        in_standard_form(backend_owning(x).to_numpy(x), report.exponent) for x, report in outcomes
    )
    if not (a.any() and b.any()):
        return float(a.any() or b.any())
    b = scaled(b, np.clip(of_b - of_a, -8, 8))
    return float(abs(a - b).max() / min(abs(a).max(), abs(b).max()))
