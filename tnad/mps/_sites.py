"""Sites: a leg, and operators as plain matrices."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

import tnad
from tnad.mps._chain import Space, one
from tnad.mps._checks import check_counts
from tnad.symmetric import Leg, Symmetry, twist


class Site:
    """The states of one site, and named operators on it or on several such sites.

    Args:
        leg: A `Leg` with the states' charges, or for dense tensors the number of states.
        **operators: Matrices, which become attributes. The identity is named "1".
    """

    def __init__(self, leg: Space, **operators: ArrayLike) -> None:
        if not isinstance(leg, Leg):
            check_counts(leg=leg)
        elif leg.dual:
            raise ValueError("a site's leg must be plain, as a ket's is, but this one is dual")
        with tnad.config(backend="numpy", device=None):
            self.leg, self._parity = leg, tnad.to_numpy(twist(one(leg), 0))
        given = {"1": abs(self._parity), **operators}
        self.operators = {name: np.array(matrix) for name, matrix in given.items()}

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in (known := vars(self).get("operators", {})):
            raise AttributeError(f"the site has no operator {name!r}, only {', '.join(known)}")
        return known[name].copy()

    def product(self, *names: str) -> np.ndarray:
        """The matrix of these operators on successive sites, with the signs of fermions."""
        matrix, string, parity = np.eye(1), np.ones(1), np.diagonal(self._parity)
        for name in names:
            if (factor := self.__getattr__(name)).shape != self._parity.shape:
                raise ValueError(f"product takes operators on one site, and {name!r} is not one")
            odd = factor * (parity[:, None] != parity)
            matrix = np.kron(matrix, factor - odd) + np.kron(matrix * string, odd)
            string = np.kron(string, parity)
        return matrix


def spin(s: float = 0.5, conserve: str | None = None) -> Site:
    """A spin, with Sᶻ falling from `s`. It may conserve "Sz" or "SU2", counted as 2Sᶻ or 2S.

    Its operators are `x`, `y`, `z`, "+", "-", and on two sites `exchange`, which is S·S.
    """
    if not (s > 0 and 2 * s % 1 == 0):
        raise ValueError(f"a spin is one of 0.5, 1, 1.5 and so on, not {s!r}")
    twice = np.arange(round(2 * s), -2 * s - 1, -2).astype(int)
    leg = _leg(conserve, {None: (0, twice), "Sz": (0, twice), "SU2": ("SU2", twice[:1])})
    m = twice[1:] / 2
    return Site(leg, **_spin_operators(np.diag(np.sqrt(s * (s + 1) - m * (m + 1)), 1)))


def electron(conserve: str = "Sz") -> Site:
    """The states 0, ↑, ↓ and c†↑ c†↓ |0⟩. The charge is (N, 2Sᶻ) for "Sz", or (N, 2S) for "SU2".

    Its operators are "up+", "up-", "down+", "down-", the numbers `up`, `down` and `number`,
    `double` = n↑ n↓, those of a spin, and on two sites `hopping` = Σ c†c + h.c.
    """
    states, multiplets = [(0, 0), (1, 1), (1, -1), (2, 0)], [(0, 0), (1, 1), (2, 0)]
    leg = _leg(conserve, {"Sz": ([0, 0], states), "SU2": ([0, "SU2"], multiplets)}, parity=0)
    up, down = np.diag([1.0, 0, 1], 1), np.diag([1.0, -1], 2)
    site = _particles(leg, {"up": up, "down": down})
    site.operators |= {"up": up.T @ up, "down": down.T @ down, "double": np.diag([0.0, 0, 0, 1])}
    site.operators |= _spin_operators(up.T @ down)
    return site


def fermion(conserve: str = "N") -> Site:
    """A mode that is empty or full. It conserves "N", or only its "parity".

    Its operators are "+", "-", `number`, and on two sites `hopping` = c†c + h.c. and
    `pairing` = c†c† + h.c.
    """
    leg = _leg(conserve, {"N": (0, [0, 1]), "parity": (2, [0, 1])}, parity=0)
    site = _particles(leg, {"": np.eye(2, k=1)})
    site.operators["pairing"] = site.product("+", "+") + site.product("+", "+").T
    return site


def boson(most: int, conserve: str | None = "N") -> Site:
    """A mode with 0 to `most` bosons. It conserves "N", or with None nothing.

    Its operators are "+", "-", `number`, and on two sites `hopping` = b†b + h.c.
    """
    check_counts(most=most)
    numbers = np.arange(most + 1)
    leg = _leg(conserve, {None: (0, numbers), "N": (0, numbers)})
    return _particles(leg, {"": np.diag(np.sqrt(numbers[1:]), 1)})


def legs_of_sites(sites: Iterable[Site]) -> list[Space]:
    """Checked to be of one symmetry."""
    found = list(sites) if isinstance(sites, Iterable) else []
    if not found or not all(isinstance(site, Site) for site in found):
        raise TypeError("sites must be a list with a Site for each position, as [mps.spin()] * 8")
    kinds = [getattr(site.leg, "symmetry", None) for site in found]
    for i, kind in enumerate(kinds):
        if kind != kinds[0]:
            raise ValueError(f"site {i} has the symmetry {kind}, but site 0 has {kinds[0]}")
    return [site.leg for site in found]


def _leg(conserve: str | None, choices: dict, parity: int | None = None) -> Space:
    if conserve not in choices:
        raise ValueError(f"conserve must be {' or '.join(map(repr, choices))}, not {conserve!r}")
    moduli, charges = choices[conserve]
    return Leg(Symmetry(moduli, parity), charges) if conserve else len(charges)


def _spin_operators(plus: np.ndarray) -> dict[str, np.ndarray]:
    minus, z = plus.T, np.round(plus @ plus.T - plus.T @ plus) / 2
    exchange = np.kron(z, z) + (np.kron(plus, minus) + np.kron(minus, plus)) / 2
    x, y = (plus + minus) / 2, (plus - minus) / 2j
    return {"x": x, "y": y, "z": z, "+": plus, "-": minus, "exchange": exchange}


def _particles(leg: Space, annihilators: dict[str, np.ndarray]) -> Site:
    site = Site(leg, number=np.round(sum(c.T @ c for c in annihilators.values())))
    for name, c in annihilators.items():
        site.operators |= {f"{name}+": c.T, f"{name}-": c}
    forward = np.sum([site.product(f"{name}+", f"{name}-") for name in annihilators], 0)
    site.operators["hopping"] = forward + forward.T
    return site
