"""tnad and its peers, each as a call that takes no arguments.

Every peer is planned ahead. tnad is a plain `ncon` call, so its cache look-up is timed too.
"""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import opt_einsum
from workloads import Workload, random_array

import tnad

Calls = dict[str, Callable[[], Any]]


def contenders(
    workload: Workload, backend: str, mode: str, dtype: str, device: str = "cpu"
) -> Calls:
    """In mode "value" a call gives [result]; in mode "gradient", [result, *gradients]."""
    functions = {"tnad": lambda *arrays: tnad.ncon(list(arrays), workload.labels)}
    functions |= _peers(workload, backend, mode)
    arrays = workload.arrays(dtype)
    shape = workload.result_shape
    cotangent = random_array(np.random.default_rng(1), shape, dtype) if mode != "value" else None
    if backend != "numpy":
        return {"torch": _on_torch, "jax": _on_jax}[backend](functions, arrays, cotangent, device)
    calls = _on_numpy(functions, arrays, cotangent)
    if mode == "value":
        calls |= _on_torch(_torch_einsum(workload), arrays, None, "cpu")
    return calls


def _peers(workload: Workload, backend: str, mode: str) -> dict[str, Callable]:
    subscripts, shapes, path = workload.subscripts, workload.shapes, workload.dp_path()
    library = "autograd" if (backend, mode) == ("numpy", "gradient") else backend
    expression = opt_einsum.contract_expression(subscripts, *shapes, optimize=path)
    peers = {"opt_einsum": partial(expression, backend=library)}
    if find_spec("cotengra") or backend == "numpy":  # gpu.py must run on the dependencies alone
        from cotengra import einsum_expression

        peers["cotengra"] = einsum_expression(subscripts, *shapes, optimize=path)
        # Its other good setting: an order that counts memory traffic, with axes sorted to suit.
        peers["cotengra/combo"] = einsum_expression(
            subscripts, *shapes, optimize=workload.dp_path("combo"), sort_contraction_indices=True
        )
    if library == "numpy":  # these two have no gradients
        from ncon import ncon

        order = _label_order(workload, path)
        peers["ncon"] = lambda *x: ncon(list(x), workload.labels, order, check_indices=False)
        peers["pytblis"] = partial(expression, backend="pytblis")
    elif backend == "torch":
        peers |= _torch_einsum(workload)
    elif backend == "jax":
        import jax.numpy as jnp

        peers["jax.einsum"] = partial(jnp.einsum, subscripts, optimize=path)
    return peers


def _torch_einsum(workload: Workload) -> dict[str, Callable]:
    import torch

    # What torch.einsum calls once it has found a path.
    subscripts, path = workload.subscripts, [i for step in workload.dp_path() for i in step]
    return {"torch.einsum": lambda *x: torch._VF.einsum(subscripts, x, path=path)}


def _label_order(workload: Workload, path: list[tuple[int, ...]]) -> list[int]:
    alive, order = [set(row) for row in workload.labels], []
    for step in path:
        a, b = (alive.pop(i) for i in sorted(step, reverse=True))
        order += sorted(a & b)
        alive.append(a ^ b)
    return order


def _on_numpy(functions: dict[str, Callable], arrays: list, cotangent: Any) -> Calls:
    """Gradients on both sides are autograd's, taken by `tnad.vjp`: its quickest way in."""

    def call(f: Callable) -> list:
        if cotangent is None:
            return [f(*arrays)]
        result, pull_back = tnad.vjp(f, *arrays)
        return [result, *pull_back(cotangent)]

    return {name: partial(call, f) for name, f in functions.items()}


def _on_torch(functions: dict[str, Callable], arrays: list, cotangent: Any, device: str) -> Calls:
    import torch

    tensors = [torch.tensor(x, device=device, requires_grad=cotangent is not None) for x in arrays]
    seed = None if cotangent is None else torch.tensor(cotangent, device=device)

    def call(f: Callable) -> list:
        result = f(*tensors)
        return [result] if seed is None else [result, *torch.autograd.grad(result, tensors, seed)]

    def awaited(f: Callable) -> list:
        found = call(f)
        torch.accelerator.synchronize()
        return found

    return {name: partial(call if device == "cpu" else awaited, f) for name, f in functions.items()}


def _on_jax(functions: dict[str, Callable], arrays: list, cotangent: Any, device: str) -> Calls:
    """Values: tnad is eager, and the peers are jitted. Gradients: all are jitted."""
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")  # as tnad's products have
    arrays, seed = jax.device_put((arrays, cotangent), jax.devices(device)[0])
    if cotangent is None:
        staged = {name: f if name == "tnad" else jax.jit(f) for name, f in functions.items()}
        return {name: lambda f=f: [f(*arrays).block_until_ready()] for name, f in staged.items()}

    def with_gradient(f: Callable, seed: Any, *operands: Any) -> list:
        result, pull_back = jax.vjp(f, *operands)
        return [result, *pull_back(seed)]

    staged = {name: jax.jit(partial(with_gradient, f)) for name, f in functions.items()}
    return {name: lambda f=f: jax.block_until_ready(f(seed, *arrays)) for name, f in staged.items()}
