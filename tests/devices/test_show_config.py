import numpy as np
import pytest
from kernel_cases import has_kernel, in_fresh_process

import tnad


def test_it_prints_what_it_returns(capsys):
    found = tnad.show_config("dicts")
    assert found["versions"]["numpy"] == np.__version__
    assert found["devices"]["torch"][0] == "cpu"
    assert 0 < found["memory"]["workspaces"] < found["memory"]["limit"]
    assert not capsys.readouterr().out
    assert tnad.show_config() is None
    text = capsys.readouterr().out
    assert all(f"{topic}:" in text for topic in found)
    assert f"  numpy: {np.__version__}\n" in text


@has_kernel
def test_the_kernel_is_in_use_whatever_the_blas():
    found = tnad.show_config("dicts")["kernel"]
    assert found["numpy"]["used"] is found["torch"]["used"] is True


@has_kernel
@pytest.mark.parametrize(
    ("before", "variables", "reason"),
    [
        ("", {"TNAD_KERNEL": "0"}, "TNAD_KERNEL=0 is set"),
        ("sys.modules['tnad._kernel._compiled'] = None", {}, "it was not compiled"),
    ],
)
def test_without_the_kernel_it_says_why(before, variables, reason):
    before = "import sys; sys.modules['torch'] = sys.modules['jax'] = None\n" + before
    text = in_fresh_process("assert is_right(); tnad.show_config()", before, **variables)
    assert f"numpy: not in use: {reason}" in text
    assert "torch" not in text


def test_an_unknown_mode():
    with pytest.raises(ValueError, match="'stdout' or 'dicts', not 'dict'"):
        tnad.show_config("dict")
