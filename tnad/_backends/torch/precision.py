"""Leaving the modes in which torch multiplies at less than its tensors' precision."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

import torch

from tnad._backends.torch import internals

_AUTOCAST = [x for x in ("cpu", "cuda", "mps", "xpu") if torch.amp.is_autocast_available(x)]


def full_precision() -> AbstractContextManager | None:
    if internals.is_intercepted():
        for kind in filter(torch.is_autocast_enabled, _AUTOCAST):
            return torch.autocast(kind, enabled=False)
    return _without_tf32()


def _without_tf32() -> AbstractContextManager | None:
    try:
        now = torch.get_float32_matmul_precision()
    except RuntimeError:  # it was set in the newer way, and the two ways must not be mixed
        cuda = torch.backends.cuda.matmul
        choose = partial(setattr, cuda, "fp32_precision")
        return _chosen(choose, "ieee", "tf32") if cuda.fp32_precision == "tf32" else None
    if now == "highest" or torch.compiler.is_compiling():
        return None
    return _chosen(torch.set_float32_matmul_precision, "highest", now)


@contextmanager
def _chosen(choose: Callable[[str], None], full: str, before: str) -> Iterator[None]:
    """The setting is the whole process's, so meanwhile other threads are more precise too."""
    choose(full)
    try:
        yield
    finally:
        choose(before)
