"""Matrix products in the form that XLA runs fastest.

On a CPU, XLA's quick kernel needs the left operand's summed axis innermost; otherwise it takes
twice as long. But XLA folds transposes into products, and the gradient of a right operand always
has the slow form. So transposes are pinned with barriers, and the derivative is spelled out in a
way that jax transposes into quick products.
"""

from functools import partial

import jax
from jax import lax
from jax.custom_derivatives import SymbolicZero

from tnad._backends.operation import Array

written_out = lax.optimization_barrier


def _product(a: Array, b: Array, a_axis: int, b_axis: int) -> Array:
    batch = tuple(range(a.ndim - 2))
    axes = ((a.ndim + a_axis,), (b.ndim + b_axis,)), (batch, batch)
    # GPUs would otherwise round float32 to TF32.
    return lax.dot_general(a, b, axes, precision=lax.Precision.HIGHEST)


def matmul(a: Array, b: Array) -> Array:
    return _product(a, b, -1, -2)


cpu_matmul = jax.custom_jvp(matmul)


@partial(cpu_matmul.defjvp, symbolic_zeros=True)
def _cpu_matmul_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    (a, b), (da, db) = primals, tangents
    terms = [] if isinstance(da, SymbolicZero) else [matmul(da, b)]
    if not isinstance(db, SymbolicZero):
        # The backward pass must transpose either `a` or the cotangent: take the smaller.
        if a.shape[-1] <= b.shape[-1]:
            terms.append(_product(written_out(a.mT), db, -2, -2))
        else:
            terms.append(written_out(_product(db, a, -2, -1)).mT)
    return cpu_matmul(a, b), sum(terms[1:], terms[0])
