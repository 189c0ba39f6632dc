import pytest

from tnad._cache import BoundedCache


@pytest.fixture
def always_cut(monkeypatch):
    """Has bonds cut even on a network that is small enough to be contracted exactly."""
    module = "tnad._approximate.approximate"
    monkeypatch.setattr(f"{module}.exact_if_no_dearer", lambda _, compressed: compressed)
    monkeypatch.setattr(f"{module}.exact_if_it_fits", lambda *_: None)
    monkeypatch.setattr(f"{module}._orders", BoundedCache(10**6))
