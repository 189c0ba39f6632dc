"""A release of torch that has lost a private name gives the same derivatives."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from checks import assert_close
from device_calls import CALLS, size
from networks import random_array

import tnad
from tnad._backends.torch import internals

pytestmark = pytest.mark.skipif(
    torch.__version__ < "2.7", reason="fallbacks are for later releases"
)

X = random_array(np.random.default_rng(1), (4, 4))
# These have no plain way under torch's own transforms.
SOLE_WAYS = {"forward_mode_enabled", "unbatched"}


def lose(monkeypatch, names):
    for name in names:
        monkeypatch.setattr(internals, name, internals.FALLBACKS[name])


def test_a_missing_name_gives_the_fallback(monkeypatch):
    monkeypatch.setattr(internals, "FALLBACKS", {})
    assert internals._unless_torch_has("_C._is_tracing", "_C._gone.for_good")(abs) is abs
    assert internals._unless_torch_has("_C._is_tracing")(abs) is torch._C._is_tracing


def test_no_private_name_is_used_without_one():
    private = re.compile(r"\b(torch|forward_ad)(\.\w+)*(\.| import )_[A-Za-z](?!\.__file__)")
    for file in Path(tnad.__file__).parent.rglob("*.py"):
        text = file.read_text().replace('_READER = "torch._dynamo"', "")  # a key of sys.modules
        assert file.name == "internals.py" or not private.search(text), file


@pytest.mark.parametrize("name", ["plan", "a tie", "fixed_point"])
@pytest.mark.parametrize(
    "lost",
    [
        pytest.param(list(internals.FALLBACKS), id="all"),
        *(pytest.param([x], id=x, marks=pytest.mark.slow) for x in internals.FALLBACKS),
    ],
)
def test_tnads_transforms(monkeypatch, fresh_runners, lost, name):
    def f(x):
        return size(CALLS[name](x))

    def derivatives(x):
        gradient = tnad.grad(f)
        return gradient(x), tnad.jvp(f, (x,), (x,))[1], tnad.vmap(gradient)(x[None])

    lose(monkeypatch, lost)
    for found, expected in zip(derivatives(torch.tensor(X)), derivatives(X), strict=True):
        assert_close(found, expected, 1e-6)


@pytest.mark.parametrize("name", ["ncon", "linalg.truncated_svd"])
def test_torchs_own_transforms(monkeypatch, fresh_runners, name):
    def f(x):
        return size(CALLS[name](x))

    lose(monkeypatch, internals.FALLBACKS.keys() - SOLE_WAYS)
    x, expected = torch.tensor(X, requires_grad=True), tnad.grad(f)(X)
    for transform in (torch.func.grad, torch.func.jacfwd):
        assert_close(transform(f)(x), expected, 1e-9)
    assert_close(torch.autograd.grad(f(x), x)[0], expected, 1e-9)


def test_a_matvec_that_closes_over_a_tensor(monkeypatch, fresh_runners):
    def largest(x):
        matvec = tnad.operator([x @ x.T, X[0]], [[-1, 1], [1]], 1)
        return tnad.linalg.eigs(matvec, X[0], hermitian=True)[0][0]

    lose(monkeypatch, internals.FALLBACKS)
    expected = tnad.grad(lambda x: tnad.linalg.eigh(x @ x.T)[0][-1])(X)
    assert_close(tnad.grad(largest)(torch.tensor(X)), expected, 1e-8)


def test_where_there_is_no_plain_way_the_error_says_what_to_use(monkeypatch):
    lose(monkeypatch, SOLE_WAYS)
    with pytest.raises(NotImplementedError, match=r"need tnad\.jvp"):
        torch.func.jacfwd(CALLS["plan"])(torch.tensor(X))
