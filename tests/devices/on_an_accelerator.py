"""Every function on an accelerator, in single precision. Unless one is named, it is simulated.

`make test-device` runs these, and so does test_simulated.py.
"""

import os
import weakref
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import graph_cases as graphs
import numpy as np
import pytest
import torch
from accelerators import device_named
from checks import assert_close
from device_calls import CALLS, CHAIN, DECOMPOSITIONS, HOST, loss, size
from networks import random_array
from scipy.linalg import block_diag
from slicing_cases import torus

import tnad
import tnad.numpy as tnp
from tnad._backends.torch import tables
from tnad._backends.torch.arrays import has_doubles
from tnad._backends.workspace import on_devices
from tnad._run import calls
from tnad._schedule.limits import Limit
from tnad.linalg._algorithms import host
from tnad.symmetric import Leg, Symmetry

NAME = os.getenv("TNAD_TEST_DEVICE", "simulated")
NEED_NO_CALL = {"config", "get_backend", "set_backend", "show_config", "release_workspaces"}
TESTED_BELOW = {"check_grads", "minimize", "to_numpy", "diagonal", "save", "load"}


@pytest.fixture(autouse=True)  # as it must exist before the first backward pass
def put():
    device = device_named("torch", NAME)
    return lambda x: torch.as_tensor(x).to(device)


@pytest.fixture(autouse=True)
def most_on_host(monkeypatch):
    """These arrays are small, but stand for large ones unless a test sets a size."""
    set_size = partial(monkeypatch.setattr, host, "MOST_ENTRIES")
    set_size(0)
    return set_size


@pytest.fixture
def counts():
    if NAME != "simulated":
        pytest.skip("only the simulated device counts")
    from simulated_device import State

    def count(call):
        before = dict(vars(State))
        call()
        names = "reads", "launches", "uploaded"
        return SimpleNamespace(**{x: getattr(State, x) - before[x] for x in names})

    return count


@pytest.fixture
def reads(counts):
    return lambda call: [counts(call).reads for _ in range(2)][1]


def test_no_function_is_left_out():
    public = {*tnad.__all__, *(f"linalg.{name}" for name in tnad.linalg.__all__)}
    functions = {
        x
        for x in public - {"linalg", "mps", "numpy", "symmetric"}
        if x.rpartition(".")[2].islower()
    }
    assert functions - CALLS.keys() == NEED_NO_CALL | TESTED_BELOW


@pytest.mark.parametrize("dtype", [pytest.param("float32", marks=pytest.mark.slow), "complex64"])
@pytest.mark.parametrize("name", CALLS)
def test_results_and_gradients_stay_on_the_device(put, name, dtype):
    x, call = random_array(np.random.default_rng(1), (4, 4), dtype), CALLS[name]
    for f in (call, tnad.grad(lambda y: size(call(y)))):
        found, expected = f(put(x)), f(x)
        assert found.device == put(x).device
        assert tnad.to_numpy(found).dtype == expected.dtype
        assert_close(found, expected, 2e-3)


def test_minimize_and_check_grads(put):
    x = put(HOST)
    tnad.check_grads(lambda y, t, h: loss(y * t, h), [x / 3, 0.5, HOST], modes=("rev", "fwd"))
    found = tnad.minimize(lambda y, h: size(y[0] * y[1] - h), [x + 1, 1.0], args=(HOST,)).x
    assert [y.device for y in found] == [x.device] * 2
    assert_close(found[0] * found[1], HOST, 1e-2)


def test_created_arrays_go_to_the_chosen_device(put):
    with tnad.config(backend="torch", device=put(HOST).device):
        rng = tnp.random.default_rng(0)
        made = [
            tnp.eye(2),
            tnp.linspace(0, 1),
            rng.normal(size=2),
            tnad.einsum("ij,jk", HOST, HOST),
        ]
        assert tnad.to_numpy([1, 2]).tolist() == [1, 2]
    assert {x.device for x in made} == {put(HOST).device}


BESIDE_A_SCALAR = {
    "ncon": lambda s, x, h: tnad.ncon([s, x, h], [[], [-1, 1], [1, -2]]),
    "ncon of tensors": lambda s, x, h: tnad.ncon([s, x, x], [[], [-1, 1], [1, -2]]),
    "environments": lambda s, x, h: tnad.environments([s, x, h], [[], [2, 1], [1, 2]], 1),
    "slices of tensors": lambda s, x, h: tnad.ncon([s, x, x, x], [[], *CHAIN], memory_limit=400),
    "exponent": lambda s, x, h: tnad.ncon([s, x], [[], [1, 1]], strip_exponent=True)[0],
    "slices": lambda s, x, h: tnad.ncon([s, x, h, x], [[], *CHAIN], memory_limit=400),
    "tensor": lambda s, x, h: tnad.tensor("y[a,c] := s * x[a,b] * h[b,c]", s=s, x=x, h=h),
    "operator": lambda s, x, h: tnad.operator([s, x, h, h], [[], *CHAIN], 3)(x),
    "approximate": lambda s, x, h: tnad.approximate([s, x, h], [[], [2, 1], [1, 2]], 4),
    "beliefs": lambda s, x, h: tnad.beliefs([s, x + 3, h + 3], [[], [2, 1], [1, 2]]).value(2),
    "where": lambda s, x, h: tnp.where(s > 0, x, h),
    "clip": lambda s, x, h: tnp.clip(s, x, h + 1),
    "stack": lambda s, x, h: tnp.stack([s, x[0, 0], h[0, 0]]),
    "asarray": lambda s, x, h: tnad.asarray([[s, h[0, 0]], x[0, :2]]),
    "scatter": lambda s, x, h: tnad.scatter(x, [1], s),
    "grad": lambda s, x, h: tnad.grad(lambda s, x, h: size(s * x * h), 2)(s, x, h),
    "custom_op": lambda s, x, h: tnad.custom_op(lambda s, x, h: s * x * h)(s, x, h),
}


@pytest.mark.parametrize("name", BESIDE_A_SCALAR)
def test_a_scalar_on_the_cpu_does_not_choose_the_device(put, name):
    call = BESIDE_A_SCALAR[name]
    found = call(torch.tensor(2.0), put(HOST), HOST)
    assert found.device == put(HOST).device
    assert_close(found, call(np.float32(2), HOST, HOST), 1e-5)


def test_a_scalar_on_the_cpu_gets_its_gradient_there(put):
    scalar = torch.tensor(2.0, requires_grad=True)
    BESIDE_A_SCALAR["ncon"](scalar, put(HOST), HOST).sum().backward()
    assert scalar.grad.is_cpu
    assert_close(scalar.grad, (HOST @ HOST).sum(), 1e-5)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, RuntimeError])
def test_a_full_device_is_not_taken_for_one_without_doubles(put, monkeypatch, error):
    if NAME != "simulated":
        pytest.skip("only the simulated device can be given doubles")
    x = put(HOST)
    monkeypatch.setattr("simulated_device.State.has_doubles", True)
    has_doubles.cache_clear()
    try:
        with patch("torch.empty", side_effect=error("out of memory")), pytest.raises(error):
            tnp.add(x, np.ones(4))
        assert tnp.add(x, np.ones(4)).dtype == torch.float64
    finally:
        has_doubles.cache_clear()


def test_the_slope_of_an_eigenvalue_in_double_precision(put, monkeypatch):
    if NAME != "simulated":
        pytest.skip("only the simulated device can be given doubles")
    monkeypatch.setattr("simulated_device.State.has_doubles", True)
    has_doubles.cache_clear()
    try:
        values, start = put(np.linspace(-2, 1, 40)), put(np.ones(40))
        lowest = partial(tnad.linalg.eigs, v0=start, which="smallest", hermitian=True)
        slope = tnad.grad(lambda t: lowest(lambda v: t * values * v)[0][0])
        assert_close(slope(put(np.ones(()))), -2.0)
    finally:
        has_doubles.cache_clear()


def test_torchs_own_backward_pass_sees_the_settings(put):
    seen, x = [], put(HOST).requires_grad_()

    def step(y, x):
        seen.append(tnp.ones(4, "float32").device)
        return y / 2 + x

    with tnad.config(backend="torch", device=x.device):
        total = tnad.checkpoint(lambda y: step(y, y) ** 2)(x) + tnad.fixed_point(step, 0 * x, x)
    total.sum().backward()
    assert set(seen) == {x.device}
    assert_close(x.grad, 4.5 * HOST + 2, 1e-4)


@pytest.mark.parametrize("dtype", ["int32", "int64", "bool"])
@pytest.mark.parametrize("limit", [None, 400])
def test_integers(put, dtype, limit):
    x = (3 * HOST).astype(dtype)
    for found in (tnad.ncon([put(x)] * 3, CHAIN, memory_limit=limit), tnp.matmul(put(x), x @ x)):
        assert found.device == put(x).device
        assert np.array_equal(tnad.to_numpy(found), x @ x @ x)


@pytest.mark.parametrize("limit", [None, "8MB"])
def test_more_axes_than_a_copy_takes(put, limit):
    if NAME == "mps":
        pytest.skip("its tensors have 16 axes at most")
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, *[2] * 19)).astype("float32")
    labels = [list(range(1, 20)), (1 + rng.permutation(19)).tolist()]
    f = tnad.value_and_grad(lambda x, y: tnad.ncon([x, y], labels, memory_limit=limit))
    value, gradient = f(put(a), put(b))
    expected = b.transpose(np.argsort(labels[1]))
    assert_close(gradient.cpu(), expected, 1e-5)
    assert_close(value, np.vdot(a, expected), 1e-2)


def test_the_hosts_memory_does_not_slice(put, monkeypatch):
    monkeypatch.setattr("tnad._schedule.schedule.machine_limit", lambda: Limit(10**6, False))
    monkeypatch.setattr("tnad._run.passes.Interpreter", None)
    a = put(np.ones((4321, 2), "float32"))
    found = tnad.ncon([a, a, a, a], [[1, 3], [2, 3], [1, 4], [2, 4]], order=[3, 4, 1, 2])
    assert_close(found / 4321**2, 4, 0.2)  # a long sum in single precision


def test_contractions_wait_only_to_hear_of_an_underflow(put, reads):
    tensors, labels = torus(2, 3, 3, "float32")
    tensors = list(map(put, tensors))
    for options in ({}, {"memory_limit": 8000}, {"memory_limit": 8000, "strip_exponent": True}):
        contract = partial(tnad.ncon, indices=labels, **options)
        gradient = tnad.grad(lambda xs, f=contract: size(tnp.asarray(f(xs))))
        each_pass = int("strip_exponent" in options)
        assert reads(partial(contract, tensors)) == each_pass
        assert reads(partial(gradient, tensors)) == 2 * each_pass


def blocks_and_gradients(tensors):
    return [x.data for x in graphs.with_gradients(tensors)]


@pytest.mark.parametrize("large", [1, 60, 10**6])  # all sectors alone, some, and none
def test_blocks_are_expanded_on_the_device(put, monkeypatch, fresh_runners, large):
    for name, value in {"_FEW": 0, "_AT_ONCE": 100, "TorchGathers.padding": 20}.items():
        monkeypatch.setattr(f"tnad._backends.torch.gathers.{name}", value)
    monkeypatch.setattr("tnad._blocks.gathers.LARGE", large)
    host = graphs.step_tensors([1, 5, 2, 0, 3, 1, 2], "complex64")
    placed = graphs.placed(host, put(HOST).device)
    expected = blocks_and_gradients(host)
    for a, b in zip(blocks_and_gradients(placed), expected, strict=True):
        assert_close(a, b, 1e-5)

    def of_first(x):
        return tnad.ncon([placed[0]._of(placed[0]._structure, x), *placed[1:]], graphs.STEP).data

    batch = torch.stack([placed[0].data] * 2)
    assert_close(torch.func.vmap(of_first)(batch)[1], expected[0], 1e-5)


@pytest.mark.parametrize("room", [1 << 30, 1 << 16])
def test_blocks_upload_little_and_only_once(put, counts, monkeypatch, fresh_runners, room):
    monkeypatch.setattr("tnad._backends.torch.tables._room", lambda _: room)
    tnad.release_workspaces()
    placed = graphs.placed(graphs.step_tensors([10, 50, 90, 50, 10], "float32"), put(HOST).device)
    first, again = (counts(partial(blocks_and_gradients, placed)) for _ in range(2))
    assert 0 < first.uploaded < sum(x.data.nbytes for x in placed) / 4
    assert (again.uploaded, again.reads) == (0, 0)
    assert (len(on_devices) > 2) == (again.launches < first.launches / 2) == (room > 1 << 16)


def test_spins_are_recoupled_on_the_device(put, counts, fresh_runners):
    leg = tnad.symmetric.Leg(tnad.symmetric.Symmetry("SU2"), {0: 3, 1: 4, 2: 2})
    with tnad.config(backend="numpy", device=None):
        host = tnad.symmetric.random([leg, leg, leg.conj(), leg.conj()], None, "complex64", 0)
        dense = host.to_dense()
    placed = host._with(put(host.data))

    def step(x):
        return tnad.ncon([x, x], [[1, -1, 2, -3], [2, -4, 1, -2]])

    found, pull_back = tnad.vjp(step, placed)
    assert_close(found, np.einsum("iajc,jdib->abcd", dense, dense), 1e-5)
    assert_close(tnp.vdot(*pull_back(found), placed), 2 * tnp.vdot(found, found), 1e-5)
    _, again = (counts(partial(step, placed)) for _ in range(2))
    assert (again.uploaded, again.reads) == (0, 0)
    kept = tnp.diagonal(tnad.linalg.split(placed, [0, 2], 9, absorb=None)[1])
    expected = np.linalg.svd(dense.transpose(0, 2, 1, 3).reshape(17**2, -1))[1]
    assert_close(np.sort(tnad.to_numpy(kept).real)[::-1], expected[: len(kept)], 1e-5)


@pytest.mark.parametrize("name", graphs.CASES)
def test_a_repeated_contraction_neither_waits_nor_uploads(put, counts, name):
    make, f = graphs.CASES[name]
    xs = graphs.placed(make(), put(HOST).device)
    for a, b in zip(f(xs), f(make()), strict=True):
        assert_close(graphs.data(a), graphs.data(b), 1e-4)
    again = counts(partial(f, xs))
    assert (again.uploaded, again.reads) == (0, 0)


@pytest.mark.skipif(not NAME.startswith("cuda"), reason="only CUDA has graphs")
@pytest.mark.parametrize("name", graphs.CASES)
def test_a_cuda_graph_replays_it(name):
    graphs.check_replay(name, NAME)


def test_tables_outlive_a_release_only_if_a_graph_reads_them(put, monkeypatch):
    def table(is_captured):
        key, x = object(), put(HOST)
        tables.kept(key, x, lambda: [x + 1])
        monkeypatch.setattr(tables, "_is_capturing", lambda _: is_captured)
        return weakref.ref(tables.kept(key, x, list)[0])

    plain, captured = table(False), table(True)
    tnad.release_workspaces()
    assert plain() is None and captured() is not None


# No gradients: an error inside a backward pass can abort torch's layer for simulated devices.
WHEN_FULL = {name: graphs.CASES[name] for name in graphs.CASES if "environments" in name} | {
    name: (lambda: [HOST], lambda xs, f=CALLS[name]: [f(*xs)])
    for name in ("ncon", "linalg.split", "linalg.eigs", "approximate")
}


@pytest.mark.parametrize("name", WHEN_FULL)
def test_a_full_device_raises_its_own_error_and_then_works(put, counts, monkeypatch, name):
    from simulated_device import State

    make, f = WHEN_FULL[name]
    xs = graphs.placed(make(), put(HOST).device)
    calls._runners.clear()
    launches = counts(partial(f, xs)).launches
    for share in (0, 0.3, 0.6):
        calls._runners.clear()
        with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
            patch.setattr(State, "full_from", State.launches + int(share * launches))
            f(xs)
        for a, b in zip(f(xs), f(make()), strict=True):
            assert_close(graphs.data(a), graphs.data(b), 2e-3)


def test_the_examples_use_the_device_that_they_are_given(put, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    parser = import_module("command_line").Parser("")
    with tnad.config(backend="auto"):
        parser.parse_args(["--device", NAME])
        assert tnp.ones(2).device == put(HOST).device
    for wrong in (["--backend", "numpy", "--device", NAME], ["--device", "abacus"]):
        with tnad.config(backend="auto"), pytest.raises(SystemExit):
            parser.parse_args(wrong)
        assert wrong[-1] in capsys.readouterr().err


def test_krylov_steps_do_not_wait(put, reads):
    h, steps = put(np.diag(np.linspace(1, 2, 300, dtype="float32"))), []

    def matvec(v, h):
        steps.append(1)
        return h @ v

    def value(h):
        found = tnad.linalg.eigs(matvec, np.ones(300, "float32"), h, hermitian=True)
        return found[0][0] + found[1].sum() ** 2

    for call in (value, tnad.grad(value)):
        steps.clear()
        assert reads(partial(call, h)) <= 30 + len(steps) / 2 / 3


@pytest.mark.parametrize("hermitian", [True, False])
@pytest.mark.parametrize("solver", [tnad.linalg.solve, partial(tnad.linalg.expm_multiply, t=1j)])
def test_nor_do_those_of_solves_and_exponentials(put, reads, solver, hermitian):
    h, steps = put(np.linspace(1, 300, 300, dtype="float32")), []

    def matvec(v, h):
        steps.append(1)
        return h * v

    call = partial(solver, matvec, np.ones(300, "complex64"), h, hermitian=hermitian)
    assert reads(call) <= 10 + len(steps) / 2 / 3


@pytest.mark.parametrize("long", [1 << 20, 0], ids=["steps that defer", "steps that wait"])
@pytest.mark.parametrize("hermitian", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_krylov_spaces_that_become_invariant(put, monkeypatch, hermitian, long):
    monkeypatch.setattr("tnad._solvers.krylov._WORTH_A_WAIT", long)
    levels, start = np.repeat(np.float32([3, 2, 1]), [2, 29, 29]), np.ones(60, "float32")
    solvers = tnad.linalg.eigs, tnad.linalg.solve, tnad.linalg.expm_multiply
    eigs, solve, expm = (partial(f, tnp.multiply, hermitian=hermitian) for f in solvers)
    assert_close(eigs(start, put(levels), krylov_dim=6)[0], levels[:1], 1e-5)
    assert_close(eigs(start, put(levels), krylov_dim=6, k=3)[0], levels[:3], 1e-5)
    assert_close(eigs(start, put(levels * 0 + 2), krylov_dim=6, k=2)[0], [2, 2], 1e-5)
    assert_close(solve(np.ones(300, "float32"), put(levels.repeat(5))), 1 / levels.repeat(5), 1e-4)
    assert_close(expm(start, put(levels)), np.exp(levels), 1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "linalg.split",
        "a cutoff",
        "a symmetric split",
        "linalg.projectors",
        "like=",
        "a tie",
        "linalg.eigh",
        "approximate",
    ],
)
def test_small_matrices_come_back_from_the_host(put, most_on_host, name):
    most_on_host(1 << 16)
    test_results_and_gradients_stay_on_the_device(put, name, "float32")


def test_a_small_split_waits_once(put, reads, most_on_host):
    most_on_host(1 << 16)
    leg = Leg(Symmetry([0]), range(5))
    tensor = tnad.symmetric.from_dense(put(np.eye(5, dtype="float32")), [leg, leg.conj()])
    assert reads(partial(tnad.linalg.split, tensor, [0], 3, return_info=True)) == 1


@pytest.mark.parametrize("method", ["auto", "iterative"])
def test_large_sectors_stay_while_the_small_go_to_the_host(put, most_on_host, monkeypatch, method):
    sizes, rng = [3, 70, 5, 60], np.random.default_rng(0)
    leg = Leg(Symmetry([0]), np.arange(4).repeat(sizes))
    a = block_diag(*(random_array(rng, (n, n), "complex64") * 0.7 ** np.arange(n) for n in sizes))
    u, s, vh = np.linalg.svd(a)
    most_on_host(60 * 60)
    monkeypatch.setattr(torch.linalg, "svd", None)  # a GPU's is slow
    tensor = tnad.symmetric.from_dense(put(a.astype("complex64")), [leg, leg.conj()])
    left, right = tnad.linalg.split(tensor, [0], 2, method=method)
    assert_close((left @ right).to_dense(), u[:, :2] * s[:2] @ vh[:2], 1e-4)


def test_the_host_takes_over_if_eigh_raises(put, monkeypatch):
    if NAME != "simulated":
        pytest.skip("only the simulated device fails on demand")
    monkeypatch.setattr("simulated_device.State.eigh_fails", True)
    test_results_and_gradients_stay_on_the_device(put, "linalg.split", "float32")


@pytest.mark.parametrize("name", DECOMPOSITIONS)
def test_autocast_does_not_reach_decompositions(name):
    x = torch.as_tensor(random_array(np.random.default_rng(1), (4, 4), "float32"))
    f = tnad.value_and_grad(lambda y: tnp.sum(tnp.cos(DECOMPOSITIONS[name](y))))
    with torch.autocast("cpu"):
        found = f(x)
    for a, b in zip(found, f(x), strict=True):
        assert_close(a, tnad.to_numpy(b), 1e-5)


@pytest.mark.parametrize(
    ("setting", "on", "off"), [("allow_tf32", True, False), ("fp32_precision", "tf32", "ieee")]
)
def test_nor_does_tf32(put, setting, on, off):
    matmul, seen = torch.backends.cuda.matmul, set()
    if not hasattr(matmul, setting):
        pytest.skip("this torch has no such setting")

    def matvec(v, h):
        seen.add(getattr(matmul, setting))
        return h @ v

    setattr(matmul, setting, on)
    try:
        tnad.grad(lambda h: tnad.linalg.eigs(matvec, HOST[0], h + h.T, hermitian=True)[0][0])(
            put(HOST)
        )
        assert (seen, getattr(matmul, setting)) == ({off}, on)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_file_is_saved_from_the_device_and_loaded_onto_it(put, tmp_path):
    leg = tnad.symmetric.Leg(tnad.symmetric.Symmetry(0), [0, 1, 1])
    with tnad.config(backend="torch", device=put(HOST).device):
        array, tensor = put(HOST), tnad.symmetric.random([leg, leg], 1, "float32", seed=0)
        tnad.save(tmp_path / "file.npz", [array, tensor])
        found = tnad.load(tmp_path / "file.npz")
    assert found[0].device == found[1].data.device == array.device
    assert (found[0] == array).all() and found[1] == tensor
