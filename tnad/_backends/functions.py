"""The functions, with numpy's names and meanings, that tnad calls as a backend's attributes."""

from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


class NumpyFunctions:
    # For contraction. `astype` to a real type takes the real part.
    add: Function
    astype: Function
    broadcast_to: Function
    conj: Function
    diagonal: Function
    matmul: Function
    multiply: Function
    reshape: Function
    sum: Function
    transpose: Function

    # For decompositions, in their reduced forms, and solvers. `overwrite(x, index, value)` is `x`
    # with an entry set, in place if the library allows it.
    argsort: Function
    ceil: Function
    clip: Function
    concatenate: Function
    diag: Function
    eigh: Function
    flip: Function
    floor: Function
    imag: Function
    inv: Function
    isfinite: Function
    log10: Function
    log2: Function
    max: Function
    maximum: Function
    minimum: Function
    overwrite: Function
    qr: Function
    real: Function
    sign: Function
    sqrt: Function
    swapaxes: Function
    where: Function
    zeros_like: Function
