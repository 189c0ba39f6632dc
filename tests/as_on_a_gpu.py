"""A plugin for pytest, under which every matrix gets the algorithms of a large one on a GPU."""

import pytest


def use_gpu_algorithms(patch):
    for module in ("_algorithms", "_algorithms.qdwh", "_svd"):
        patch.setattr(f"tnad.linalg.{module}.is_remote", lambda _: True)
    patch.setattr("tnad.linalg._algorithms.host.MOST_ENTRIES", 0)


@pytest.fixture(autouse=True)
def gpu_algorithms(monkeypatch):
    use_gpu_algorithms(monkeypatch)
