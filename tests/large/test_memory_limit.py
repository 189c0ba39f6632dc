import tracemalloc

import numpy as np
import pytest
from checks import assert_close
from hypothesis import given, settings
from networks import random_case, seeds
from slicing_cases import torus

import tnad
from tnad._planner.device import NUMPY
from tnad._run import calls, limited
from tnad._schedule import schedule
from tnad._schedule.limits import Limit, read_limit


def traced_peak(call):
    tnad.release_workspaces()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def measured(call):
    """The result, and the peak of a later call: the first one plans.

    Now and then Python rebuilds one of the process's large dictionaries, such as a cache of jax's.
    That would count as the call's memory, so the lower of two peaks is taken.
    """
    return call(), min(traced_peak(call), traced_peak(call))


def measured_on_torch(call):
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        result = call()
    events = [x for x in profiler.profiler.kineto_results.events() if x.name() == "[memory]"]
    return result, np.cumsum([x.nbytes() for x in sorted(events, key=lambda x: x.start_ns())]).max()


@pytest.fixture
def without_kernel(monkeypatch):
    monkeypatch.setattr("tnad._backends.numpy.backend._CPU", NUMPY)
    calls._schedules.clear()


@pytest.mark.parametrize("factor", [1, 16])
@pytest.mark.parametrize("strip", [False, True])
@pytest.mark.parametrize("has_kernel", [False, True])
def test_the_value_stays_under_the_limit(request, factor, strip, has_kernel):
    if not has_kernel:  # whose buffers the plan counts, and tracemalloc does not see
        request.getfixturevalue("without_kernel")
    tensors, labels = torus(4, 4, 4)
    whole = tnad.plan(labels, tensors)
    limit = whole.peak_bytes // factor
    plan = tnad.plan(labels, tensors, memory_limit=limit, strip_exponent=strip)
    result, peak = measured(lambda: plan(*tensors))
    assert (0 if has_kernel else 0.7 * plan.peak_bytes) <= peak <= limit
    assert plan.peak_bytes <= limit
    assert_close(result[0] * 10 ** result[1] if strip else result, whole(*tensors))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_the_gradient_stays_under_the_limit(backend, dtype):
    tensors, labels = torus(3, 4, 7, dtype)
    tensors, limit = [tnad.asarray(x) for x in tensors], 900_000 * tensors[0].itemsize // 8

    def gradient(memory_limit):
        return tnad.grad(lambda xs: abs(tnad.ncon(xs, labels, memory_limit=memory_limit)))(tensors)

    assert tnad.plan(labels, tensors, dtype=dtype).peak_bytes > 3 * limit
    # Outside jit, jax's slices are numpy's, so tracemalloc sees them.
    found, peak = (measured_on_torch if backend == "torch" else measured)(lambda: gradient(limit))
    assert limit / 4 < peak <= limit
    for x, y in zip(found, gradient(None), strict=True):
        assert_close(x, y)


def test_a_value_that_fits_whole_may_have_a_gradient_that_does_not():
    tensors, labels = torus(3, 4, 5)
    limit = tnad.plan(labels, tensors).peak_bytes
    plan = tnad.plan(labels, tensors, memory_limit=limit)
    assert (plan.slices, plan.sliced, plan.peak_bytes) == (1, (), limit)
    assert measured(lambda: tnad.grad(lambda xs: plan(*xs))(tensors))[1] <= limit


@pytest.mark.slow
@pytest.mark.parametrize("differentiate", [False, True])
def test_xla_stays_under_the_limit(differentiate):
    import jax

    tensors, labels = torus(3, 4, 7)

    def allocated(limit):
        def f(xs):
            return tnad.ncon(xs, labels, memory_limit=limit)

        compiled = jax.jit(jax.value_and_grad(f) if differentiate else f).lower(tensors).compile()
        found = compiled.memory_analysis()
        return compiled(tensors), found.temp_size_in_bytes + found.output_size_in_bytes

    with tnad.config(backend="jax"):
        tensors = [tnad.asarray(x) for x in tensors]
        (whole, whole_peak), (sliced, peak) = allocated(None), allocated(900_000)
    assert peak <= 900_000 < whole_peak / 2
    jax.tree.map(assert_close, sliced, whole)


@settings(max_examples=40)
@given(seeds)
def test_any_network_stays_under_its_limit(seed):
    """With traces, mixed types, and inputs that must be copied."""
    case = random_case(seed, (5, 8, 11), ("float32", "float64", "complex128"), most_labels=7)
    how = {"conj": case.conj, "hyper": True}
    whole = tnad.ncon(case.tensors, case.labels, **how)
    limit = whole.nbytes + 150_000
    found, peak = measured(lambda: tnad.ncon(case.tensors, case.labels, memory_limit=limit, **how))
    assert peak <= limit
    assert_close(found, whole, tol=1e-4)


def test_open_labels_are_sliced_and_slices_are_wide():
    rng = np.random.default_rng(0)
    a, b, c = (rng.normal(size=shape) for shape in [(401, 20), (20, 3001), (3001, 30)])
    plan = tnad.plan("ij,jk,kl->il", [a, b, c], optimize=[(0, 1), (0, 1)], memory_limit="400kB")
    result, peak = measured(lambda: plan(a, b, c))
    assert plan.path == [(0, 1), (0, 1)]
    assert plan.slices < 200
    assert peak <= 400_000
    assert_close(result, a @ b @ c)
    outer = tnad.plan(
        "ia,ja,ib,jb->ij", [(300, 4)] * 4, memory_limit="900kB", optimize=[(0, 1)] * 3
    )
    assert set(outer.sliced) <= {"i", "j"} and outer.sliced


def test_inputs_are_not_copied_whole():
    matrix, vector = np.ones((2000, 1000), np.float32)[::2].T, np.ones(1000)
    result, peak = measured(lambda: tnad.ncon([matrix, vector], [[-1, 1], [1]], memory_limit=2e5))
    assert peak <= 200_000
    assert_close(result, np.full(1000, 1000))


def test_work_that_no_slice_changes_is_done_once(monkeypatch, without_kernel):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=s) for s in [(7, 9), (9, 8), (8, 5), (5, 6), (6, 3)]]
    whole = tnad.plan("ab,bc,cd,de,ef->af", arrays, optimize=[(0, 1), (0, 3), (0, 2), (0, 1)])
    (d,) = (x for x, size in enumerate(whole._schedule.network.sizes) if size == 5)
    plan = tnad.Plan(whole._schedule._replace(cuts=((d, 1),)), "float64", {})
    counts = []

    def counted(a, b, out, matmul=np.matmul):
        counts.append(out.size * a.shape[-1])
        matmul(a, b, out)

    monkeypatch.setattr(np, "matmul", counted)
    assert_close(plan(*arrays), np.linalg.multi_dot(arrays))
    assert counts == [7 * 9 * 8, *[7 * 8] * 5, 7 * 6 * 3]  # the outer products are not matmuls
    assert plan.cost == whole.cost


@pytest.fixture
def no_arithmetic(monkeypatch):
    monkeypatch.setattr("tnad._run.passes.Interpreter", None)
    monkeypatch.setattr("tnad._run.signature.Signature.runner", lambda *_: None)


def test_a_result_over_the_limit_is_refused(backend, no_arithmetic):
    with pytest.raises(tnad.NetworkError, match=r"result takes 8 MB, .* memory_limit of 1 MB"):
        tnad.einsum("i,j->ij", np.ones(1000), np.ones(1000), memory_limit="1MB")


@pytest.mark.parametrize("backend", ["numpy", "torch"], indirect=True)
def test_gradients_over_the_limit_are_refused(backend, no_arithmetic):
    gradient = tnad.grad(lambda x: tnad.einsum("i,i->", x, np.ones(10**6), memory_limit="1MB"))
    with pytest.raises(tnad.NetworkError, match=r"gradients take 8 MB, .* 1 MB"):
        gradient(np.ones(10**6))


def test_too_many_slices_are_refused(backend, no_arithmetic):
    tensors, labels = [np.zeros((20,) * 4)] * 36, torus(6, 6, 1)[1]
    with pytest.raises(tnad.NetworkError, match=r"1 MB .* needs \d\.\d\de\+\d\d slices"):
        tnad.ncon(tensors, labels, memory_limit="1MB")


def test_with_no_limit_what_no_machine_holds_is_planned_but_not_run(backend, no_arithmetic):
    plan = tnad.plan("i,j,k->ijk", [(10**5,)] * 3)
    assert plan.peak_bytes >= 8 * 10**15
    with pytest.raises(tnad.NetworkError, match=r"takes 8 PB, more than this machine's"):
        plan(*[np.ones(10**5)] * 3)


@pytest.mark.parametrize("short_of", ["total", "free"])
def test_with_no_limit_the_machines_memory_is_one(monkeypatch, short_of):
    small = Limit(30_000_000, is_given=False)
    monkeypatch.setattr(limited, "free_limit", lambda reclaimable: small)
    if short_of == "total":
        monkeypatch.setattr(schedule, "machine_limit", lambda: small)
    a = np.ones((4500 + len(short_of), 2))
    how = {"optimize": [(0, 1), (0, 2), (0, 1)]}
    result, peak = measured(lambda: tnad.einsum("ia,ja,i,j->", a, a, a[:, 0], a[:, 0], **how))
    assert result == 2 * len(a) ** 2
    assert peak <= small.nbytes


@pytest.mark.parametrize(
    ("given", "nbytes"),
    [
        *[(100, 100), (2e9, 2 * 10**9), (np.int64(7), 7), ("2GB", 2 * 10**9), ("64", 64)],
        *[(" 1.5 gb ", 15 * 10**8), ("512MiB", 2**29), ("3K", 3000), ("1e6 B", 10**6)],
    ],
)
def test_sizes_are_read(given, nbytes):
    assert read_limit(given).nbytes == nbytes


@pytest.mark.parametrize("limit", [0, -1, "lots", "2 GBs", "1,5GB", "", True, float("nan"), [1]])
def test_bad_sizes(limit):
    with pytest.raises(tnad.NetworkError, match="is not a size"):
        tnad.ncon([np.ones(2)], [[-1]], memory_limit=limit)


def test_a_limit_comes_from_config_and_stays_with_a_plan():
    tensors, labels = torus(3, 4, 6)
    with tnad.config(memory_limit="500kB"):
        assert measured(lambda: tnad.ncon(tensors, labels))[1] <= 500_000
        plan = tnad.plan(labels, tensors)
        assert tnad.plan(labels, tensors, memory_limit=float("inf")).slices == 1
    assert measured(lambda: plan(*tensors))[1] <= 500_000
    assert measured(lambda: plan(*tensors, memory_limit="200kB"))[1] <= 200_000


@pytest.mark.slow
def test_a_timed_search_chooses_slices_too():
    tensors, labels = torus(4, 4, 4)
    plan = tnad.plan(labels, tensors, optimize=0.2, memory_limit="300kB")
    assert plan.slices > 1
    assert plan.peak_bytes <= 300_000
    assert_close(plan(*tensors), tnad.ncon(tensors, labels))


def test_slices_show_progress(capsys):
    tensors, labels = torus(2, 3, 3)
    plan = tnad.plan(labels, tensors, memory_limit=1000)
    plan(*tensors, progress=True)
    assert f"{plan.slices}/{plan.slices}" in capsys.readouterr().err
