"""TRG, CTMRG and iPEPS: small on every backend, and at full size on numpy."""

from functools import partial

import heisenberg_ipeps as ipeps
import ising
import ising_ctmrg
import ising_trg
import numpy as np
import pytest

import tnad

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

# ln Z, energy and specific heat per site.
ONSAGER = {
    0.3: (0.790559070951, -0.704499070832, 0.286290202872),
    0.4: (0.879363820775, -1.106079203746, 0.861698356831),
    0.5: (1.025792812695, -1.745564575313, 0.724871448602),
    0.6: (1.210132388288, -1.909086177684, 0.313445358126),
}


@pytest.fixture
def run(capsys):
    """Runs a script's `main`, and returns what it prints, and the errors in that."""

    def run_script(script, command, backend="numpy"):
        with tnad.config(backend="auto"):
            script.main([*command.split(), "--backend", backend])
        printed = capsys.readouterr().out
        lines = [line for line in printed.splitlines() if " error " in line]
        return printed, np.abs([float(line.split()[-1]) for line in lines])

    return run_script


def test_onsagers_solution():
    for beta, expected in ONSAGER.items():
        np.testing.assert_allclose(ising.onsager(beta), expected, atol=1e-12)
    critical = ising.onsager(ising.CRITICAL_BETA)[:2]
    np.testing.assert_allclose(critical, [0.929695398342, -1.414213562373], atol=1e-11)


@pytest.mark.parametrize("beta", ONSAGER)
@pytest.mark.parametrize(
    ("log_z", "allowed"),
    [
        (partial(ising_trg.log_z, chi=16, steps=30), [2e-6, 1e-4, 1e-3]),
        (partial(ising_ctmrg.log_z, chi=16, steps=200), [1e-12, 1e-10, 1e-9]),
        (partial(ising_ctmrg.log_z, chi=16), [1e-12, 1e-10, 1e-9]),
    ],
    ids=["trg", "unrolled ctmrg", "implicit ctmrg"],
)
@pytest.mark.slow
def test_ising_at_full_size(log_z, allowed, beta):
    errors = np.array(ising.thermodynamics(log_z)(beta)) - ONSAGER[beta]
    assert (abs(errors) < allowed).all(), errors


@pytest.mark.slow
def test_ctmrgs_derivatives_are_those_of_the_same_code_in_reverse_mode():
    tnad.check_grads(partial(ising_ctmrg.log_z, chi=5, tol=1e-13), (0.5,), order=2)


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
def test_trg_script(backend, run, tmp_path):
    command = f"--beta 0.3 --chi 4 --steps 12 --plot {tmp_path / 'trg.png'}"
    assert (run(ising_trg, command, backend)[1] < [1e-3, 1e-2, 5e-2]).all()
    assert (tmp_path / "trg.png").stat().st_size


@pytest.mark.slow_on_jax
def test_ctmrg_script(backend, run):
    assert (run(ising_ctmrg, "--beta 0.3 --chi 4", backend)[1] < [1e-9, 1e-7, 1e-5, 0.2]).all()


@pytest.mark.slow_on_torch
@pytest.mark.slow_on_jax
def test_ipeps_script(backend, run, tmp_path):
    command = f"--chi 4 --tol 1e-7 --iterations 10 --plot {tmp_path / 'ipeps.png'}"
    assert run(ipeps, command, backend)[1] < 2e-3
    assert (tmp_path / "ipeps.png").stat().st_size


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_ipeps_reaches_the_published_energy(run, seed):
    assert run(ipeps, f"--seed {seed}")[1] < 1e-6


@pytest.mark.parametrize(("d", "chi"), [(2, 16), (3, 18)])
def test_ipeps_gradient(d, chi):
    # Far enough from a product state for the discarded spectrum to matter.
    a = np.random.default_rng(1).random((2, d, d, d, d)) - 0.35
    environment = ipeps.energy(a, ipeps.first_environment(a, chi))[1]
    tnad.check_grads(lambda a: ipeps.energy(a, environment, 1e-12)[0], (a,), rtol=1e-7)


def test_ipeps_resumes_and_an_interrupted_save_leaves_the_old_state(run, tmp_path, monkeypatch):
    state = tmp_path / "state"
    command = f"--chi 4 --iterations 3 --state {state}"
    _, first = run(ipeps, command)
    saved = state.read_bytes()

    def interrupted(file, array):
        file.write(b"half")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(np, "save", interrupted)
        run(ipeps, command)
    assert state.read_bytes() == saved
    assert list(tmp_path.iterdir()) == [state]

    printed, second = run(ipeps, command)
    assert "resuming" in printed
    assert second < first


@pytest.mark.parametrize("content", [b"", b"notes", np.ones((2, 3, 3, 3, 3)), np.zeros((2,) * 5)])
def test_ipeps_leaves_alone_a_file_that_is_not_its_state(run, tmp_path, capsys, content):
    state = tmp_path / "state.npy"
    state.write_bytes(content) if isinstance(content, bytes) else np.save(state, content)
    before = state.read_bytes()
    with pytest.raises(SystemExit):
        run(ipeps, f"--state {state}")
    assert "cannot resume" in capsys.readouterr().err
    assert state.read_bytes() == before


@pytest.mark.parametrize(
    ("script", "command", "message"),
    [
        (ising_trg, "--chi 1", "at least 2"),
        (ising_trg, "--steps 2.5", "whole number"),
        (ising_trg, "--beta nan", "finite"),
        (ising_trg, "--plot nowhere/x.png", "no folder"),
        (ising_ctmrg, "--beta -1", "at least 0.01"),
        (ising_ctmrg, "--tol 0", "above 0"),
        (ising_ctmrg, "--plot x.txt", "must end in"),
        (ipeps, "-D 3 --chi 4", "at least D²"),
    ],
)
def test_senseless_values_are_refused(run, capsys, script, command, message):
    with pytest.raises(SystemExit):
        run(script, command)
    assert message in capsys.readouterr().err
