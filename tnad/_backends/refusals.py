"""What to use on a symmetric tensor, in place of a function that takes only dense arrays."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn

_INSTEAD = {
    "sqrt square power ** division": "for the power of a matrix, use tnad.linalg.matrix_power",
    "exp": "for the exponential of a matrix, use tnad.linalg.expm",
    "log log2 log10 sin cos tanh sign": "for a function of a matrix, use tnad.linalg.funm",
    "abs max min": "for its size, use tnad.numpy.linalg.norm; for its entries, use .blocks",
    "reshape ravel flatten": "use fuse, unfuse or add_leg, of tnad.symmetric",
    "indexing pad": "use tnad.symmetric.resize, or read its .blocks",
    "sum dot outer kron": "use tnad.ncon, tnad.trace or tnad.numpy.vdot",
    "add subtract multiply divide negative": "use +, -, or * and / by a scalar",
    "moveaxis swapaxes": "use transpose",
    "stack": "use tnad.symmetric.add_leg, and then tnad.numpy.concatenate",
    "isclose equal not_equal": "use tnad.numpy.allclose, or ==",
    "diag": "use tnad.numpy.diagonal",
    "ones_like": "use tnad.symmetric.identity or from_blocks",
}
ADVICE = {name: advice for names, advice in _INSTEAD.items() for name in names.split()}


class TensorRefused(TypeError):
    def __init__(self, function: str = "this function") -> None:
        super().__init__(function)

    def __str__(self) -> str:
        advice = ADVICE.get(self.args[0], "use its .blocks, or convert it with to_dense")
        return (
            f"{self.args[0]} does not take a symmetric Tensor here, and will not make it dense "
            f"unasked; {advice}"
        )


def refusal(function: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise TensorRefused(function)

    return refuse


def named_in_refusals(f: Callable) -> Callable:
    """`f`, which gives its own name when it refuses a tensor."""

    @wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return f(*args, **kwargs)
        except TensorRefused:
            raise TensorRefused(f.__name__) from None

    return call
