"""DMRG, TEBD, the MERA and the circuit: small on every backend, and at full size on numpy."""

import re
from functools import reduce

import chains
import circuit_vqe
import dmrg
import hubbard_dmrg
import ising_mera
import numpy as np
import pytest
import tebd
from checks import assert_close
from scipy.linalg import expm

import tnad
from tnad import mps


@pytest.fixture
def errors_of(backend, capsys):
    """Runs a script's `main`, and returns the errors that it prints."""

    def run(script, command):
        script.main([*command.split(), "--backend", backend])
        return [float(error) for error in re.findall(r"error (\S+)", capsys.readouterr().out)]

    return run


on_numpy = pytest.mark.parametrize("backend", ["numpy"], indirect=True)


def test_dmrg(errors_of):
    (error,) = errors_of(dmrg, "--model ising --sites 4 --field 0.7")
    assert abs(error) < 1e-11


@on_numpy
@pytest.mark.parametrize(
    ("is_ising", "sites", "energy"),
    [
        *[(False, *row) for row in chains.HEISENBERG_ENERGIES.items()],
        (True, 16, -20.016387900485),
        (True, 32, -40.384313161218),
    ],
)
def test_dmrg_reaches_the_known_energies(backend, is_ising, sites, energy):
    chain = dmrg.ising_chain(sites, 1.0) if is_ising else dmrg.heisenberg_chain(sites)
    found, state = mps.dmrg(*chain, 24 if is_ising else 64)
    assert abs(found - energy) < 1e-10
    assert_close(mps.entropies(state), mps.entropies(state)[::-1], 1e-6)


@pytest.mark.slow_on_jax
def test_symmetric_dmrg(errors_of):
    (error,) = errors_of(dmrg, "--symmetric --sites 10")
    assert abs(error) < 1e-11


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
def test_the_hubbard_ladder_has_its_signs(errors_of):
    energy, double_occupancy = errors_of(hubbard_dmrg, "")
    assert abs(energy) < 1e-10 and abs(double_occupancy) < 1e-8


@on_numpy
@pytest.mark.parametrize("sites", [8, *(pytest.param(n, marks=pytest.mark.slow) for n in (12, 16))])
def test_hubbard_chains(errors_of, sites):
    (error,) = errors_of(hubbard_dmrg, f"--length {sites} --width 1")
    assert abs(error) < 1e-8


@pytest.mark.parametrize(
    ("length", "width", "electrons", "more"),
    [(3, 1, 3, ""), (3, 2, 6, ""), (2, 3, 6, ""), (3, 2, 3, "--su2")],
)
def test_free_electrons_fill_the_lowest_levels(capsys, length, width, electrons, more):
    def row(count):
        return -2 * np.cos(np.pi * np.arange(1, count + 1) / (count + 1))

    levels = np.sort(np.repeat(np.add.outer(row(length), row(width)), 2))
    command = (
        f"--length {length} --width {width} -U 0 --filling {electrons / length / width} {more}"
    )
    with tnad.config(backend="numpy"):
        hubbard_dmrg.main(command.split())
    (found,) = re.findall(r"^energy +(\S+)", capsys.readouterr().out, re.M)
    assert_close(float(found), levels[:electrons].sum(), 1e-10)


@pytest.mark.filterwarnings("ignore:dmrg did not converge")
def test_a_hubbard_run_resumes_from_its_file_and_spares_others(capsys, tmp_path):
    def first_energy(command):
        with tnad.config(backend="numpy"):
            hubbard_dmrg.main(["--state", str(file), *f"--length 3 --chi 8 {command}".split()])
        return float(re.search(r"energy (\S+)", capsys.readouterr().out)[1])

    file = tmp_path / "state.npz"
    assert abs(first_energy("--sweeps 2") - first_energy("--sweeps 1")) > 1e-4
    saved = file.read_bytes()
    for other in ("--su2", "--filling 0.5", "--length 2"):
        with pytest.raises(SystemExit):
            first_energy(other)
        assert "holds no state with this size" in capsys.readouterr().err
    assert file.read_bytes() == saved


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
def test_symmetric_tebd(errors_of):
    value, slope = errors_of(tebd, "--symmetric --sites 4 --chi 8 --time 0.2 --steps 2")
    assert abs(value) < 3e-5 and abs(slope) < 1e-4


@on_numpy
@pytest.mark.parametrize("flag", ["", "--symmetric u1", "--symmetric su2"])
def test_tebd_from_singlets(errors_of, flag):
    value, slope = errors_of(
        tebd, f"--model heisenberg --sites 4 --chi 8 --time 0.2 --steps 1 {flag}"
    )
    assert abs(value) < 3e-6 and abs(slope) < 3e-5


@pytest.mark.slow_on_jax
@pytest.mark.slow_on_torch
def test_tebd(errors_of):
    value, slope = errors_of(tebd, "--sites 4 --chi 4 --time 0.4 --steps 8 --coupling 0.8")
    assert abs(value) < 3e-5 and abs(slope) < 1e-4


@on_numpy
def test_tebds_derivative_through_a_real_truncation(backend):
    def history(coupling):
        return tebd.evolve(tebd.Chain("ising", 6, 1.5), coupling, chi=3, time=0.8, steps=3)

    tnad.check_grads(history, (1.0,), modes=("fwd", "rev"))


def test_mera(errors_of):
    (error,) = errors_of(ising_mera, "--layers 2 --chi 2 --updates 40")
    assert 0 < error < 0.02


@pytest.mark.slow
@on_numpy
def test_mera_at_full_size(errors_of):
    (error,) = errors_of(ising_mera, "")
    assert 0 < error < 1e-3


def test_circuit(errors_of):
    (error,) = errors_of(circuit_vqe, "--qubits 3 --depth 2 --iterations 100")
    assert abs(error) < 1e-6


def test_the_circuits_network_is_the_state_vectors_energy():
    def on(*pairs):
        return reduce(np.kron, [dict(pairs).get(q, chains.ONE) for q in range(4)])

    rng = np.random.default_rng(0)
    angles = {"zz": rng.normal(size=(2, 3)), "x": rng.normal(size=(2, 4))}
    bonds = np.array([on((q, chains.Z), (q + 1, chains.Z)) for q in range(3)])
    flips = np.array([on((q, chains.X)) for q in range(4)])
    state = np.full(16, 0.25)
    for alpha, beta in zip(angles["zz"], angles["x"], strict=True):
        state = expm(1j * np.tensordot(alpha, bonds, 1)) @ state
        state = expm(1j * np.tensordot(beta, flips, 1)) @ state
    hamiltonian = -bonds.sum(0) - 0.7 * flips.sum(0)
    expected = np.vdot(state, hamiltonian @ state).real
    assert_close(circuit_vqe.energy(angles, chains.ising_mpo(0.7)), expected)
    assert_close(chains.ising_energy(4, 0.7), np.linalg.eigvalsh(hamiltonian)[0])


@on_numpy
@pytest.mark.parametrize(
    ("script", "smallest", "senseless"),
    [
        (dmrg, "--sites 2", "--sites 1"),
        (hubbard_dmrg, "--length 2 --width 1", "--width 0"),
        (tebd, "--sites 2 --steps 1 --chi 1", "--time -1"),
        (ising_mera, "--layers 1 --chi 1 --updates 1", "--chi 0"),
        (circuit_vqe, "--qubits 2 --depth 1", "--field nan"),
    ],
)
def test_plots_and_refusals(errors_of, capsys, tmp_path, script, smallest, senseless):
    errors_of(script, f"{smallest} --plot {tmp_path / 'plot.png'}")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit):
        errors_of(script, senseless)
    assert "must be" in capsys.readouterr().err
