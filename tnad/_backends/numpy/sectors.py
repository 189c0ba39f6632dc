"""Decomposes many matrices at once. LAPACK gains little from threads, so each takes whole ones."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import LibController, ThreadpoolController

from tnad._backends.numpy.instructions import TEAM

_WORTH_A_THREAD = 1 << 16  # rows × columns × the lesser: half a millisecond of an SVD
_FILLS_A_THREAD = 1 << 27  # of one matrix, for each thread that LAPACK can keep busy with it

_limiting = threading.Lock()  # BLAS's limit may hold for the process, so one call at a time sets it
_before: list[tuple[LibController, int]] = []  # the limits that this call will put back


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _helpers() -> futures.Executor:
    return futures.ThreadPoolExecutor(os.cpu_count(), "tnad")


def _one_blas_thread() -> AbstractContextManager:
    """Limits BLAS to one thread. Every thread must do so, as MKL and OpenMP keep a limit each."""
    others = [library.filepath for library in _blas().lib_controllers if library.num_threads != 1]
    return _blas().select(filepath=others).limit(limits=1) if others else nullcontext()


def _after_fork() -> None:
    """The child has none of its parent's threads, so none will end a call that was under way."""
    global _limiting
    _limiting = threading.Lock()
    _helpers.cache_clear()
    while _before:
        library, threads = _before.pop()
        if library.num_threads == 1:
            library.set_num_threads(threads)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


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

    def help_out() -> None:
        with _one_blas_thread():
            take_the_largest()

    helping = []
    try:
        _before[:] = [(library, library.num_threads) for library in _blas().lib_controllers]
        with _one_blas_thread():
            try:
                with suppress(RuntimeError):  # once the main thread has ended, there are no helpers
                    for _ in range(threads - 1):
                        helping.append(_helpers().submit(help_out))
                take_the_largest()
            finally:
                waiting.clear()  # after Ctrl-C, too
                for future in helping:
                    if not future.cancel():
                        future.result()
    finally:
        _before.clear()
        _limiting.release()
    return [results[i] for i in range(len(work))]
