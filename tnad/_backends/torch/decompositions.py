"""The decompositions and loops that `tnad.linalg` needs, on torch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tnad._backends.backend import HIGHEST_ORDER, Backend
from tnad._backends.host import svd_by_gesvd
from tnad._backends.operation import Array
from tnad._backends.selection import in_full_precision
from tnad._backends.torch.arrays import layers
from tnad._backends.torch.flags import forward_orders, whole_batch
from tnad._backends.torch.transforms import inside_torch_func


def _or_on_cpu(f: Callable[..., Any]) -> Callable[..., Any]:
    """CUDA's `eigh` sometimes does not converge, and Apple's MPS lacks it."""

    def call(a: Array) -> Any:
        try:
            return f(a)
        except (torch.linalg.LinAlgError, NotImplementedError):
            if a.is_cpu:
                raise
            return tuple(x.to(a.device) for x in f(a.cpu()))

    return call


class TorchDecompositions(Backend):
    eigh, qr = (staticmethod(_or_on_cpu(f)) for f in (torch.linalg.eigh, torch.linalg.qr))
    inv = staticmethod(torch.linalg.inv)

    def less_product(self, v: Array, a: Array, x: Array) -> Array:
        return torch.addmv(v, a, x, alpha=-1)

    def solve_positive(self, a: Array, b: Array) -> Array:
        lower = torch.linalg.cholesky_ex(a).L  # which does not wait to hear of a failure
        half = torch.linalg.solve_triangular(lower, b, upper=False)
        return torch.linalg.solve_triangular(lower.mH, half, upper=True)

    def svd(self, a: Array) -> tuple[Array, Array, Array]:
        # CUDA's default, Jacobi's method, is less precise than the rules for ties assume.
        driver = "gesvd" if a.is_cuda and torch.version.cuda else None
        try:
            return torch.linalg.svd(a, full_matrices=False, driver=driver)
        except torch.linalg.LinAlgError:
            if (known := self.known_value(a)) is None:
                raise
            u, s, vh = svd_by_gesvd(known)
            return self.constant(u, a), self.constant(s, a), self.constant(vh, a)

    def svdvals(self, a: Array) -> Array:
        try:
            return torch.linalg.svdvals(a)
        except torch.linalg.LinAlgError:
            return self.svd(a)[1]

    def repeat_counted(self, step: Callable[[Any], Any], x: Any, count: Array, limit: int) -> Any:
        counts = whole_batch(count)
        for done in range(int(min(counts.max(), limit))):
            new = step(x)
            x = new if done < counts.min() else _where(done < count, new, x)
        return x

    def orders(self, a: Array) -> int:
        # Whoever calls `backward` may ask for a graph of it too.
        if any(layer.requires_grad for layer in layers(a)):
            return HIGHEST_ORDER
        return min(forward_orders(a), HIGHEST_ORDER)

    def expand(self, series: Callable[..., Any], a: Array, *constants: Any, **static: Any) -> Any:
        if not a.requires_grad or inside_torch_func():
            return super().expand(series, a, *constants, **static)
        return _ExpandedLate.apply(self, partial(series, **static), a, *constants)


def _where(condition: Array, x: Any, y: Any) -> Any:
    if isinstance(x, torch.Tensor):
        return torch.where(condition, x, y)
    return tuple(map(partial(_where, condition), x, y))


class _ExpandedLate(torch.autograd.Function):
    """Expands a series in the backward pass, which knows whether a second order may follow."""

    @staticmethod
    def forward(ctx: Any, backend: Backend, series: Callable, a: Array, *constants: Any) -> Any:
        ctx.backend, ctx.series, ctx.recorded, ctx.calls = backend, series, None, 0
        ctx.others = {i: x for i, x in enumerate(constants) if not isinstance(x, torch.Tensor)}
        ctx.save_for_backward(a, *(None if i in ctx.others else x for i, x in enumerate(constants)))
        ctx.set_materialize_grads(False)
        # An output must not be an input, which would then seem to depend on `a`.
        outputs = series(None, 0, *constants)
        return tuple(y.clone() if any(y is x for x in constants) else y for y in outputs)

    @staticmethod
    @in_full_precision
    def backward(ctx: Any, *cotangents: Array) -> tuple[Array | None, ...]:
        a, *saved = ctx.saved_tensors
        constants = [ctx.others.get(i, x) for i, x in enumerate(saved)]
        again = torch.is_grad_enabled()
        if again or not ctx.recorded:
            with torch.enable_grad():
                a = a.view_as(a)  # a node of its own, where the inner pass ends
                change = ctx.backend.change_of(a) if again else a - a.detach()
                outputs = ctx.series(change, HIGHEST_ORDER if again else 1, *constants)
            # A linear solve comes back many times; an ordinary pass should free all as it goes.
            ctx.calls += 1
            if ctx.calls > 1 and not again:
                ctx.recorded = a, outputs
        else:
            a, outputs = ctx.recorded
        used = [(y, g) for y, g in zip(outputs, cotangents, strict=True) if g is not None]
        found = None
        if used:
            ys, seeds = zip(*used, strict=True)
            (found,) = torch.autograd.grad(ys, a, seeds, retain_graph=True, create_graph=again)
        return None, None, found, *[None] * len(constants)
