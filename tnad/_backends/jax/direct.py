"""Direct products as a primitive of jax's, which XLA runs in tnad's kernel.

The primitive is linear in each operand, and its transposes and batches are direct products too.
So every transform of a contraction runs in the kernel.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tnad._backends.native import kernel
from tnad._backends.protocol import Array
from tnad._planning.direct import Product
from tnad._planning.network import Shape
from tnad._planning.program import Operation, Program

_TARGET = "tnad_product_1"  # compiled programs may be cached: renumber it if requests change

_product = Primitive("tnad_product")


def register() -> bool:
    """Whether the kernel can be used. XLA cannot share a custom call among several devices."""
    if not kernel.VECTOR_BYTES or jax.default_backend() != "cpu" or jax.device_count() > 1:
        return False
    try:
        jax.ffi.register_ffi_target(_TARGET, kernel.xla_handler())
    except jax.errors.JaxRuntimeError:  # it no longer has this version of its interface
        return False
    return True


def direct_product(operation: Operation, program: Program) -> Callable:
    """A function from the two operands to the result."""
    assert operation.product
    shape = program.registers[operation.target.register].shape
    return partial(_multiply, product=operation.product, shape=shape)


def _multiply(a: Array, b: Array, product: Product, shape: Shape) -> Array:
    """Only the operands' sizes matter, not their shapes."""
    is_on_mesh = any(not jax.typeof(x).sharding.mesh.empty for x in (a, b))
    multiply = _in_xla if is_on_mesh or 0 in product.sizes else _product.bind
    return multiply(a, b, product=product, shape=shape)


def _in_xla(a: Array, b: Array, product: Product, shape: Shape) -> Array:
    operands = []
    for x, order, conj in zip((a, b), product.orders, product.conj, strict=False):
        x = jnp.reshape(x, [product.sizes[label] for label in order])
        operands += [jnp.conj(x) if conj else x, order]
    return jnp.einsum(*operands, product.orders[2], precision="highest").reshape(shape)


def _result_type(a: Any, b: Any, product: Product, shape: Shape) -> Any:
    dtype = np.promote_types(a.dtype, b.dtype)
    return jax.core.ShapedArray(shape, dtype, weak_type=a.weak_type and b.weak_type)


def _lower_on_cpu(ctx: Any, a: Any, b: Any, product: Product, shape: Shape) -> Any:
    if ctx.module_context.lowering_parameters.for_export:  # it must run where tnad is not
        return _lower_anywhere(ctx, a, b, product=product, shape=shape)
    is_complex = [x.dtype.kind == "c" for x in ctx.avals_in]
    request = kernel.request(product, is_complex, ctx.avals_out[0].dtype.name)
    return jax.ffi.ffi_lowering(_TARGET)(ctx, a, b, request=np.frombuffer(request, np.int64))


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


def _batch(operands: Any, axes: Any, product: Product, shape: Shape) -> tuple[Array, int]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    label = len(product.sizes)
    orders = [
        order if axis is None else (label, *order)
        for order, axis in zip(product.orders, (*axes, 0), strict=True)
    ]
    a, b = (x if i is None else jnp.moveaxis(x, i, 0) for x, i in zip(operands, axes, strict=True))
    batched = Product(tuple(orders), (*product.sizes, size), product.conj)
    return _multiply(a, b, batched, (size, *shape)), 0


_lower_anywhere = mlir.lower_fun(_in_xla, multiple_results=False)
_product.def_impl(_in_xla)
_product.def_abstract_eval(_result_type)
mlir.register_lowering(_product, _lower_anywhere)
mlir.register_lowering(_product, _lower_on_cpu, platform="cpu")
ad.defbilinear(_product, partial(_pull_back, 0), partial(_pull_back, 1))
batching.primitive_batchers[_product] = _batch
