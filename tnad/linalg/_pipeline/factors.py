"""The factors of one matrix, from its spectrum and the rule for their derivative."""

from typing import Any

import numpy as np

from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning
from tnad.linalg._algorithms.spectrum import Spectrum
from tnad.linalg._matrices import adjoint, padded
from tnad.linalg._rules.eigh_series import eigh_series
from tnad.linalg._rules.remainder import Remainder
from tnad.linalg._rules.svd_series import svd_series
from tnad.linalg._ties.bond import Bond, Form
from tnad.linalg._ties.guard import Role
from tnad.linalg._ties.resolution import Resolution, are_tied, noise_floor, resolution


def leading_factors(
    a: Array,
    spectrum: Spectrum,
    how: Resolution,
    count: int,
    rank: Any = None,
    is_signed: bool = False,
    **absorbing: Any,
) -> Arrays:
    """`count` columns of `[v, w]` or `[u, s, vh]`, with zeros past `rank`. See `svd_series`."""
    xp, (u, values, vh, following) = backend_owning(a), spectrum
    is_solved_for = following is not None and xp.orders(a)
    constants = how, rank, _remainder(a, spectrum, count, is_signed) if is_solved_for else None
    if is_signed:
        return [*xp.expand(eigh_series, a, values, u, *constants, count=count)][::-1]
    if type(a) is np.ndarray:  # a Tensor has many small sectors
        return [*svd_series(None, 0, u, values, vh, *constants, count=count, **absorbing)]
    return [*xp.expand(svd_series, a, u, values, vh, *constants, count=count, **absorbing)]


def whole(
    name: str, a: Array, spectrum: Spectrum, is_signed: bool = False, only_values: bool = False
) -> tuple[Array, ...]:
    """`(v, w)` or `(u, s, vh)`, with the values as a vector, which has no room for their mixing."""
    xp, how, values = backend_owning(a), resolution(a), spectrum.values
    form = Form(name, max(a.shape), how, is_signed=is_signed)
    bond = Bond(form, values) if xp.orders(a) else None
    a = bond.watched(a, spectrum) if bond else a
    how = how._replace(multiplet=0.0 if is_signed else how.tie)
    u, s, *vh = leading_factors(a, spectrum, how, len(values), None, is_signed)
    if not bond:
        return u, values, *vh
    values = xp.real(xp.diag(s))
    if is_signed:
        return tuple(bond.guarded([values, u], (Role.VECTOR, Role.COLUMNS))[::-1])
    if only_values:
        return u, *bond.guarded([values], (Role.VECTOR,)), *vh
    return tuple(bond.guarded([u, values, *vh], (Role.COLUMNS, Role.VECTOR, Role.ROWS)))


def _remainder(a: Array, spectrum: Spectrum, count: int, is_signed: bool) -> Remainder:
    """What stands for the values that are not listed."""
    xp, (u, values, vh, following) = backend_owning(a), spectrum
    a, kept = xp.stop_gradient(a), values[:count]
    floor = noise_floor(xp.maximum(abs(values), abs(a).max()), max(a.shape))
    if is_signed:
        return Remainder(a, u, kept, ~are_tied(kept, following, 0, floor), floor)
    v = adjoint(vh)
    both = xp.concatenate([padded(u, 1, 2 * len(vh)), xp.concatenate([v * 0, v], 1)], 0)
    return Remainder(a, both, kept, kept > floor, floor)
