"""Plans, operators and shared recipes of symmetric tensors, and the layouts beneath them."""

import os
import pickle
import subprocess
import sys
import textwrap
import threading
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
from checks import assert_close
from hypothesis import given
from hypothesis import strategies as st
from symmetric_cases import BOSONS, FERMIONS, judged, random_leg, random_network, random_tensor
from threadpoolctl import threadpool_info, threadpool_limits

import tnad
import tnad.numpy as tnp
from tnad._backends.numpy import sectors as on_threads
from tnad._blocks import layout
from tnad._blocks.layout import Layout
from tnad._kernel import requests
from tnad.symmetric import Leg, Symmetry, from_blocks, random

symmetries = st.sampled_from(BOSONS + FERMIONS)
generators = st.integers(0, 1 << 30).map(np.random.default_rng)
U1, ELECTRONS = Symmetry(0), Symmetry(0, parity=0)
LABELS = [[-1, 1], [1, 2], [2, -2]]


def matrices(symmetry, *sectors):
    legs = [Leg(symmetry, x) for x in sectors]
    return [random([legs[i], legs[i + 1].conj()], seed=i) for i in range(len(legs) - 1)]


def run_script(script):
    heading = "import numpy as np, tnad\nfrom tnad.symmetric import *\nU1 = Symmetry(0)\n"
    command = [sys.executable, "-c", heading + textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@given(generators, symmetries)
def test_the_kernel_lays_blocks_out_as_python_does(rng, symmetry):
    legs = tuple(random_leg(rng, symmetry, 9) for _ in range(rng.integers(6)))
    axes, cut = tuple(rng.permutation(len(legs)).tolist()), rng.integers(len(legs) + 1)
    compiled = Layout(symmetry, legs, 0, axes[:cut], axes[cut:])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(requests, "VECTOR_BYTES", 0)
        plain = Layout(symmetry, legs, 0, axes[:cut], axes[cut:])
    assert list(compiled.matrices.items()) == list(plain.matrices.items())


@given(generators, st.sampled_from([U1, ELECTRONS, Symmetry(97), Symmetry([2, 0], parity=0)]))
def test_skipping_useless_pairs_of_sectors_moves_no_entry(rng, symmetry):
    def leg(count):
        charges = [
            (*rng.integers(2, size=len(symmetry.moduli) - 1), q) for q in rng.permutation(60)
        ]
        return Leg(symmetry, {q: rng.integers(1, 3) for q in charges[:count]}, rng.random() < 0.5)

    counts = rng.permutation([50, 40, *rng.integers(1, 4, rng.integers(3))])
    x = random_tensor(rng, [leg(count) for count in counts])
    axes = sorted(range(x.ndim), key=lambda i: (counts[i] < 40) * rng.integers(2) + rng.random())
    cut, structure = rng.integers(2, x.ndim + 1), x._structure
    sides = [tuple(axes[:cut]), tuple(axes[cut:])][:: rng.choice([1, -1])]

    def laid_out():
        found = Layout(symmetry, x.legs, structure.code, *sides)
        return list(found.matrices.items()), [y.tolist() for y in found.places(structure.dims())]

    compiled = laid_out()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(requests, "VECTOR_BYTES", 0)
        plain = laid_out()
        patch.setattr(layout, "_goals", lambda *_: {})
        assert compiled == plain == laid_out()
    labels = [[-1 - axes.index(i) for i in range(x.ndim)]]
    assert_close(tnad.ncon([x], labels), judged([x], labels))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
def test_memory_is_in_proportion_to_the_sectors():
    """In a process of its own, as tracemalloc does not see the kernel's memory."""
    run_script("""
        def peak():
            return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])

        before, bond = peak(), Leg(U1, dict.fromkeys(range(8000), 1))
        a = random([bond, Leg(U1, [0, 1]), bond.conj()], seed=0)
        for site, labels in [(a, [1, 3, -2]), (a.transpose(0, 2, 1), [1, -2, 3])]:
            bra = [{1: 2, -2: -1}.get(x, x) for x in labels]
            found = tnad.ncon([identity(bond), site, site.conj()], [[2, 1], labels, bra])
            assert np.isclose(tnad.trace(found), (a.data**2).sum())
            assert from_blocks(site.blocks, site.legs) == site
        assert peak() - before < 100e6, peak() - before
    """)


def test_from_blocks_does_not_search_a_leg_for_each_block(monkeypatch):
    class Counted(tuple):
        reads = 0

        def __iter__(self):
            Counted.reads += 1
            return super().__iter__()

    leg = Leg(U1, list(range(300))).conj()
    monkeypatch.setattr(leg, "_flows", Counted(leg._flows))
    x = from_blocks({(q, q): [[q]] for q in range(300)}, [leg.conj(), leg])
    assert 0 < Counted.reads < 30
    assert_close(x, np.diag(np.arange(300)))


def test_a_recipe_serves_other_charges_and_sizes():
    """These legs are all alike in size, so each network reuses the first one's steps."""
    labels = [[-2, 1, 2], [2, -1, 1]]
    for sectors in [{0: 3, 2: 3}, {0: 2, 1: 4}, {1: 3, -1: 3}, {5: 1, 0: 5}]:
        leg = Leg(ELECTRONS, sectors)
        for charge in range(3):
            a = random([leg, leg, leg.conj()], charge, seed=0)
            b = random([leg, leg.conj(), leg.conj()], -1, seed=1)
            assert_close(tnad.ncon([a, b], labels), judged([a, b], labels))


def test_a_plan_counts_and_orders_by_blocks():
    # Dense, the last two would go first. But the first two share only one small sector.
    tensors = matrices(U1, {0: 2, 7: 90}, {0: 3, 1: 50}, {0: 4, 1: 50}, {0: 5, 1: 50})
    plan, dense = tnad.plan(LABELS, tensors), tnad.plan(LABELS, [x.shape for x in tensors])
    assert (plan.path[0], dense.path[0]) == ((0, 1), (1, 2))
    assert plan.cost == 2 * 3 * 4 + 2 * 4 * 5
    assert plan.overhead() == 1 < tnad.plan(LABELS, tensors, order=[2, 1]).overhead()
    assert "U(1)" in str(plan) and "80 B" in str(plan)
    assert_close(plan(*tensors), judged(tensors, LABELS))


def test_a_plan_keeps_its_limit_and_knows_its_peak(tmp_path):
    tensors = matrices(U1, *[{0: 200, 1: 100}] * 4)
    plan = tnad.plan(LABELS, tensors)
    tnad.release_workspaces()
    tracemalloc.start()
    plan(*tensors)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.8 < peak / plan.peak_bytes < 1.2
    tnad.plan(LABELS, tensors, memory_limit=peak // 3).save(tmp_path / "plan.json")
    with pytest.raises(tnad.NetworkError, match="not sliced"):
        tnad.Plan.load(tmp_path / "plan.json")(*tensors)


def test_a_drawing_points_from_dual_legs_to_plain_ones():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    a, b = matrices(U1, [0], [0], [0])
    for tensors, towards in ([a, b], "T1"), ([a.conj(), b.conj()], "T0"):
        axes = tnad.plan([[-1, 1], [1, -2]], tensors).draw().axes[0]
        where = {x.get_text(): complex(*x.get_position()) for x in axes.texts if x.get_text()}
        along = where[towards] - where["T0" if towards == "T1" else "T1"]
        arrows = [complex(*x.xy) - complex(*x.xyann) for x in axes.texts if not x.get_text()]
        assert len(arrows) == 3 and all((x / along).real > 0 for x in arrows)
    pyplot.close("all")


@pytest.mark.slow_on_jax
def test_an_operator(backend):
    a, x, b = matrices(ELECTRONS, {0: 2, 1: 3}, {0: 3, 1: 1}, {1: 2, 0: 2}, {0: 1, 1: 2})
    apply = pickle.loads(pickle.dumps(tnad.operator([a, None, b], LABELS, 1)))
    for y in (x, random(x.legs, 1, complex, seed=0)):
        assert_close(apply(y), judged([a, y, b], LABELS))
    with pytest.raises(tnad.NetworkError, match="both are"):
        apply(x.conj())

    def loss(a):
        return tnp.linalg.norm(tnad.operator([a, x, b], LABELS, 1)(x))

    tnad.check_grads(loss, (a,), modes=("rev",))


@given(generators, symmetries, st.integers(2, 4))
def test_an_environment_needs_no_tensor_of_its_own(rng, symmetry, count):
    tensors, labels, conj = random_network(rng, symmetry, complex, count, is_closed=True)
    if len(set(labels[0])) == len(labels[0]):
        found = tnad.environments([None, *tensors[1:]], labels, 0, conj=conj)
        assert_close(found, tnad.environments(tensors, labels, 0, conj=conj))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Dynamo")
def test_torch_compile_calls_them_as_they_are():
    torch = pytest.importorskip("torch")
    with tnad.config(backend="torch"):
        tensors = matrices(ELECTRONS, *[{0: 2, 1: 3}] * 4)

    def norm(scale):
        product = tnad.ncon([scale * tensors[0], *tensors[1:]], LABELS)
        return tnp.linalg.norm(tnad.linalg.split(product.conj(), [0], max_rank=5, absorb=None)[1])

    scale = torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    (value := torch.compile(norm, backend="eager")(scale)).backward()
    expected = np.linalg.norm(judged(tensors, LABELS))
    assert_close([value.item(), scale.grad.item()], [2 * expected, expected])

    # A dense call that follows must still see its values.
    kept = torch.compile(lambda a: tnad.linalg.truncated_svd(a, cutoff=0.6)[1], backend="eager")
    assert kept(torch.diag(torch.tensor([2.0, 1.5, 1.0]))).shape == (2, 2)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_sectors_on_threads_leave_blas_as_it_was_and_survive_a_fork():
    (a,) = matrices(U1, *[dict.fromkeys(range(5), 60)] * 2)
    expected = np.linalg.svdvals(a.to_dense())[:70]

    def values():
        return np.sort(tnp.diagonal(tnad.linalg.truncated_svd(a, 70)[1]))[::-1]

    with threadpool_limits(3):
        before = threadpool_info()
        assert_close(values(), expected)
        assert threadpool_info() == before
        if not (child := os.fork()):
            os._exit(int(not np.allclose(values(), expected)))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("has_split_before", [False, True])
def test_split_in_a_thread_that_outlives_the_main_one(has_split_before):
    printed = run_script(f"""
        import threading, threadpoolctl

        threadpoolctl.threadpool_limits(2)
        leg = Leg(U1, dict.fromkeys(range(5), 60))
        a = random([leg, leg.conj()], seed=0)

        def rebuilds():
            left, right = tnad.linalg.split(a, [0])
            return np.allclose((left @ right).data, a.data)

        assert not {has_split_before} or rebuilds()
        threading.Thread(target=lambda: threading.main_thread().join() or print(rebuilds())).start()
    """)
    assert printed == "True\n"


@pytest.fixture
def two_threads(monkeypatch):
    """Matrices that are worth a thread each."""
    monkeypatch.setattr(on_threads, "TEAM", on_threads.TEAM._replace(count_threads=lambda: 2))
    return [np.zeros((60, 60))] * 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_during_a_split_leaves_the_child_its_threads(two_threads):
    begun, forked, children = threading.Event(), threading.Event(), []

    def fork():
        begun.wait(60)
        if not (child := os.fork()):
            is_free = not on_threads._limiting.locked()
            os._exit(int(not (is_free and on_threads._blas().info() == before)))
        children.append(child)
        forked.set()

    with threadpool_limits(3):
        before = on_threads._blas().info()
        (thread := threading.Thread(target=fork)).start()
        on_threads.each_on_a_thread(lambda _: begun.set() or forked.wait(60), two_threads)
        thread.join()
    assert os.waitpid(children[0], 0)[1] == 0


def test_each_thread_limits_a_blas_whose_limit_is_by_thread(monkeypatch, two_threads):
    class Blas(threading.local):
        """As threadpoolctl shows MKL."""

        filepath, num_threads = "mkl", 4
        lib_controllers = property(lambda self: [self])

        def select(self, filepath):
            return self

        @contextmanager
        def limit(self, limits):
            before, self.num_threads = self.num_threads, limits
            yield
            self.num_threads = before

    def threads_of_blas(_):
        both_at_work.wait(60)
        return blas.num_threads

    blas, both_at_work = Blas(), threading.Barrier(2)
    monkeypatch.setattr(on_threads, "_blas", lambda: blas)
    assert on_threads.each_on_a_thread(threads_of_blas, two_threads) == [1, 1]
    assert blas.num_threads == 4
