"""An array or a `Tensor` as one matrix for each sector, and the same again from their factors."""

import math
from functools import wraps
from typing import Any, cast

import numpy as np

from tnad._backends.operation import Arrays
from tnad._backends.overloads import F
from tnad._backends.selection import backend_for, backend_named, backend_owning
from tnad._blocks.leg import Leg, bond_fault
from tnad._blocks.pattern import Axes
from tnad._config import config
from tnad._transforms.arguments import split_arrays
from tnad.linalg._algorithms import host
from tnad.linalg._input import checked_hermitian, checked_matrix
from tnad.linalg._matrices import adjoint, precision
from tnad.linalg._pipeline.like import old_columns, old_factors
from tnad.linalg._ties.guard import Role
from tnad.symmetric._data import data_of
from tnad.symmetric._matrices import SectorMatrices, square_fault
from tnad.symmetric._tensor import Tensor, checked_tensor

Factors = Arrays | None  # of one sector; None if it has no share of the new bond


def sectors_of(
    a: Any, caller: str, axes: tuple[Axes, ...] = (), is_hermitian: bool = False
) -> "DenseSectors | TensorSectors":
    """Checked. `axes` are those of the rows and of the columns, unless `a` is a matrix."""
    return (TensorSectors if isinstance(a, Tensor) else DenseSectors)(a, caller, axes, is_hermitian)


class DenseSectors:
    """A dense array is the case of one sector."""

    def __init__(self, a: Any, caller: str, axes: tuple[Axes, ...], is_hermitian: bool) -> None:
        self.caller, self.sides = caller, [[a.shape[i] for i in side] for side in axes]
        if axes:
            a = backend_owning(a).transpose(a, axes[0] + axes[1])
            a = a.reshape(*map(math.prod, self.sides))
        self.repeats = [1]
        self.matrices = [(checked_hermitian if is_hermitian else checked_matrix)(a, caller)]

    def shares(self, bond: Leg | None, pad: bool) -> None:
        refuse_leg(bond)

    def old_columns(self, like: Any, roles: tuple[Role, ...]) -> list[Arrays]:
        return [old_columns(like, roles, self.matrices[0], self.caller)]

    def joined(self, factors: list[Factors], *_: object) -> Arrays:
        (found,) = cast(list[Arrays], factors)
        if not self.sides:
            return found
        (left, *middle, right), (rows, columns) = found, self.sides
        return [left.reshape(*rows, len(right)), *middle, right.reshape(len(right), *columns)]


class TensorSectors:
    def __init__(self, a: Tensor, caller: str, axes: tuple[Axes, ...], is_hermitian: bool) -> None:
        found = hermitian_matrices_of(a, caller) if is_hermitian else matrices_of(a, caller, *axes)
        self.caller, self.found, self.matrices = caller, found, found.matrices
        self.repeats = found.repeats
        if not self.matrices:
            raise ValueError("the Tensor has no blocks, as its legs cannot add up to its charge")

    def shares(self, bond: Leg | None, pad: bool) -> list[int] | None:
        """Each sector's part of a bond that the user has fixed."""
        refuse_padding(bond, pad)
        return self.found.shares_of(bond) if bond else None

    def old_columns(self, like: Any, roles: tuple[Role, ...]) -> list[Arrays]:
        old = old_sectors(like, roles, self.found, self.caller)
        return [old.get(code, []) for code in self.found.bond_codes.tolist()]

    def joined(
        self, factors: list[Factors], roles: tuple[Role, ...], sizes: list[int], bond: Leg | None
    ) -> list[Tensor]:
        found = self.found
        bond = (bond.conj() if bond.dual else bond) if bond else found.bond(sizes)
        join = {Role.COLUMNS: found.left, Role.MATRIX: found.middle, Role.ROWS: found.right}
        return [join[role]([x and x[i] for x in factors], bond) for i, role in enumerate(roles)]


def refuse_leg(bond: Leg | None) -> None:
    if bond:
        raise TypeError(f"max_rank must be an integer or None for an array, not {bond!r}")


def refuse_padding(bond: Leg | None, pad: bool) -> None:
    if pad and not bond:
        raise TypeError(
            "pad is not available for block-sparse arrays; to fix the sectors of a Tensor's new "
            "bond, pass a Leg as max_rank"
        )


def small_sectors_on_numpy(f: F) -> F:
    """Each sector of a `Tensor` has its own shape, so numpy takes what jax would compile.

    A small array or `Tensor` on an accelerator also goes to the host, whole.
    """
    first = f.__code__.co_varnames[0]

    @wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        a = args[0] if args else kwargs.get(first)
        xp, data = data_of(a) if isinstance(a, Tensor) else (backend_owning(a), a)
        is_small = xp.name != "numpy" and host.suits(data)
        if not (is_small or (isinstance(a, Tensor) and xp.compiler())):
            return f(*args, **kwargs)
        arrays, template = split_arrays((args, kwargs))
        xp, is_small = backend_for(arrays), is_small and all(map(host.is_small, arrays))
        is_constant = not any(backend_owning(x).is_differentiated(x) for x in arrays)
        if is_small and xp.is_mutable and not is_constant:  # the derivatives stay on the host too
            args, kwargs = template([xp.moved(x, None) for x in arrays])
            with config(device="cpu"):
                arrays, template = split_arrays(f(*args, **kwargs))
            return template([xp.moved(x, xp.place_of([data])) for x in arrays])
        twin = backend_named("numpy") if is_small and is_constant else xp.twin_on_host(arrays)
        known = [backend_owning(x).known_value(x) for x in arrays] if twin else []
        if not twin or any(x is None for x in known):
            return f(*args, **kwargs)
        args, kwargs = template(known)
        with config(backend=twin.name, device=None):
            arrays, template = split_arrays(f(*args, **kwargs))
        return template([xp.asarray(x, like=data) for x in arrays])

    return cast(F, call)


def matrices_of(a: Tensor, caller: str, *groups: tuple[int, ...]) -> SectorMatrices:
    """Of a tensor whose known entries are finite. Without groups of axes it must have two legs."""
    if not groups and a.ndim != 2:
        raise ValueError(
            f"{caller} needs a Tensor with two legs, not {a.ndim}; fuse them, or use split"
        )
    found = SectorMatrices(a, *groups)
    xp, data = found.xp, found.xp.stop_gradient(found.data)
    if xp.known_value(xp.isfinite(data).all()) == False:  # noqa: E712  (or None, if it is traced)
        key = next(key for key, x in a.blocks.items() if not np.isfinite(xp.known_value(x)).all())
        raise ValueError(
            f"{caller} needs finite entries, but there is NaN or inf in the block {key}"
        )
    return found


def square_matrices_of(a: Tensor, caller: str) -> SectorMatrices:
    found = matrices_of(a, caller)
    if fault := square_fault(a._structure):
        raise ValueError(
            f"{caller} needs a Tensor with the legs [leg, leg.conj()] and no charge, but {fault}"
        )
    return found


def hermitian_matrices_of(a: Tensor, caller: str) -> SectorMatrices:
    """The Hermitian parts. The rest must be small beside the largest entry of any sector."""
    found = square_matrices_of(a, caller)
    if not found.matrices:
        return found
    xp, found.matrices = found.xp, [x * 0.5 + adjoint(x) * 0.5 for x in found.matrices]
    plain = xp.stop_gradient(found.data)
    skew = abs(plain - xp.stop_gradient(found.alike(found.matrices).data)).max()

    def refuse(_: int) -> None:
        raise ValueError(
            f"{caller} needs a Hermitian matrix, but a differs from its conjugate transpose by "
            "more than rounding; if that is meant, pass (a + a.conj().T) / 2"
        )

    is_skewed = skew > abs(plain).max() * (float(precision(plain).eps) ** 0.5 / 2)
    found.matrices[0] = xp.raise_if(found.matrices[0], is_skewed, xp.unless_probing(refuse))
    return found


def old_sectors(
    like: Any, roles: tuple[Role, ...], found: SectorMatrices, caller: str
) -> dict[int, Arrays]:
    """The `old_columns` of each sector of `like`'s bond, by its code."""
    if like is None:
        return {}
    xp, bonds, by_factor = found.xp, [], []
    for role, x in zip(roles, old_factors(like, len(roles), caller), strict=True):
        x = checked_tensor(x, f"like, if {caller} is given one,")
        data = xp.astype(xp.stop_gradient(xp.asarray(x.data, like=found.data)), found.data.dtype)
        old = matrices_of(x._with(data), f"{caller}'s like")
        if old.symmetry != found.symmetry:
            raise ValueError(f"like has the symmetry {old.symmetry}, not {found.symmetry}")
        if role is Role.COLUMNS:
            bonds.append(x.legs[1])
            by_factor.append(dict(zip(old.bond_codes.tolist(), old.matrices, strict=True)))
        elif role is Role.ROWS:
            bonds.append(x.legs[0])
            by_factor.append(
                dict(zip(old.row_codes.tolist(), map(adjoint, old.matrices), strict=True))
            )
    if len(bonds) > 1 and (fault := bond_fault(*bonds)):
        raise ValueError(f"the factors in like must share a bond, but {fault}")
    return {code: [x[code] for x in by_factor] for code in by_factor[0] if code in by_factor[-1]}
