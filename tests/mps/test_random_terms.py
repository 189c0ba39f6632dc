"""Random terms, of any range and order and on up to four sites, against exact diagonalisation."""

import numpy as np
import pytest
from checks import assert_close
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from mps_cases import (
    SITES,
    embedded,
    matrix_of,
    mean,
    random_matrix,
    random_terms,
    sector_of,
    size,
    vectors_of,
)
from scipy.linalg import expm

import tnad
import tnad.numpy as tnp
from tnad import mps

STEP = 1e-5


def problem(kind, seed):
    """Sites, terms, a product state, and an operator to measure."""
    site, rng = SITES[kind], np.random.default_rng(seed)
    sites = [site] * (6 if size(site) == 2 and seed % 4 else 4)
    if "SU2" in kind:
        singlet = np.zeros((size(site),) * 2)
        up = size(site) // 4
        singlet[up, up + 1], singlet[up + 1, up] = 1, -1
        indices = [singlet.ravel()] * (len(sites) // 2) if up == 0 else [3, singlet.ravel(), 0]
    else:
        indices = rng.permutation(np.arange(len(sites)) % size(site))
    operator = random_matrix(site, 3, rng), tuple(rng.permutation(len(sites))[:3])
    return sites, random_terms(sites, rng), mps.product_state(sites, indices), operator


def check_levels(kind, seed):
    sites, terms, start, operator = problem(kind, seed)
    basis = sector_of(start, sites)

    def levels(x):
        return np.linalg.eigvalsh(basis.conj().T @ matrix_of(sites, terms(x)) @ basis)[:3]

    def lowest_two(x):
        hamiltonian = mps.hamiltonian(sites, terms(x))
        energy, state = mps.dmrg(hamiltonian, start, 64)
        excited, other = mps.dmrg(hamiltonian, start, 64, [state])
        return energy + 2 * excited, (energy, excited, state, other)

    (_, (*energies, state, other)), slope = tnad.value_and_grad(lowest_two, has_aux=True)(0.0)
    assert_close(tnp.stack(energies), levels(0)[:2], 1e-9)
    assert abs(np.vdot(vectors_of(state), vectors_of(other))) < 1e-7
    expected = mean(embedded(sites, *operator), vectors_of(state))
    assert_close(mps.expectation(state, *operator), expected)
    if np.diff(levels(0)).min() > 1e-2:  # or the levels have a kink
        assert_close(slope, (levels(STEP) - levels(-STEP))[:2] @ [1, 2] / (2 * STEP), 1e-6)


def check_evolution(kind, seed):
    sites, terms, start, operator = problem(kind, seed)

    def exact(x):
        return expm(-0.6j * matrix_of(sites, terms(x))) @ vectors_of(start)

    def measured(x):
        state = mps.evolve(mps.hamiltonian(sites, terms(x)), start, 0.6, 1, 64)
        return tnp.real(mps.expectation(state, *operator)), state

    slope, state = tnad.grad(measured, has_aux=True)(0.0)
    assert_close(vectors_of(state), exact(0), 1e-6)
    up, down = (mean(embedded(sites, *operator), exact(x)).real for x in (STEP, -STEP))
    assert_close(slope, (up - down) / (2 * STEP), 1e-6)


def seeds(count):
    few = settings(max_examples=count, phases=[Phase.generate])
    return lambda test: few(given(seed=st.integers(1, 2**32))(test))


@pytest.mark.parametrize("check", [check_levels, check_evolution])
@pytest.mark.parametrize("kind", ["dense spin", "spin, SU2", "fermion, parity"])
@seeds(1)
def test_a_few_terms(kind, check, seed):
    check(kind, 4 * seed)  # on four sites


@pytest.mark.slow
@pytest.mark.parametrize("check", [check_levels, check_evolution])
@pytest.mark.parametrize("kind", SITES)
@seeds(5)
def test_more_terms(kind, check, seed):
    check(kind, seed)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "jax"], indirect=True)
@pytest.mark.parametrize("check", [check_levels, check_evolution])
@pytest.mark.parametrize("kind", SITES)
def test_other_backends(backend, kind, check):
    check(kind, 0)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["jax"], indirect=True)
@pytest.mark.parametrize("check", [check_levels, check_evolution])
def test_jax_without_numpy_as_on_an_accelerator(backend, check, monkeypatch):
    monkeypatch.setattr("tnad._backends.jax.backend.JaxBackend.twin_on_host", lambda *_: None)
    check("dense spin", 0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dense spin", "spin, SU2", "fermion, N"])
def test_evolution_with_no_complete_bases(kind, monkeypatch):
    """As in the middle of a long chain, where only the expansion of bonds finds the terms."""
    without_ends = mps._tdvp._without_ends
    monkeypatch.setattr(mps._tdvp, "_without_ends", lambda *args: without_ends(*args[:2], 1))
    check_evolution(kind, 4)
