"""The first derivative where a cut falls among zeros, as it does at a zero coupling.

If a change lifts one, the derivative goes through the check of tnad's transforms. That happens in
here, so it serves the frameworks' own transforms too.
"""

from collections.abc import Callable

import numpy as np

from tnad._approximate.contraction import Outcome
from tnad._approximate.scale import scaled
from tnad._backends.operation import Array, Arrays, of_some
from tnad._backends.selection import backend_named
from tnad._config import config, settings
from tnad._flags import Severity, flag
from tnad._transforms.custom import custom_op
from tnad._transforms.derivatives import jvp, vjp
from tnad.linalg._ties.openings import any_change, watched

_ZEROS = flag(Severity.MILD, "approximate cuts a bond among zeros", "pass another max_bond")


def with_zeros_checked(run: Callable[[Arrays], Outcome], arrays: Arrays, outcome: Outcome) -> Array:
    """The result in `outcome`, which is `run` of numpy's arrays, with a checked derivative."""
    xp, (result, report), rng = backend_named("numpy"), outcome, np.random.default_rng(0)
    moving = [i for i, x in enumerate(arrays) if xp.is_differentiated(x)]
    plain = [xp.stop_gradient(x) + np.float64(0) for x in arrays]  # single precision has no room
    of_moving, xs = of_some(run, plain, moving), [plain[i] for i in moving]
    value, centre = (xp.stop_gradient(result), report) if result.dtype.char in "dD" else run(plain)
    value = scaled(value, centre.exponent - report.exponent)

    def at(xs: Arrays) -> Outcome:
        found, nearby = of_moving(xs)
        return scaled(found, nearby.exponent - report.exponent), nearby

    # Entries move in proportion to themselves. A tiny one may stand for a zero, and move further;
    # or be all that counts, as in a cold frustrated magnet, where the value would then leap.
    for tiny in (1e-8, 0, -1):
        sizes = [np.where(abs(x) <= tiny * _largest(x), _largest(x), abs(x)) for x in xs]
        shifts = [3e-6 * size * rng.uniform(-1, 1, size.shape) for size in sizes]
        with xp.rerunning(lowers_cutoffs=True):
            up, nearby = at([*map(np.add, xs, shifts)])
            if abs(nearby.volume - centre.volume) < 1 and centre is report:
                return result  # the values merely fall off
            down = at([*map(np.subtract, xs, shifts)])[0]
        change, bend = (abs(x).max(initial=0) for x in (up - down, up + down - 2 * value))
        if bend <= 1e-3 * change or max(change, bend) <= 1e-3 * abs(value).max(initial=0):
            break

    def with_flags(*xs: Array) -> Array:
        code = _ZEROS * (not settings.rerun.is_fine)
        units = [np.where(size > 0, size, np.inf) for size in sizes]
        return at([watched(x, code, any_change, 1, y) for x, y in zip(xs, units, strict=True)])[0]

    @config(backend="numpy")
    @xp.rerunning(is_fine=False)
    def checked(derivative: Callable[[], Array]) -> Array:
        return derivative()

    return custom_op(
        lambda *_: xp.stop_gradient(result),
        vjp=lambda cotangent, *_: checked(lambda: vjp(with_flags, *xs)[1](cotangent)),
        jvp=lambda tangents, *_: checked(lambda: jvp(with_flags, xs, tangents)[1]),
    )(*(arrays[i] for i in moving))


def _largest(x: np.ndarray) -> float:
    return abs(x).max(initial=0) or 1
