"""`optimize=<seconds>` is kept to, on a clock that only the planner's own work moves."""

import pytest
from slicing_cases import torus

import tnad
from tnad._run import calls
from tnad._schedule import schedule, slicing
from tnad._schedule.limits import Limit
from tnad._schedule.search import annealing, effort


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]

    def charge(owner, name, seconds):
        work = getattr(owner, name)

        def charged(*arguments):
            now[0] += seconds
            return work(*arguments)

        monkeypatch.setattr(owner, name, charged)

    charge(annealing._State, "sweep", 0.002)
    charge(slicing._Search, "next_cut", 0.01)
    charge(slicing, "sliced_program", 0.1)
    charge(schedule, "whole_peak", 0.1)
    for module in (schedule, effort):
        monkeypatch.setattr(module, "perf_counter", lambda: now[0])
    calls._schedules.clear()
    yield now
    calls._schedules.clear()


@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize("is_ordered", [False, True])
@pytest.mark.parametrize("nbytes", [10**6, 10**8])
def test_the_seconds_cover_the_slices(clock, monkeypatch, is_given, is_ordered, nbytes):
    monkeypatch.setattr(schedule, "machine_limit", lambda: Limit(nbytes, is_given=False))
    tensors, labels = torus(4, 4, 9)
    how = {
        "memory_limit": nbytes if is_given else None,
        "order": range(1, 33) if is_ordered else None,
    }
    plan = tnad.plan(labels, tensors, optimize=2, **how)
    assert 1.5 <= clock[0] <= 2.5
    assert plan.slices > 1
    assert plan.peak_bytes <= nbytes


def test_a_network_that_fits_gets_all_the_seconds(clock):
    tensors, labels = torus(4, 4, 6)
    assert tnad.plan(labels, tensors, optimize=2, memory_limit="100MB").slices == 1
    assert 1.5 <= clock[0] <= 2.5
