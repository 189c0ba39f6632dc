"""The kernel's products as a primitive of jax's.

The primitive is linear in each operand, and its transposes and batches are such products too.
So every transform of a contraction runs in the kernel. Fused products are a second primitive,
which any transform takes apart.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tnad._backends.operation import Array, Arrays, of_some
from tnad._kernel import requests
from tnad._network.network import LOG, Shape
from tnad._program.products import Fusion, Product

_TARGET = "tnad_product_5"  # compiled programs may be cached: renumber it if requests change

_product, _fused = Primitive("tnad_product"), Primitive("tnad_fused")


def _register() -> str | None:
    if reason := requests.why_absent():
        return reason
    if jax.default_backend() != "cpu" or jax.device_count() > 1:
        return "jax has an accelerator or several devices, and the kernel is for one CPU"
    try:
        jax.ffi.register_ffi_target(_TARGET, requests.xla_handler())
    except jax.errors.JaxRuntimeError:
        return "this jaxlib does not have the version of XLA's interface that the kernel uses"
    return None


WHY_UNUSED = _register()


def multiplier(fusion: Fusion, shape: Shape) -> Callable:
    """A function from the operands to the result."""

    def run(*operands: Array) -> Array:
        is_whole = len(operands) > 2 and not any(map(_is_on_mesh, operands))
        return (_fused.bind if is_whole else _one_by_one)(*operands, fusion=fusion, shape=shape)

    return run


def _is_on_mesh(x: Array) -> bool:
    return not jax.typeof(x).sharding.mesh.empty


def _multiply(a: Array, b: Array, product: Product, shape: Shape) -> Array:
    """Only the operands' sizes matter, not their shapes."""
    needs_xla = _is_on_mesh(a) or _is_on_mesh(b) or 0 in product.sizes
    return (_in_xla if needs_xla else _product.bind)(a, b, product=product, shape=shape)


def _one_by_one(*operands: Array, fusion: Fusion, shape: Shape) -> Array:
    arrays = list(operands)
    for product, (a, b) in zip(fusion.products, fusion.reads, strict=True):
        is_inner = len(arrays) in fusion.inner
        own = (product.entries(2),) if is_inner else shape
        arrays.append(_multiply(arrays[a], arrays[b], product, own))
    return arrays[-1]


def _in_xla(a: Array, b: Array, product: Product, shape: Shape) -> Array:
    if product.semiring:
        return _in_semiring(a, b, product).reshape(shape)
    operands = []
    for x, order, conj in zip((a, b), product.orders, product.conj, strict=False):
        x = jnp.reshape(x, [product.sizes[label] for label in order])
        operands += [jnp.conj(x) if conj else x, order]
    return jnp.einsum(*operands, product.orders[2], precision="highest").reshape(shape)


def _in_semiring(a: Array, b: Array, product: Product) -> Array:
    """XLA is left to fuse the terms with their sum."""
    (*orders, kept), sizes = product.orders, product.sizes
    every = [*kept, *(label for label in range(len(sizes)) if label not in kept)]
    a, b = (
        x.reshape([sizes[label] for label in order])
        .transpose([order.index(label) for label in every if label in order])
        .reshape([sizes[label] if label in order else 1 for label in every])
        for x, order in zip((a, b), orders, strict=True)
    )
    summed = tuple(range(len(kept), len(every)))
    return (jax.nn.logsumexp if product.semiring == LOG else jnp.max)(a + b, summed)


def _result_type(*operands: Any, shape: Shape, **_: object) -> jax.core.ShapedArray:
    dtype = np.result_type(*[x.dtype for x in operands])
    return jax.core.ShapedArray(shape, dtype, weak_type=all([x.weak_type for x in operands]))


def _call_kernel(
    anywhere: Callable, as_fusion: Callable[..., Fusion], ctx: Any, *operands: Any, **how: Any
) -> Any:
    if ctx.module_context.lowering_parameters.for_export:  # it must run where tnad is not
        return anywhere(ctx, *operands, **how)
    is_complex = [x.dtype.kind == "c" for x in ctx.avals_in]
    request = requests.request(as_fusion(**how), is_complex, ctx.avals_out[0].dtype.name)
    return jax.ffi.ffi_lowering(_TARGET)(ctx, *operands, request=np.frombuffer(request, np.int64))


def _pull_back(which: int, cotangent: Array, a: Any, b: Any, product: Product, shape: Shape) -> Any:
    own, other = (a.aval, b) if which == 0 else (b.aval, a)
    orders, conj = product.orders, product.conj
    # The transpose of x -> conj(x) y is g -> conj(g y).
    exchanged = product._replace(
        orders=(orders[2], orders[1 - which], orders[which]),
        conj=(conj[which], conj[0] != conj[1]),
    )
    found = _multiply(cotangent, other, exchanged, own.shape)
    return found if own.dtype.kind == "c" else found.real


def _batch(
    operands: Arrays, axes: list[int | None], product: Product, shape: Shape
) -> tuple[Array, int]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    label = len(product.sizes)
    orders = [
        order if axis is None else (label, *order)
        for order, axis in zip(product.orders, (*axes, 0), strict=True)
    ]
    a, b = (x if i is None else jnp.moveaxis(x, i, 0) for x, i in zip(operands, axes, strict=True))
    batched = product._replace(orders=tuple(orders), sizes=(*product.sizes, size))
    return _multiply(a, b, batched, (size, *shape)), 0


def _push_fused(operands: Arrays, tangents: Arrays, **how: Any) -> tuple[Array, Array]:
    moving = [i for i, x in enumerate(tangents) if type(x) is not ad.Zero]
    run = of_some(lambda xs: _one_by_one(*xs, **how), operands, moving)
    return jax.jvp(run, [[operands[i] for i in moving]], [[tangents[i] for i in moving]])


def _transpose_fused(cotangent: Any, *operands: Any, **how: Any) -> list[Any]:
    (i,) = [i for i, x in enumerate(operands) if ad.is_undefined_primal(x)]
    run = of_some(lambda xs: _one_by_one(*xs, **how), operands, [i])
    ((found,),) = jax.linear_transpose(run, [operands[i].aval])(ad.instantiate_zeros(cotangent))
    return [found if j == i else None for j in range(len(operands))]


def _batch_fused(operands: Arrays, axes: list[int | None], **how: Any) -> tuple[Array, int]:
    return jax.vmap(partial(_one_by_one, **how), tuple(axes))(*operands), 0


def _define(primitive: Primitive, meaning: Callable, batch: Callable, as_fusion: Callable) -> None:
    anywhere = mlir.lower_fun(meaning, multiple_results=False)
    primitive.def_impl(meaning)
    primitive.def_abstract_eval(_result_type)
    mlir.register_lowering(primitive, anywhere)
    mlir.register_lowering(primitive, partial(_call_kernel, anywhere, as_fusion), platform="cpu")
    batching.primitive_batchers[primitive] = batch


_define(_product, _in_xla, _batch, lambda product, shape: Fusion((product,)))
ad.defbilinear(_product, partial(_pull_back, 0), partial(_pull_back, 1))
_define(_fused, _one_by_one, _batch_fused, lambda fusion, shape: fusion)
ad.primitive_jvps[_fused], ad.primitive_transposes[_fused] = _push_fused, _transpose_fused
