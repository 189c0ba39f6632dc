"""Functions of a Hermitian matrix, differentiated by divided differences.

With a = v diag(λ) vᴴ, (vᴴ df v)ᵢⱼ = (vᴴ da v)ᵢⱼ (f(λᵢ) − f(λⱼ)) / (λᵢ − λⱼ): the theorem of
Daleckii and Krein. See Higham, Functions of Matrices (SIAM, 2008), section 3.2.
"""

import numbers
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_owning
from tnad._config import transforming
from tnad._flags import Severity, flag
from tnad._transforms.derivatives import jvp
from tnad.linalg._algorithms import eigh_of
from tnad.linalg._algorithms.spectrum import Spectrum
from tnad.linalg._input import checked_hermitian, public_linalg
from tnad.linalg._matrices import adjoint, is_complex, positions, precision, reciprocal
from tnad.linalg._pipeline.cut import Truncation
from tnad.linalg._ties.openings import lifting, watched
from tnad.linalg._ties.resolution import noise_floor
from tnad.numpy import asarray
from tnad.symmetric._matrices import repeated

_MIXES_VALUES = flag(
    Severity.FINAL,
    "funm's f must act on each eigenvalue alone, but its result for one depends on the others",
    "apply what they share outside funm, as in funm(a, exp) / trace(funm(a, exp))",
)
_NO_SLOPE = flag(
    Severity.GRAVE, "funm's f has no finite slope at an eigenvalue", "make f smooth there"
)
_AT_ZERO = flag(
    Severity.GRAVE,
    "matrix_power has eigenvalues that are zero, where this power has no derivative",
    "pass a cutoff, if they are to stay dropped",
)


@public_linalg
def funm(a: Any, f: Callable[[Array], Array]) -> Array:
    """A function of a Hermitian matrix, with first and second derivatives that are exact at ties.

    Args:
        a: A Hermitian matrix, real or complex.
        f: An elementwise function of the real eigenvalues, written with `tnad.numpy`. It may be
            complex, and may close over other values that are differentiated.
    """
    return function_of_sectors([checked_hermitian(a, "funm")], [1], f)[0]


def function_of_sectors(
    matrices: Arrays, repeats: list[int], f: Callable[[Array], Array]
) -> Arrays:
    """`f` sees the eigenvalues of all the matrices at once, each so many times."""
    xp, matrices = backend_owning(matrices[0]), list(matrices)
    spectra = [eigh_of(xp.stop_gradient(a)) for a in matrices]
    parts = [repeated(own, n) for (own, _), n in zip(spectra, repeats, strict=True)]
    ends = list(accumulate(map(len, parts), initial=0))
    values = xp.concatenate(parts, 0) if len(parts) > 1 else parts[0]
    places = list(map(slice, ends, ends[1:], repeats))
    with transforming(xp.name):
        derivatives = [asarray(f(values))]
        if derivatives[0].shape != values.shape:
            raise ValueError(
                f"f must act on each eigenvalue, but for {len(values)} of them it returned "
                f"shape {tuple(derivatives[0].shape)}"
            )
        if any(map(xp.orders, matrices)):
            rising, falling = xp.compiled(_two_directions)(values)
            found = jvp(lambda x: jvp(f, (x,), (rising,)), (values,), (falling,))
            higher, flags = xp.compiled(_slope_and_curvature)(rising, *found[0][1:], *found[1])
            derivatives += higher
            has_no_slope = ~xp.isfinite(xp.stop_gradient(found[0][1]))
            for i, (spectrum, at) in enumerate(zip(spectra, places, strict=True)):
                a = xp.on_derivative(matrices[i], 1, flags[-1])
                for order, code in enumerate(flags[:-1], 1):
                    a = watched(a, code, _moving(*spectrum, has_no_slope[at]), order)
                matrices[i] = a
    sectors = zip(matrices, spectra, places, strict=True)
    return [_apply(a, *spectrum, [x[at] for x in derivatives]) for a, spectrum, at in sectors]


def _moving(values: Array, basis: Array, which: Array) -> Callable[[Array], Array]:
    """For `watched`: the changes that move these eigenvalues."""
    return lambda noise: lifting(Spectrum(basis, values, adjoint(basis)), noise, which)


def _two_directions(values: Array) -> tuple[Array, Array]:
    xp = backend_owning(values)
    rising = 1 + xp.astype(positions(len(values), values), values.dtype) / len(values)
    return rising, 1 / rising


def _slope_and_curvature(
    rising: Array, along_rising: Array, along_falling: Array, curvature: Array
) -> tuple[Arrays, Arrays]:
    """f′ and f″, and the flags of f′, f″ and f. If f mixes values, its two slopes differ."""
    xp, slope = backend_owning(rising), along_rising / rising
    plain, again = xp.stop_gradient(slope), xp.stop_gradient(along_falling) * rising
    has_slope, has_curvature = xp.isfinite(plain), xp.isfinite(xp.stop_gradient(curvature))
    sizes = xp.where(has_slope, abs(plain), 0)
    mixes = (
        abs(plain - again) > float(precision(rising).eps) ** 0.5 * (sizes + sizes.mean())
    ).any()
    finite = [xp.where(has_slope, slope, 0), xp.where(has_curvature, curvature, 0)]
    return finite, [
        ~has_slope.all() * _NO_SLOPE,
        ~has_curvature.all() * _NO_SLOPE,
        mixes * _MIXES_VALUES,
    ]


@public_linalg
def matrix_power(a: Any, p: Any, cutoff: float | None = None) -> Array:
    """A real power of a Hermitian matrix, with first and second derivatives that are exact at ties.

    Args:
        a: A Hermitian matrix. Unless `p` is an integer, it must be positive semidefinite.
        p: The exponent. It may be a scalar array, and be differentiated.
        cutoff: Eigenvalues whose magnitude is below this share of the largest are dropped: they
            give 0 whatever `p` is, as in a pseudo-inverse. By default those at the level of
            rounding noise are dropped, unless `p` is 0, 1, 2, ...
    """
    cutoff = Truncation(cutoff=cutoff).cutoff
    a = checked_hermitian(a, "matrix_power")
    xp = backend_owning(a)
    values, basis = eigh_of(xp.stop_gradient(a))
    p, known = _checked_exponent(p, values)
    # In units of the largest value, so that no derivative overflows on the way.
    unit = abs(values).max()
    unit = unit + (unit == 0)
    x = values / unit
    floor = noise_floor(x, len(a))

    if known is not None and known >= 0 and known.is_integer() and cutoff is None:
        kept = abs(x) >= 0
    else:
        kept = abs(x) > floor if cutoff is None else (abs(x) >= cutoff) & (x != 0)
    if known is not None and not known.is_integer():
        kept = kept & ((x > 0) | (x < -32 * floor))  # rounding can make a zero negative
        if (lowest := xp.known_value(values[0] * kept[0])) is not None and lowest < 0:
            raise ValueError(
                f"matrix_power with p = {known:g} needs a positive semidefinite matrix, but an "
                f"eigenvalue is {float(lowest):.3g}; drop it with cutoff, or use funm"
            )

    if cutoff is None and xp.orders(a):
        for order in (1, 2):
            is_flat = False if known is None else known > order
            code = ~kept.all() * (0 if is_flat else _AT_ZERO)
            a = watched(a, code, _moving(values, basis, ~kept), order)

    base = xp.where(kept, x, 1)
    derivatives = [base**p * kept]
    for factor, lowered in [(p, p - 1), (p * (p - 1), p - 2)] if xp.orders(a) else []:
        # A polynomial's derivatives end in zeros, even at x = 0.
        vanishes = isinstance(factor, float) and factor == 0
        derivatives.append(base * 0 if vanishes else factor * base**lowered * kept)
    return _apply(a / unit, x, basis, derivatives) * unit**p


def _checked_exponent(p: Any, values: Array) -> tuple[Any, float | None]:
    """The exponent as a float or a scalar like `values`, and its value if that is known."""
    xp = backend_owning(values)
    if isinstance(p, numbers.Real):
        p = known = float(p)
    else:
        with transforming(xp.name):
            p = asarray(p)
        if p.ndim or is_complex(p):
            raise TypeError("p must be one real number; for a complex power, use funm")
        p, known = xp.astype(p, values.dtype), xp.known_value(p)
    if known is not None and not abs(known) < float("inf"):
        raise ValueError(f"p must be finite, not {known}")
    return p, None if known is None else float(known)


def _apply(a: Array, values: Array, basis: Array, derivatives: list[Array]) -> Array:
    xp = backend_owning(a)
    order = xp.orders(a)
    change = xp.change_of(a) if order else None
    return xp.compiled(_series)(change, values, basis, derivatives, order=order)


def _series(
    change: Array, values: Array, basis: Array, derivatives: list[Array], *, order: int
) -> Array:
    """f(a + change) to this order, from f and its first two derivatives at a's eigenvalues."""
    xp = backend_owning(basis)
    scaled = basis * derivatives[0]
    basis = xp.astype(basis, scaled.dtype)
    if not order:
        return scaled @ adjoint(basis)

    f, slope, curvature = derivatives
    gaps = values[:, None] - values
    close = _too_close_to_divide(values, *map(xp.stop_gradient, derivatives))
    inverse_gaps = reciprocal(gaps, ~close)
    near = gaps * close
    coupling = adjoint(basis) @ xp.astype(change, basis.dtype) @ basis

    # The divided differences f[i, j], and then f[i, i, j].
    first = inverse_gaps * (f[:, None] - f) + close * (slope[:, None] + slope) / 2
    first = first - near * (curvature[:, None] - curvature) / 12
    shift = first * coupling
    if order > 1:
        second = inverse_gaps * (slope[:, None] - first)
        second = second + close * (2 * curvature[:, None] + curvature) / 6
        within = (second * coupling) @ coupling + coupling @ (second.T * coupling)
        # Between values that stand apart, it is enough that f(a) commutes with a.
        shift = shift + close * within / 2 + inverse_gaps * (shift @ coupling - coupling @ shift)
    return (scaled + basis @ shift) @ adjoint(basis)


def _too_close_to_divide(values: Array, f: Array, slope: Array, curvature: Array) -> Array:
    """The pairs of values between which f's Taylor series is better than a difference quotient.

    That depends on f: 1e-10 and 2e-10 are close for the exponential, but not for the logarithm.
    """
    eps = float(precision(values).eps)
    gaps = values[:, None] - values
    largest = abs(values).max()

    def trapezoid_error(g: Array, derivative: Array) -> Array:
        return abs(g[:, None] - g - gaps * (derivative[:, None] + derivative) / 2)

    sizes = abs(f) + abs(values * slope)
    rounding = eps * (
        sizes[:, None] + sizes + abs(f).max() * (abs(gaps) / (largest + (largest == 0)))
    )
    error = trapezoid_error(f, slope) + abs(gaps) * trapezoid_error(slope, curvature)
    # f may round worse than its size suggests, as exp(x) − 1 does near 0.
    straight = abs(gaps * curvature) + abs(slope[:, None] - slope) < eps**0.4 * abs(slope)
    nearby = abs(gaps) <= 8 * eps**0.25 * backend_owning(values).where(largest > 1, largest, 1)
    return nearby & ((error <= 256 * rounding) | (straight & straight.T))
