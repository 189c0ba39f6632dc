"""The decompositions and matrix functions of symmetric tensors, sector by sector."""

from collections.abc import Callable
from functools import partial, wraps
from operator import mul
from typing import Any

import numpy as np

from tnad._backends.operation import Array, Arrays
from tnad._backends.overloads import overloads
from tnad._blocks.charges import as_codes
from tnad._blocks.leg import Leg, bond_fault, new_leg
from tnad._config import config
from tnad._flags import Severity, flag
from tnad._transforms.arguments import split_arrays
from tnad.linalg._eigh import eigh, truncated_eigh
from tnad.linalg._expm import expm
from tnad.linalg._functions import funm, matrix_power
from tnad.linalg._matrices import adjoint, identity, padded, precision
from tnad.linalg._pipeline.cut import Truncation
from tnad.linalg._pipeline.like import continued, old_factors, remembering
from tnad.linalg._pipeline.truncate import Truncated, eigh_of_blocks, svd_of_blocks
from tnad.linalg._polar import polar
from tnad.linalg._qr import qr
from tnad.linalg._split import checked_absorb, sides, split
from tnad.linalg._svd import ROLES, svd, svdvals, truncated_svd
from tnad.linalg._ties.guard import Role
from tnad.linalg._ties.openings import as_zero, watched
from tnad.linalg._ties.resolution import resolution
from tnad.symmetric._data import data_of
from tnad.symmetric._matrices import SectorMatrices, square_fault
from tnad.symmetric._tensor import Tensor, checked_tensor


def for_tensors(public: Callable, runs_users_code: bool = False) -> Callable[[Callable], Callable]:
    """`overloads`. Every sector has its own shape, so numpy takes what would need compiling."""

    def register(f: Callable) -> Callable:
        @wraps(f)
        def call(*args: Any, **kwargs: Any) -> Any:
            xp, data = data_of(args[0] if args else kwargs[f.__code__.co_varnames[0]])
            if runs_users_code or not xp.compiler():
                return f(*args, **kwargs)
            arrays, template = split_arrays((args, kwargs))
            if (twin := xp.twin_on_host(arrays)) is None:
                return f(*args, **kwargs)
            args, kwargs = template([xp.known_value(x) for x in arrays])
            with config(backend=twin.name, device=None):
                arrays, template = split_arrays(f(*args, **kwargs))
            return template([xp.asarray(x, like=data) for x in arrays])

        return overloads(public)(call)

    return register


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


def _hermitian(a: Tensor, caller: str) -> SectorMatrices:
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


def _each(
    f: Callable[[Array], Any],
    found: SectorMatrices,
    count: int,
    is_grave: Callable = lambda _: True,
) -> list[Arrays]:
    """The factors of each matrix, factor by factor.

    A sector that is all but zero beside the others looks sound on its own, so it gets a flag here.
    """
    xp, results = found.xp, []
    for a in found.matrices:
        if xp.orders(a):
            size, largest = (abs(xp.stop_gradient(x)).max() for x in (a, found.data))
            severity = Severity.GRAVE if is_grave(a) else Severity.MILD
            code = flag(
                severity, "a sector of a decomposed Tensor is all but zero", "drop it with a cutoff"
            )
            share = size / (largest + (largest == 0))
            code = ((size > 0) & (share < resolution(a).lost)) * code
            a = watched(a, code, partial(mul, as_zero(share)), largest=largest)
        results.append(f(a))
    return [[x[i] for x in results] for i in range(count)]


@for_tensors(svd)
def _svd(a: Tensor) -> tuple[Tensor, Array, Tensor]:
    u, s, vh = _each(svd, found := matrices_of(a, "svd"), 3)
    bond = found.bond([len(x) for x in s])
    return found.left(u, bond), found.vector(s), found.right(vh, bond)


@for_tensors(svdvals)
def _svdvals(a: Tensor) -> Array:
    found = matrices_of(a, "svdvals")
    return found.vector([svdvals(x) for x in found.matrices])


@for_tensors(eigh)
def _eigh(a: Tensor) -> tuple[Array, Tensor]:
    w, v = _each(eigh, found := _hermitian(a, "eigh"), 2, lambda _: False)
    return found.vector(w), found.left(v, found.bond([len(x) for x in w]))


@for_tensors(qr)
def _qr(a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    how = {} if mode == "reduced" else {"mode": mode}
    q, r = _each(
        lambda x: qr(x, **how), found := matrices_of(a, "qr"), 2, lambda x: len(x) > x.shape[1]
    )
    if not how:
        bond = found.bond([len(x) for x in r])
        return found.left(q, bond), found.right(r, bond)
    # The sectors of the rows that no column reaches are null space too.
    symmetry, leg = found.symmetry, a.legs[0]
    row_codes = as_codes(symmetry, leg._flows)
    reached = dict(zip(found.row_codes.tolist(), q, strict=True))
    q = [
        reached[c] if c in reached else identity(n, found.data)
        for c, n in zip(leg._flows, leg._sizes, strict=True)
    ]
    bond = new_leg(symmetry, symmetry._subtract(row_codes, found.code), leg._sizes, False)
    return found.tensor([leg], [bond.conj()], found.code, row_codes, q), found.right(r, bond)


@for_tensors(polar)
def _polar(a: Tensor, side: str = "right") -> tuple[Tensor, Tensor]:
    u, p = _each(lambda x: polar(x, side), found := matrices_of(a, "polar"), 2)
    leg, codes = (
        (a.legs[1].conj(), found.bond_codes) if side == "right" else (a.legs[0], found.row_codes)
    )
    return found.alike(u), found.tensor([leg], [leg.conj()], 0, codes, p)


@for_tensors(expm)
def _expm(a: Tensor) -> Tensor:
    found = square_matrices_of(a, "expm")
    return found.alike([expm(x) for x in found.matrices])


@for_tensors(funm, runs_users_code=True)
def _funm(a: Tensor, f: Callable[[Array], Array]) -> Tensor:
    found = _hermitian(a, "funm")
    return found.alike([funm(x, f) for x in found.matrices])


@for_tensors(matrix_power)
def _matrix_power(a: Tensor, p: Any, cutoff: float | None = None) -> Tensor:
    found = _hermitian(a, "matrix_power")
    if not found.matrices:
        return a
    xp = found.xp
    largest = found.vector([svdvals(xp.stop_gradient(x)) for x in found.matrices]).max()

    def power(x: Array) -> Array:
        """The largest value of all stands beside the sector's own, to set what is dropped."""
        size = len(x) + 1
        last = identity(size, x)[-1]
        beside = padded(padded(x, 0, size), 1, size) + largest * last[:, None] * last
        return matrix_power(beside, p, cutoff)[:-1, :-1]

    return found.alike([power(x) for x in found.matrices])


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


def _truncated(
    found: SectorMatrices,
    max_rank: Any,
    cutoff: Any,
    how: dict[str, Any],
    decompose: Callable[..., Truncated],
    roles: tuple[Role, ...],
    old: dict[int, Arrays],
) -> tuple[list[Any], Leg, tuple[Any, ...]]:
    """Each factor's parts, the new bond, and the info if it is wanted."""
    fixed = max_rank if isinstance(max_rank, Leg) else None
    truncation = Truncation.of(None if fixed else max_rank, cutoff, how)
    if not found.matrices:
        raise ValueError("the Tensor has no blocks, as its legs cannot add up to its charge")
    factors, sizes, info = decompose(
        remembering(truncation, *old.values()), fixed and found.shares_of(fixed)
    )
    factors = [
        x and continued(x, roles, old.get(code, []), truncation.width(found.data))
        for code, x in zip(found.bond_codes.tolist(), factors, strict=True)
    ]
    bond = (fixed.conj() if fixed.dual else fixed) if fixed else found.bond(sizes)
    parts = [[x and x[i] for x in factors] for i in (0, 1, -1)]
    return parts, bond, (info,) * truncation.return_info


def _split_matrices(
    name: str,
    found: SectorMatrices,
    max_rank: Any,
    cutoff: Any,
    absorb: str | None,
    how: dict[str, Any],
    like: Any = None,
) -> tuple[Any, ...]:
    (u, s, vh), bond, info = _truncated(
        found,
        max_rank,
        cutoff,
        how,
        lambda x, shares: svd_of_blocks(name, found.matrices, x, absorb, shares),
        ROLES,
        old_sectors(like, ROLES, found, name),
    )
    middle = [] if absorb else [found.middle(s, bond)]
    return found.left(u, bond), *middle, found.right(vh, bond), *info


@for_tensors(split)
def _split(
    tensor: Tensor,
    left_axes: Any,
    max_rank: Any = None,
    cutoff: Any = None,
    absorb: Any = "both",
    **how: Any,
) -> tuple[Any, ...]:
    found = matrices_of(tensor, "split", *sides(left_axes, tensor.ndim))
    return _split_matrices("split", found, max_rank, cutoff, checked_absorb(absorb), how)


@for_tensors(truncated_svd)
def _truncated_svd(
    a: Tensor, max_rank: Any = None, cutoff: Any = None, *, like: Any = None, **how: Any
) -> tuple[Any, ...]:
    return _split_matrices(
        "truncated_svd", matrices_of(a, "truncated_svd"), max_rank, cutoff, None, how, like
    )


@for_tensors(truncated_eigh)
def _truncated_eigh(
    a: Tensor,
    max_rank: Any = None,
    cutoff: Any = None,
    which: str = "magnitude",
    *,
    like: Any = None,
    **how: Any,
) -> tuple[Any, ...]:
    if which not in ("magnitude", "smallest", "largest"):
        raise ValueError(f"which must be 'magnitude', 'smallest' or 'largest', not {which!r}")
    found = _hermitian(a, "truncated_eigh")
    (v, w, _), bond, info = _truncated(
        found,
        max_rank,
        cutoff,
        how,
        lambda x, shares: eigh_of_blocks(found.matrices, x, which, shares),
        (Role.COLUMNS, Role.MATRIX),
        old_sectors(like, (Role.MATRIX, Role.COLUMNS), found, "truncated_eigh"),
    )
    return found.middle(w, bond), found.left(v, bond), *info
