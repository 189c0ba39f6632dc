"""numpy's functions, on whichever backend the arguments are, and with derivatives.

Arrays made from nothing belong to the current backend, and are float64 by default.
"""

# isort: skip_file
from typing import TYPE_CHECKING as _TYPE_CHECKING

from numpy import (
    complex64 as complex64,
    complex128 as complex128,
    e as e,
    float32 as float32,
    float64 as float64,
    inf as inf,
    int32 as int32,
    int64 as int64,
    nan as nan,
    newaxis as newaxis,
    pi as pi,
)

from tnad._api.diagonals import diag as diag, diagonal as diagonal, trace as trace
from tnad._api.einsum import einsum as einsum
from tnad._backends.overloads import overloaded as _overloaded
from tnad._backends.refusals import named_in_refusals as _named_in_refusals
from tnad._backends.torch.compiling import compiled_whole as _compiled_whole
from tnad.numpy._wrapping import wrap_all as _wrap_all
from tnad.numpy import linalg as linalg, random as random
from tnad.numpy._creation import (
    arange as arange,
    array as array,
    asarray as asarray,
    astype as astype,
    copy as copy,
    eye as eye,
    full as full,
    full_like as full_like,
    identity as identity,
    linspace as linspace,
    ones as ones,
    ones_like as ones_like,
    zeros as zeros,
    zeros_like as zeros_like,
)
from tnad.numpy._elementwise import (
    abs as abs,
    absolute as absolute,
    add as add,
    allclose as allclose,
    angle as angle,
    arccos as arccos,
    arccosh as arccosh,
    arcsin as arcsin,
    arcsinh as arcsinh,
    arctan as arctan,
    arctan2 as arctan2,
    arctanh as arctanh,
    ceil as ceil,
    clip as clip,
    conj as conj,
    conjugate as conjugate,
    cos as cos,
    cosh as cosh,
    divide as divide,
    equal as equal,
    exp as exp,
    expm1 as expm1,
    floor as floor,
    greater as greater,
    greater_equal as greater_equal,
    imag as imag,
    isclose as isclose,
    iscomplexobj as iscomplexobj,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    less as less,
    less_equal as less_equal,
    log as log,
    log1p as log1p,
    log2 as log2,
    log10 as log10,
    logaddexp as logaddexp,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    maximum as maximum,
    minimum as minimum,
    multiply as multiply,
    negative as negative,
    not_equal as not_equal,
    power as power,
    real as real,
    sign as sign,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    square as square,
    subtract as subtract,
    tan as tan,
    tanh as tanh,
    where as where,
)
from tnad.numpy._products import (
    dot as dot,
    kron as kron,
    matmul as matmul,
    outer as outer,
    tensordot as tensordot,
    vdot as vdot,
)
from tnad.numpy._reductions import (
    all as all,
    any as any,
    argmax as argmax,
    argmin as argmin,
    argsort as argsort,
    cumsum as cumsum,
    max as max,
    mean as mean,
    min as min,
    prod as prod,
    sort as sort,
    std as std,
    sum as sum,
    take_along_axis as take_along_axis,
    var as var,
)
from tnad.numpy._shapes import (
    broadcast_to as broadcast_to,
    concatenate as concatenate,
    expand_dims as expand_dims,
    flip as flip,
    moveaxis as moveaxis,
    ndim as ndim,
    pad as pad,
    ravel as ravel,
    reshape as reshape,
    roll as roll,
    shape as shape,
    size as size,
    squeeze as squeeze,
    stack as stack,
    swapaxes as swapaxes,
    tile as tile,
    transpose as transpose,
    tril as tril,
    triu as triu,
    unstack as unstack,
)

if not _TYPE_CHECKING:  # type checkers take each `x as x` for public
    __all__ = [name for name in dir() if not name.startswith("_")]
    _wrap_all(globals(), set(__all__) - {"allclose"}, _named_in_refusals)
    _wrap_all(globals(), set(__all__) - {"isclose", "allclose"}, _compiled_whole)

for _name in (
    *("asarray", "astype", "conj", "conjugate", "copy", "imag", "iscomplexobj", "matmul", "ndim"),
    *("real", "shape", "tensordot", "transpose", "vdot", "zeros_like"),
    *("allclose", "expand_dims", "squeeze"),
):
    globals()[_name] = _overloaded(globals()[_name])
globals()["concatenate"] = _overloaded(concatenate, in_list=True)
