"""Two-site DMRG, with the perturbed density matrix of White, Phys. Rev. B 72, 180403 (2005)."""

import math
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import tnad
import tnad.numpy as tnp
from tnad.linalg import eigs, split
from tnad.mps._annealing import perturbed
from tnad.mps._chain import (
    Array,
    Hamiltonian,
    State,
    epsilon,
    joined,
    left_canonical,
    like,
    normalised,
    sandwich,
    site_legs,
    times,
    total_charge,
)
from tnad.mps._checks import check_counts, without_derivative
from tnad.mps._hamiltonian import root_mean_square
from tnad.mps._measurements import entropies, expectation, overlap
from tnad.mps._sites import Site
from tnad.mps._states import random_state
from tnad.mps._sweep import (
    SMALL,
    Sweep,
    check_problem,
    complete_basis,
    coordinates,
    twisted,
    two_site_hamiltonian,
)

# The random term beside the Hamiltonian, and its sweeps. A moved particle takes two to settle.
_ANNEALING = {0.3: 1, 0.03: 2}
_NO_DERIVATIVE = (
    "dmrg gives the first derivative of its energy by the Hamiltonian, and none of its state. "
    "Use finite differences, or tnad.stop_gradient to hold the state fixed"
)


class _Options(NamedTuple):
    max_bond: int
    tol: float | None
    max_sweeps: int
    noise: float
    on_fail: str
    callback: Callable[[float, State], object] | None
    progress: bool


def dmrg(
    hamiltonian: Hamiltonian,
    state: State,
    max_bond: int,
    orthogonal_to: Iterable[State] = (),
    *,
    tol: float | None = None,
    max_sweeps: int = 100,
    noise: float = 1e-3,
    on_fail: str = "raise",
    callback: Callable[[float, State], object] | None = None,
    progress: bool = False,
) -> tuple[Array, State]:
    """The lowest energy with the charge of `state`, and the normalised state that has it.

    The energy has its first derivative by the Hamiltonian. Other derivatives raise.

    Args:
        hamiltonian: What to minimise.
        state: Where to start.
        max_bond: The most states on a bond. Bonds grow to it while that lowers the energy.
        orthogonal_to: States to avoid, such as the lower ones, to find an excited state.
        tol: Stop when a sweep changes the energy by less than this share of it. None means 1e-12,
            but also stops at a tenth of the error that cutting one bond to `max_bond` makes.
        max_sweeps: The most sweeps, each there and back.
        noise: How strongly the first sweeps mix extra states into each bond. Unless it is 0, a
            weakly entangled result is also annealed, to get it out of a local minimum.
        on_fail: "raise", or "warn" to return the last sweep's result.
        callback: Gets the energy and the state after each sweep.
        progress: Whether to show a progress bar.

    Raises:
        RuntimeError: If the energy is still changing after `max_sweeps`.
    """
    others = [orthogonal_to] if isinstance(orthogonal_to, State) else list(orthogonal_to)
    check_problem(hamiltonian, state, max_bond, *others)
    check_counts(max_sweeps=max_sweeps)
    if on_fail not in ("raise", "warn"):
        raise ValueError(f"on_fail must be 'raise' or 'warn', not {on_fail!r}")
    if not (tol is None or 0 < tol < 1) or not 0 <= noise < 1:
        raise ValueError(f"tol and noise must lie between 0 and 1, but they are {tol} and {noise}")
    others = [x for x in others if total_charge(x) == total_charge(state)]
    options = _Options(max_bond, tol, max_sweeps, noise, on_fail, callback, progress)
    found = _converged(options, *tnad.stop_gradient((hamiltonian, state, others)))
    return _with_derivative(hamiltonian, state, others, *found)


@tnad.uncompiled
def _converged(
    options: _Options, hamiltonian: Hamiltonian, state: State, others: list[State]
) -> tuple[State, float, float]:
    """The state, the share by which its energy may be off, and the size of a typical energy."""
    max_bond, tol, max_sweeps, noise, on_fail, callback, progress = options
    search, rng = _Search(hamiltonian, state, others), np.random.default_rng(0)
    anneals = int(noise > 0 and len(state.tensors) > 2)  # two sites are solved whole
    goal = max(tol or 1e-12, 50 * epsilon(*state.tensors, *hamiltonian.tensors))
    bond = min(max(SMALL, min(max_bond // 4, 4 * SMALL), *state.bonds), max_bond)
    accuracy, sweeps = 1e-2, _counted(max_sweeps, progress)
    for _ in sweeps:
        energies, norms = search.sweep(accuracy, bond, goal**0.5 / 100, noise)
        scale = max(abs(energies[-1]), search.scale)
        change = abs(energies[-1] - search.energy) / scale
        energy = search.energy = energies[-1]
        if progress:
            sweeps.set_postfix(energy=f"{energy:.12g}", bond=bond, refresh=False)
        if callback:
            callback(energy, search.state)
        # What truncation costs: the last pair needs none, and the others reached lower energies.
        loss = (energy - min(energies)) / scale
        must_grow = bond < max_bond and max(100 * loss, 10 * (1 - min(norms))) > goal
        if change <= (goal if tol else max(goal, loss / 10)) and not (noise or must_grow):
            bar = energy - (10 * goal + loss) * scale
            trials = (search.annealed(max_bond, bar, rng) for _ in range(anneals))
            if not (lower := next(filter(None, trials), None)):
                break
            anneals = 4  # where there was one local minimum there are more, and a trial may miss
            search, change, noise = lower, (energy - lower.energy) / scale, options.noise
        noise = noise if change > max(100 * loss, goal**0.5) else 0
        bond = min(4 * bond, max_bond) if must_grow else bond
        # A pair need be little better than the sweeps and the truncation leave it.
        accuracy = min(max(2e-5 * change / len(energies), loss, 1e-10 * goal) ** 0.5, 1e-2)
    else:
        message = (
            f"dmrg did not converge: in sweep {max_sweeps} the energy, {energy:.12g}, changed "
            f"by {change:.2g} of its size. Raise max_sweeps or tol, or pass on_fail='warn'"
        )
        if on_fail == "raise":
            raise RuntimeError(message)
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    return search.state, loss + goal, search.scale


def _counted(sweeps: int, progress: bool) -> Any:
    if not progress:
        return range(sweeps)
    from tqdm.auto import tqdm

    return tqdm(range(sweeps), "DMRG", math.inf, unit=" sweeps")


class _Search:
    def __init__(self, hamiltonian: Hamiltonian, state: State, others: list[State]) -> None:
        self.chain = Sweep(normalised(left_canonical(state.tensors)), hamiltonian.tensors)
        self.others = [Sweep(normalised(left_canonical(x.tensors))) for x in others]
        self.hamiltonian, self.energy = hamiltonian, math.inf
        self.scale = float(root_mean_square(hamiltonian.tensors)) or 1.0
        for i in range(len(state.tensors) - 2):
            self._passed(i)

    @property
    def state(self) -> State:
        return State(normalised(self.chain.tensors))

    def sweep(self, tol: float, bond: int, cutoff: float, noise: float) -> list[list[float]]:
        """Back and forth. Returns each pair's energy, and its norm after truncation."""
        chain, energies, norms = self.chain, [], []
        for _ in range(2):
            for x in (chain, *self.others):
                x.turn()
            for i in range(len(chain.tensors) - 1):
                energy, pair = self._lowest(i, tol)
                chain.tensors[i : i + 2] = self._split(i, pair, bond, cutoff, noise)
                self._passed(i)
                energies.append(energy)
                norms.append(tnp.linalg.norm(chain.tensors[i + 1]))
        return tnad.to_numpy(tnp.stack(energies + norms)).reshape(2, -1).tolist()

    def annealed(self, max_bond: int, bar: float, rng: np.random.Generator) -> "_Search | None":
        """A search that has got below the bar, if a fading random term leads to one."""
        found, others = self.state, [State(x.tensors) for x in self.others]
        if max(found.bonds) > SMALL // 4 and tnp.min(entropies(found)) > 1 / 3:
            return None  # charge passes every bond, and small bonds would lose more than they gain
        starts = [found]
        if total_charge(found) is None:  # no weak term turns a whole magnet over
            fresh = random_state(map(Site, site_legs(found)), seed=int(rng.integers(2**31)))
            starts.append(State([like(x, found.tensors[0]) for x in fresh.tensors]))
        for state in starts:
            for share, count in _ANNEALING.items():
                term = perturbed(self.hamiltonian, share * self.scale, rng)
                trial = _Search(term, state, others)
                for _ in range(count):
                    trial.sweep(share / 100, SMALL // 2, share / 1000, 1e-3)
                state = trial.state
            trial = _Search(self.hamiltonian, state, others)
            trial.energy = trial.sweep(1e-6, min(max_bond, SMALL), 1e-6, 0)[0][-1]
            if trial.energy < bar:
                return trial
        return None

    def _split(
        self, i: int, pair: Array, bond: int, cutoff: float, noise: float
    ) -> tuple[Array, ...]:
        """With noise the basis also gets states that terms lead to, out of the pair's sight."""
        if noise and pair.shape[0] * pair.shape[1] <= min(bond, SMALL):
            basis = complete_basis(pair)
        elif noise and self.hamiltonian.reach > 1:
            more = _density_matrix(self.chain.channels_on(i, pair))
            density = _density_matrix(pair) + noise * more
            least = max(cutoff**2, epsilon(pair) ** 0.9)  # which is above rounding
            basis = split(density, [0, 1], bond, least, absorb="right")[0]
        else:
            return split(pair, [0, 1], bond, cutoff, absorb="right")
        return basis, coordinates(basis, pair)

    def _passed(self, i: int) -> None:
        for x in (self.chain, *self.others):
            x.passed(i, self.chain.tensors[i])

    def _lowest(self, i: int, tol: float) -> tuple[Array, Array]:
        avoided = list[Array]()
        for other in self.others:
            left, right = other.around(i, 2)
            labels = [[1, 2, -1], [1, -2, 3], [3, -3, 4], [4, 2, -4]]
            v = _outside(tnad.ncon([left, *other.tensors[i : i + 2], right], labels), avoided)
            if (norm := tnp.linalg.norm(v)) > epsilon(v) ** 0.6:
                avoided.append(_outside(v / norm, avoided))
        high = 4 * self.scale * len(self.chain.tensors) ** 0.5  # the energy of what is avoided
        # Where no term acts, the map would be nothing but rounding, which is not Hermitian.
        shift = 0 if self.energy < -self.scale / 100 else self.scale / 10 / math.pi

        def matvec(v: Array, *around: Array) -> Array:
            w = _outside(v, avoided)
            image = _outside(two_site_hamiltonian(w, *around), avoided)
            image = image + high * (v - w) if avoided else image
            return image - shift * v if shift else image

        guess, around = joined(*self.chain.tensors[i : i + 2]), self.chain.around(i, 2)
        lowest = partial(eigs, which="smallest", hermitian=True, tol=tol, krylov_dim=8)
        (energy,), (pair,) = lowest(matvec, guess, *around)
        return energy + shift, pair


def _outside(v: Array, orthonormal: list[Array]) -> Array:
    for u in orthonormal:
        v = v - u * tnp.vdot(u, v)
    return v


def _density_matrix(x: Array) -> Array:
    """Of the first two legs."""
    others = range(2, x.ndim)
    return tnp.tensordot(twisted(x, [], others), tnp.conj(x), [others, others])


@tnad.uncompiled
def _with_derivative(
    hamiltonian: Hamiltonian,
    start: State,
    others: list[State],
    state: State,
    error: float,
    scale: float,
) -> tuple[Array, State]:
    """By Hellmann and Feynman, the energy changes to first order as if the state were fixed."""
    energy = expectation(state, hamiltonian)
    first_order_only = tnad.custom_op(
        _energy_of_dmrg, lambda g, *_: (g,), lambda t, *_: t[0], lambda shape: shape
    )
    energy = first_order_only(energy)
    for number, other in enumerate(others):
        constant = State(normalised(left_canonical(tnad.stop_gradient(other.tensors))))
        if abs(overlap(constant, state)) > min(100 * error**0.5, 0.1):
            raise ValueError(f"no state with this charge was found orthogonal to state {number}")
        # The constraint exerts no force if the other state is an eigenstate.
        force = sandwich(constant.tensors, state.tensors, tnad.stop_gradient(hamiltonian.tensors))
        if abs(force) > 10 * error**0.5 * scale:
            energy = energy * without_derivative(overlap(other, state), _NO_DERIVATIVE)
    given = [tnp.linalg.norm(x) for chain in (start, *others) for x in chain.tensors]
    fixed = without_derivative(tnp.sum(tnp.asarray([energy, *given])), _NO_DERIVATIVE)
    return energy, State([times(x, fixed) for x in state.tensors])


def _energy_of_dmrg(energy: Array) -> Array:
    return energy
