"""Choosing a backend, and converting arrays."""

import importlib.util
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import torch
from checks import assert_close

import tnad

PAIR, S = [[-1, 1], [1, -2]], np.array([[1.0, 2.0], [3.0, 4.0]])
TYPES = {"numpy": np.ndarray, "torch": torch.Tensor, "jax": jax.Array}


def python(code, **variables):
    command, env = [sys.executable, "-c", code], os.environ | variables
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_a_named_backend_converts_lists_and_numpy_arrays(backend):
    result = tnad.ncon([S, S.tolist()], PAIR)
    assert isinstance(result, TYPES[backend])
    assert tnad.to_numpy(result).dtype == np.float64
    assert tnad.get_backend() == backend


def test_under_auto_the_operands_decide():
    class Mine(torch.Tensor):
        pass

    assert isinstance(tnad.ncon([S, jax.numpy.asarray(S)], PAIR), jax.Array)
    result = tnad.ncon([S, torch.tensor(S).as_subclass(Mine)], PAIR)
    assert isinstance(result, torch.Tensor)
    assert_close(result, S @ S)


def test_arrays_of_another_framework_are_refused():
    with pytest.raises(TypeError, match="cannot mix jax and torch"):
        tnad.ncon([torch.tensor(S), jax.numpy.asarray(S)], PAIR)
    tnad.ncon([torch.tensor(S), S], PAIR)  # now cached, under other settings
    with (
        tnad.config(backend="numpy", device=None),
        pytest.raises(TypeError, match="cut its gradient"),
    ):
        tnad.ncon([torch.tensor(S), S], PAIR)


def test_set_backend_is_for_the_process_and_config_for_its_thread():
    with ThreadPoolExecutor(1) as other:
        try:
            tnad.set_backend("torch")
            with tnad.config(backend="numpy", device=None):
                assert other.submit(tnad.get_backend).result() == "torch"
                assert tnad.get_backend() == "numpy"
            assert tnad.get_backend() == "torch"
        finally:
            tnad.set_backend("auto")


def test_config_is_restored_after_an_error():
    with pytest.raises(tnad.NetworkError), tnad.config(backend="torch", optimize="no such"):
        tnad.ncon([S, S], PAIR)
    assert isinstance(tnad.ncon([S, S], PAIR), np.ndarray)


def test_values_can_be_read_inside_a_derivative(backend):
    seen = []

    def f(x):
        seen.append(tnad.to_numpy(x))
        return x.sum()

    tnad.grad(f)(S)
    tnad.jvp(f, (S,), (S,))
    assert_close(np.array(seen), [S, S])


def test_the_device_applies_to_converted_arrays():
    with tnad.config(backend="torch", device="meta"):
        assert tnad.ncon([S, S], PAIR).device.type == "meta"


def test_unknown_and_missing_backends_say_what_to_install(monkeypatch):
    with pytest.raises(ValueError, match=r"unknown backend 'tf'.*pip install torch"):
        tnad.set_backend("tf")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match="pip install jax"):
        tnad.set_backend("jax")


def test_the_environment_variable():
    code = "import tnad; print(tnad.get_backend(), tnad.ncon([[1.0]], [[-1]]).dtype)"
    assert python(code, TNAD_BACKEND="jax").stdout.split() == ["jax", "float64"]
    assert "unknown backend 'jux' (from TNAD_BACKEND)" in python(code, TNAD_BACKEND="jux").stderr


def test_jax_does_not_truncate_integers_outside_its_64_bit_mode():
    with jax.enable_x64(False):
        ones = jax.numpy.ones(2, "int32")
        assert tnad.ncon([ones, np.array([5, -7])], [[1], [1]]) == -2
        for large in ([2**32 + 5, 0], [2**30, 2**30]):
            with pytest.raises(OverflowError, match="floats"):
                tnad.ncon([ones, np.array(large)], [[1], [1]])
            with pytest.raises(OverflowError, match="floats"):
                tnad.ncon([[ones, np.array(large)]], [[-1, 1]], hyper=True)


def test_importing_tnad_loads_nothing_heavy():
    code = (
        "import sys, tnad; print(*{'torch', 'jax', 'scipy', 'matplotlib'} & set(sys.modules), '.')"
    )
    assert python(code).stdout.split() == ["."]


def test_jax_with_no_cpu_device_contracts_and_names_what_checks_need(monkeypatch):
    import jax

    def local_devices(backend=None):
        raise RuntimeError(f"Unknown backend {backend}")

    monkeypatch.setattr(jax, "local_devices", local_devices)
    x = jax.numpy.ones((3, 3), "float32")
    assert jax.jit(lambda x: tnad.ncon([x, x], [[1, 2], [1, 2]]))(x) == 9
    with pytest.raises(RuntimeError, match="JAX_PLATFORMS=cuda,cpu"):
        jax.jit(lambda x: tnad.ncon([x, x], [[1, 2], [1, 2]]))(x.astype("int32"))
