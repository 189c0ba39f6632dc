"""The default memory limit, from the files that Linux's control groups show."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tnad
from tnad._backends import workspace
from tnad._run import limited
from tnad._schedule import limits

GB = 10**9
NO_LIMIT_IN_VERSION_1 = 9223372036854771712


def version_1(folder, limit, anonymous, cached, is_leaf=True):
    """Only the `total_` entries count the groups below."""
    entries = {"cache": cached, "rss": anonymous, "rss_huge": 0, "shmem": 0, "mapped_file": 4096}
    entries |= {"inactive_anon": anonymous, "active_anon": 0, "unevictable": 0}
    entries |= {"inactive_file": cached // 4 * 3, "active_file": cached // 4}
    stat = [f"{name} {count * is_leaf}" for name, count in entries.items()]
    stat += [f"hierarchical_memory_limit {limit}"]
    stat += [f"total_{name} {count}" for name, count in entries.items()]
    files = {"limit_in_bytes": limit, "usage_in_bytes": anonymous + cached, "stat": "\n".join(stat)}
    return {f"sys/fs/cgroup/memory/{folder}/memory.{name}": x for name, x in files.items()}


def version_2(folder, limit, anonymous, cached):
    stat = f"anon {anonymous}\nfile {cached}\nkernel_stack 98304\ninactive_anon {anonymous}\n"
    stat += f"active_anon 0\ninactive_file {cached // 4 * 3}\nactive_file {cached // 4}"
    files = {"max": limit, "current": anonymous + cached, "stat": stat}
    return {f"sys/fs/cgroup/{folder}/memory.{name}": x for name, x in files.items()}


# In each, 4 GB are allowed. Programs hold about 1 GB of that, and cached files much of the rest.
USE = (GB, 29 * GB // 10)
CONTAINERS = {
    "recorded, version 1": {
        "proc/self/cgroup": "4:memory:/below\n0::/",
        **version_1("", 4 * GB, 2834956288, 0),
        "sys/fs/cgroup/memory/memory.stat": Path(__file__).with_name("memory.stat").read_text(),
    },
    "Docker, version 1": {
        "proc/self/cgroup": "5:devices:/docker/0c1e\n4:memory:/docker/0c1e\n0::/",
        **version_1("", 4 * GB, *USE),  # it sees its own group as the root
    },
    "Slurm, version 1": {
        "proc/self/cgroup": "7:cpuset:/slurm\n4:hugetlb,memory:/slurm/job_7/step_0/task_0",
        **version_1("", NO_LIMIT_IN_VERSION_1, 20 * GB, 30 * GB, is_leaf=False),
        **version_1("slurm/job_7", 4 * GB, *USE, is_leaf=False),
        **version_1("slurm/job_7/step_0/task_0", NO_LIMIT_IN_VERSION_1, *USE),
    },
    "Docker, version 2": {"proc/self/cgroup": "0::/", **version_2("", 4 * GB, *USE)},
    "Slurm, version 2": {
        "proc/self/cgroup": "0::/system.slice/slurmstepd.scope/job_7/step_0",
        **version_2("system.slice", "max", 20 * GB, 30 * GB),
        **version_2("system.slice/slurmstepd.scope/job_7", 4 * GB, *USE),
        **version_2("system.slice/slurmstepd.scope/job_7/step_0", "max", *USE),
    },
}


@pytest.fixture
def inside(monkeypatch, tmp_path):
    """On a host with 100 GB, of which 60 are free."""
    host = SimpleNamespace(total=100 * GB, available=60 * GB)
    monkeypatch.setattr("psutil.virtual_memory", lambda: host)
    monkeypatch.setattr(limits, "_ROOT", tmp_path)
    monkeypatch.setattr(limits, "machine_limit", limits.machine_limit.__wrapped__)

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_containers_limit_counts_and_its_cached_files_do_not(inside, name):
    inside(CONTAINERS[name])
    assert limits.machine_limit().nbytes == 3.2 * GB
    assert 2.1 * GB < limits.free_limit().nbytes <= 2.7 * GB


@pytest.mark.parametrize("files", [{}, version_2("", "max", *USE)], ids=["no groups", "no limit"])
def test_elsewhere_the_hosts_memory_counts(inside, files):
    inside(files)
    assert limits.machine_limit().nbytes == 80 * GB
    assert 45 * GB < limits.free_limit().nbytes <= 54 * GB


def test_workspaces_make_way_for_a_large_call(monkeypatch, fresh_runners):
    tnad.release_workspaces()
    workspace._mine.scratch.borrow(20_000_000)
    assert workspace.kept_bytes()
    monkeypatch.setattr(limited, "free_limit", lambda kept: limits.Limit(kept, is_given=False))
    tensors, labels = [np.ones((4200, 2))] * 4, [[1, 3], [2, 3], [1, 4], [2, 4]]
    assert tnad.ncon(tensors, labels, order=[3, 4, 1, 2]) == 4 * 4200**2
    assert not workspace.kept_bytes()
