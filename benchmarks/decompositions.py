"""truncated_svd against each framework's own SVD followed by slicing, and the iterative method.

The two sides alternate, and each figure is a ratio of their best times.

    python benchmarks/decompositions.py
"""

import argparse

import numpy as np
from timing import interleaved

import tnad
from tnad.linalg import truncated_svd


def show(name, ours, theirs, rounds):
    ours(), theirs()
    a, b = interleaved({"ours": ours, "theirs": theirs}, rounds).values()
    print(f"{name:<40}{1e3 * a:9.1f} ms{1e3 * b:9.1f} ms{a / b:8.2f}", flush=True)


def forward_and_loss(svd, weights, rank):
    """Our factors, the framework's sliced, and a loss on the product of each."""

    def ours(a):
        return truncated_svd(a, rank)

    def theirs(a):
        u, s, vh = svd(a, full_matrices=False)
        return u[:, :rank], s[:rank], vh[:rank]

    def our_loss(a):
        u, s, vh = ours(a)
        return (weights * (u @ s @ vh)).sum()

    def their_loss(a):
        u, s, vh = theirs(a)
        return (weights * ((u * s) @ vh)).sum()

    return (ours, theirs), (our_loss, their_loss)


def on_torch(a, weights, rank, rounds):
    import torch

    a, weights = torch.tensor(a), torch.tensor(weights)
    forward, losses = forward_and_loss(torch.linalg.svd, weights, rank)
    leaf = a.clone().requires_grad_()
    gradients = [lambda f=f: torch.autograd.grad(f(leaf), leaf)[0] for f in losses]
    np.testing.assert_allclose(*(gradient() for gradient in gradients), atol=1e-7)
    show("torch, forward", *(lambda f=f: f(a) for f in forward), rounds)
    show("torch, value and gradient", *gradients, rounds)


def on_jax(a, weights, rank, rounds):
    import jax

    jax.config.update("jax_enable_x64", True)
    a, weights = jax.numpy.asarray(a), jax.numpy.asarray(weights)
    forward, losses = forward_and_loss(jax.numpy.linalg.svd, weights, rank)
    gradients = [jax.value_and_grad(f) for f in losses]
    np.testing.assert_allclose(*(gradient(a)[1] for gradient in gradients), atol=1e-7)
    for mode, wrap in [("jit", jax.jit), ("eager", lambda f: f)]:
        for name, pair in [("forward", forward), ("value and gradient", gradients)]:
            calls = (lambda f=f: jax.block_until_ready(f(a)) for f in map(wrap, pair))
            show(f"jax {mode}, {name}", *calls, rounds)


def iterative(rng, size=1500, rank=16):
    u, v = np.linalg.qr(rng.normal(size=(2, size, size)))[0]
    a, weights = (u / np.arange(1, size + 1)) @ v, rng.normal(size=(size, size))

    def loss(a, method):
        u, s, vh = truncated_svd(a, rank, method=method)
        return (weights * (u @ s @ vh)).sum()

    title = f"numpy, {size}², keeping {rank} of s = 1/n"
    print(f"\n{title:<40}{'iterative':>12}{'dense':>12}   ratio")
    for name, f in [("forward", loss), ("value and gradient", tnad.value_and_grad(loss))]:
        show(name, *(lambda m=m, f=f: f(a, m) for m in ("iterative", "dense")), 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--rank", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    a, weights = rng.normal(size=(2, options.size, options.size))
    print(f"{f'{options.size}², keeping {options.rank}':<40}{'tnad':>12}{'framework':>12}   ratio")
    on_torch(a, weights, options.rank, options.rounds)
    on_jax(a, weights, options.rank, options.rounds)
    iterative(rng)


if __name__ == "__main__":
    main()
