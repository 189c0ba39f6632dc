"""torch's flags for TF32 and bfloat16 reach no decomposition, and are left as they were."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from itertools import product

import numpy as np
import pytest
import torch
from device_calls import CALLS, DECOMPOSITIONS, HOST, size
from networks import random_array
from torch.utils._python_dispatch import TorchDispatchMode

import tnad
from tnad._backends import selection

pytestmark = pytest.mark.skipif(
    not hasattr(torch.backends, "fp32_precision"), reason="this torch has only the older setting"
)

X = random_array(np.random.default_rng(1), (4, 4), "float32")
FLAGS = torch.backends
HOLDERS = [FLAGS, FLAGS.cudnn, FLAGS.cuda.matmul, getattr(FLAGS.mkldnn, "matmul", None)]
CHOICES = [
    *(partial(setattr, x, "fp32_precision", value) for x in HOLDERS for value in ("tf32", "ieee")),
    *(partial(setattr, x, "fp32_precision", "bf16") for x in HOLDERS[::3]),
    *(partial(setattr, FLAGS.cuda.matmul, "allow_tf32", value) for value in (True, False)),
    *(partial(torch.set_float32_matmul_precision, x) for x in ("medium", "high", "highest")),
]


def reset():
    torch.set_float32_matmul_precision("highest")
    for holder in HOLDERS:
        holder.fp32_precision = "none"


@pytest.fixture(autouse=True)
def default_flags():
    yield
    reset()


def flags():
    found = [x.fp32_precision for x in HOLDERS]
    for read in (torch.get_float32_matmul_precision, lambda: FLAGS.cuda.matmul.allow_tf32):
        found.append("raises")
        with suppress(RuntimeError):
            found[-1] = read()
    return found


def is_lowered():
    return any(x.fp32_precision in ("tf32", "bf16") for x in HOLDERS[2:])


def within_linalg(f):
    """Calls `f` from a decomposition."""
    tnad.linalg.funm(torch.eye(2), lambda x: (f(), x)[1])


class Products(TorchDispatchMode):
    """Notes for each product of matrices whether its precision is lowered."""

    def __init__(self):
        super().__init__()
        self.lowered = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.overloadpacket.__name__ in ("mm", "bmm", "addmm", "baddbmm", "mv"):
            self.lowered.append(is_lowered())
        return op(*args, **kwargs or {})


def test_the_flags_go_on_as_if_tnad_had_not_run():
    def after(first, second, between, last):
        reset()
        return [(step(), flags())[1] for step in (first, second, between, last)]

    def check():
        assert not is_lowered()

    for first, second, last in product(CHOICES, CHOICES[:-5:2] + CHOICES[-4:-2], CHOICES[1:4:2]):
        found = after(first, second, partial(within_linalg, check), last)
        assert found == after(first, second, flags, last)


@pytest.mark.parametrize(("name", "convert"), [("auto", torch.tensor), ("torch", np.array)])
def test_a_first_call_is_protected_too(monkeypatch, name, convert):
    monkeypatch.setattr(selection, "_loaded", [])
    monkeypatch.setattr(selection, "backend_named", cache(selection.backend_named.__wrapped__))
    FLAGS.fp32_precision, seen = "tf32", set()
    with tnad.config(backend=name):
        tnad.linalg.funm(convert(X + X.T), lambda x: (seen.add(is_lowered()), x)[1])
    assert seen == {False}


def test_the_last_thread_to_leave_sets_them_back():
    FLAGS.cuda.matmul.allow_tf32 = True
    before, seen = flags(), []
    first_is_in, second_is_in = threading.Event(), threading.Event()

    def outlast():
        second_is_in.set()
        first.result(60)
        seen.append(is_lowered())

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(within_linalg, lambda: (first_is_in.set(), second_is_in.wait(60)))
        first_is_in.wait(60)
        within_linalg(outlast)
    assert set(seen) == {False}
    assert flags() == before


# These multiply no matrices themselves.
LINALG = DECOMPOSITIONS | {
    "projectors": lambda x: tnad.linalg.projectors(x, x + 1, 2)[0],
    "solve": lambda x: tnad.linalg.solve(x, HOST),
    "expm_multiply": lambda x: tnad.linalg.expm_multiply(x, HOST[0]),
    "a symmetric expm": CALLS["a symmetric expm"],
}


@pytest.mark.parametrize("name", LINALG)
def test_backward_passes_run_at_full_precision(name):
    torch.set_float32_matmul_precision("medium")
    x = torch.tensor(X, requires_grad=True)
    loss = LINALG[name](x).cos().sum()
    with Products() as products:
        loss.backward(retain_graph=True)
        (gradient,) = torch.autograd.grad(loss, x, create_graph=True)
        size(gradient).backward()
    assert set(products.lowered) == {False}
    assert torch.get_float32_matmul_precision() == "medium"


def test_the_users_own_products_stay_lowered():
    FLAGS.fp32_precision = "tf32"
    x = torch.tensor(X, requires_grad=True)
    loss = size(tnad.linalg.expm(x @ x))
    with Products() as products:
        loss.backward()
    assert products.lowered[-3:] == [False, True, True]


def test_flags_that_are_set_after_the_forward_pass():
    loss = size(tnad.linalg.truncated_svd(torch.tensor(X, requires_grad=True), 2)[0])
    FLAGS.mkldnn.matmul.fp32_precision = "bf16"
    with Products() as products:
        loss.backward()
    assert set(products.lowered) == {False}


def test_a_backward_pass_that_raises_sets_them_back():
    FLAGS.fp32_precision = "tf32"
    before, y = flags(), tnad.linalg.svd(torch.eye(3, requires_grad=True))[0]
    with pytest.raises(tnad.DerivativeError):
        y[0, 1].backward()
    assert flags() == before
