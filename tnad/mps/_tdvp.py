"""Two-site TDVP, by Haegeman et al., Phys. Rev. B 94, 165116 (2016), with expanded bonds."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import tnad
import tnad.numpy as tnp
from tnad.linalg import expm_multiply, split
from tnad.mps._chain import (
    Array,
    Hamiltonian,
    State,
    checked_norm,
    epsilon,
    joined,
    left_canonical,
    mirrored,
    one_beside,
    times,
)
from tnad.mps._checks import check_counts
from tnad.mps._hamiltonian import root_mean_square
from tnad.mps._sweep import (
    SMALL,
    Sweep,
    check_problem,
    complete_basis,
    coordinates,
    one_site_hamiltonian,
    two_site_hamiltonian,
)
from tnad.symmetric import Tensor, fuse


@tnad.uncompiled
def evolve(
    hamiltonian: Hamiltonian,
    state: State,
    time: Any,
    steps: int,
    max_bond: int,
    *,
    cutoff: float = 1e-7,
) -> State:
    """exp(−i time H) times the state. It can be differentiated by all three.

    Args:
        hamiltonian: H.
        state: Any state, a product state too.
        time: A real or complex number. `-1j * beta` gives exp(−beta H), and the norm that results.
        steps: How many to take. The error falls as their square, or faster. A long imaginary time
            gets more, if so few would overflow.
        max_bond: The most states on a bond.
        cutoff: Schmidt values under this share of the largest are dropped. Up to 1e-7 they count as
            zeros, whose slopes tnad's transforms find, and a framework's own transform refuses.
    """
    check_problem(hamiltonian, state, max_bond)
    check_counts(steps=steps)
    if tnp.shape(time) != () or (isinstance(time, float | complex) and not np.isfinite(time)):
        raise ValueError(f"time must be one finite number, not {time}")
    if not 0 < cutoff < 1:
        raise ValueError(f"cutoff must lie between 0 and 1, not {cutoff}")
    eps = epsilon(*state.tensors, *hamiltonian.tensors)
    steps = max(steps, _steps_in_range(hamiltonian, time, eps))
    half = -0.5j * time / steps
    half = half.real if isinstance(half, complex) and not half.imag else half
    before, chain, after = _without_ends(state, hamiltonian, min(max_bond, SMALL))
    last, log_norm = len(chain.tensors) - 1, state.log_norm
    truncated = partial(split, left_axes=[0, 1], cutoff=cutoff, only_zeros=cutoff <= 1e-7)
    tol = max(cutoff / 1e4 if last else 0, eps**0.75)  # a lone site is never cut
    exponential = partial(expm_multiply, hermitian=True, tol=tol)

    def cut(x: Array, i: int, expands: bool) -> Array:
        """Makes site i an isometry, and returns the rest of `x`."""
        basis, values, _ = truncated(x, max_rank=max_bond, absorb=None)
        if expands and hamiltonian.reach > 1:
            more = chain.channels_on(i, joined(basis, values))
            basis = _expanded(basis, more, max_bond, truncated)
        chain.tensors[i] = basis
        chain.passed(i)
        return coordinates(basis, x)

    for i in range(last):
        chain.tensors[i + 1] = joined(cut(chain.tensors[i], i, True), chain.tensors[i + 1])
    for remaining in range(2 * steps - 1, -1, -1):
        chain.turn()
        site = chain.tensors[0]
        for i in range(last):
            if i:
                site = exponential(one_site_hamiltonian, site, *chain.around(i, 1), t=-half)
            pair = joined(site, chain.tensors[i + 1])
            pair = exponential(two_site_hamiltonian, pair, *chain.around(i, 2), t=half)
            site = cut(pair, i, remaining > 0)
        if not last:
            site = exponential(one_site_hamiltonian, site, *chain.around(0, 1), t=half)
        norm = checked_norm(tnp.linalg.norm(site))
        chain.tensors[last], log_norm = site / norm, log_norm + tnp.log(norm)
    return State([*before, *chain.tensors, *after], log_norm)


def _steps_in_range(hamiltonian: Hamiltonian, time: Any, eps: float) -> int:
    """So many that the norm stays finite, and a backward step does not blow rounding up."""
    tensors, time = tnad.stop_gradient((hamiltonian.tensors, time))
    if not (beta := abs(complex(time).imag)):
        return 1
    longest = 8 if eps < 1e-10 else 2  # in units of 1 / the typical size of an eigenvalue
    return math.ceil(min(10_000, beta * float(root_mean_square(tensors)) / longest))


def _without_ends(
    state: State, hamiltonian: Hamiltonian, most: int
) -> tuple[list[Array], Sweep, list[Array]]:
    """The sites at each end whose bases can be complete, and between them a right-canonical chain.

    On a complete basis the forward and backward steps cancel, so those sites need none.
    """
    unit, counts = one_beside(hamiltonian.tensors[0]), []
    chain = Sweep([times(x, unit) for x in state.tensors], hamiltonian.tensors)
    length = len(state.tensors)
    for limit in (length // 2, (length - 1) // 2):
        i, tensors = 0, chain.tensors
        while i < limit and tensors[i].shape[0] * tensors[i].shape[1] <= most:
            basis = complete_basis(tensors[i])
            tensors[i : i + 2] = basis, joined(coordinates(basis, tensors[i]), tensors[i + 1])
            chain.passed(i)
            i += 1
        counts.append(i)
        chain.turn()
    a, b = counts[0], length - counts[1]
    middle = mirrored(left_canonical(mirrored(chain.tensors[a:b])))
    beyond = chain.environments[a], chain.environments[b]
    return chain.tensors[:a], Sweep(middle, hamiltonian.tensors[a:b], beyond), chain.tensors[b:]


def _expanded(basis: Array, more: Array, max_bond: int, truncated: Callable) -> Array:
    """The basis, and the states to which the left parts of the terms lead from it.

    Without them, two sites cannot see what a term does that reaches past them.
    """
    rank = basis.shape[2]
    most = min(rank + max(rank, SMALL), max_bond + max(max_bond // 4, 4))
    more = fuse(more, [2, 3]) if isinstance(more, Tensor) else more.reshape(*more.shape[:2], -1)
    more = more - joined(basis, coordinates(basis, more))
    return truncated(tnp.concatenate([basis, more / 2], 2), max_rank=most, absorb="right")[0]
