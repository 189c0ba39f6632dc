"""Decomposes many matrices at once. LAPACK gains little from threads, so each takes whole ones."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from tnad._backends.numpy.instructions import TEAM

_WORTH_A_THREAD = 1 << 16  # rows × columns × the lesser: half a millisecond of an SVD
_FILLS_A_THREAD = 1 << 27  # of one matrix, for each thread that LAPACK can keep busy with it

_limiting = threading.Lock()  # BLAS's limit holds for the process, so one call at a time sets it


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), "tnad")


def each_on_a_thread(f: Callable[[np.ndarray], Any], matrices: Sequence[np.ndarray]) -> list[Any]:
    work = [a.size * min(a.shape) for a in matrices]
    total, most = sum(work), max(work, default=0)
    cores = TEAM.count_threads() if total - most >= _WORTH_A_THREAD else 1
    threads = min(cores, len(work), 1 + (total - most) // _WORTH_A_THREAD)
    is_better_inside = min(cores / 2, most / _FILLS_A_THREAD) > min(threads, total / max(most, 1))
    if threads < 2 or is_better_inside or not _limiting.acquire(blocking=False):
        return [f(a) for a in matrices]
    waiting, results = sorted(range(len(work)), key=work.__getitem__), {}

    def take_the_largest() -> None:
        with suppress(IndexError):  # none is left
            while True:
                i = waiting.pop()
                results[i] = f(matrices[i])

    try:
        with _blas().limit(limits=1):
            helping = [_helpers(os.getpid()).submit(take_the_largest) for _ in range(threads - 1)]
            try:
                take_the_largest()
            finally:
                waiting.clear()  # after Ctrl-C, too
                for future in helping:
                    if not future.cancel():
                        future.result()
    finally:
        _limiting.release()
    return [results[i] for i in range(len(work))]
