"""Contractions that a CUDA graph can capture, once they have been called."""

import numpy as np
import torch

import tnad
import tnad.numpy as tnp
from tnad.symmetric import Leg, Symmetry, Tensor, random

FERMIONS = Symmetry(0, parity=0)
STEP = [[-4, 1, 3], [3, 2, -2], [-1, -3, 1, 2]]
CLOSED = [[4, 1, 3], [3, 2, 4], [5, 5, 1, 2]]  # with a trace


def step_tensors(sizes, dtype):
    """Two sites and a gate, on bonds whose sectors have these sizes."""
    bond, site = Leg(FERMIONS, dict(enumerate(sizes))), Leg(FERMIONS, [0, 1, 1, 2])
    legs = [[bond, site, bond.conj()]] * 2 + [[site, site.conj(), site.conj(), site.conj()]]
    return [random(x, 0, dtype, seed=i) for i, x in enumerate(legs)]


def data(x):
    return x.data if isinstance(x, Tensor) else x


def with_gradients(xs):
    found, pull_back = tnad.vjp(lambda *xs: tnad.ncon(xs, STEP), *xs)
    return [found, *pull_back(found)]


def symmetric():
    return step_tensors([2, 9, 30, 9, 2], "float32")


def dense():
    rng = np.random.default_rng(0)
    return [rng.normal(size=x).astype("float32") for x in [(24, 4, 24), (24, 4, 24), (4,) * 4]]


# By name: what makes the tensors on the host, and a function from them to a list of results.
CASES = {
    "dense": (dense, with_gradients),
    "a number": (dense, lambda xs: [tnad.ncon([*xs, 0.5], [*STEP, []])]),
    "slices": (dense, lambda xs: [tnad.ncon(xs, CLOSED, memory_limit=9000)]),
    "sliced environments": (dense, lambda xs: tnad.environments(xs, CLOSED, memory_limit=30000)),
    "symmetric": (symmetric, with_gradients),
    "symmetric environments": (symmetric, lambda xs: tnad.environments(xs, CLOSED)),
}


def placed(tensors, device):
    with tnad.config(backend="torch", device=device):
        return [tnp.copy(x) for x in tensors]


def check_replay(name, device):
    """Captures a case on a real GPU, and replays it on other values."""
    make, f = CASES[name]
    with tnad.config(backend="numpy", device=None):
        host = make()
        expected = f([2 * x for x in host])
    xs, stream, graph = placed(host, device), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        f(xs)
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        found = f(xs)
    tnad.release_workspaces()
    torch.cuda.empty_cache()
    for x in xs:
        data(x).mul_(2)
    graph.replay()
    for a, b in zip(found, expected, strict=True):
        a, b = tnad.to_numpy(data(a)), data(b)
        assert np.linalg.norm(a - b) <= 1e-4 * np.linalg.norm(b), name
