"""A queue of tasks on a Dask cluster, which outlives the loss of workers."""

from collections import deque
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from distributed import Client, Future, KilledWorker

_ATTEMPTS = 4  # in a row, with no task finishing in between


def _run_slices(work: Any, numbers: range) -> Any:
    return work.run(numbers)


class DaskPool:
    def __init__(self, client: Client, work: Any) -> None:
        self.client, self.work = client, work
        self.tasks: deque[tuple[range, Future | None]] = deque()
        self._scatter()

    def _scatter(self) -> None:
        self.client.wait_for_workers(1)
        self.workers = max(sum(self.client.nthreads().values()), 1)
        self.scattered = self.client.scatter(self.work, broadcast=True, hash=False)

    def window(self) -> int:
        # Dask assigns a task when it arrives, so with a short queue some workers would run dry.
        return 4 * self.workers

    def submit(self, numbers: range) -> None:
        future = None  # if the work is lost already, the task waits until it is sent again
        with suppress(CancelledError):
            future = self.client.submit(_run_slices, self.scattered, numbers, pure=False)
        self.tasks.append((numbers, future))

    def oldest_result(self) -> Any:
        # Dask runs a dead worker's tasks again by itself, but it cannot replace scattered data.
        cause: BaseException | None = None
        for _ in range(_ATTEMPTS):
            try:
                if (future := self.tasks[0][1]) is not None:
                    result = future.result()
                    self.tasks.popleft()
                    return result
            except (CancelledError, KilledWorker) as error:
                cause = error
            self._start_again()
        raise RuntimeError(
            "workers keep dying, perhaps for lack of memory, so some slices are missing and there "
            "is no result. Give a lower memory_limit, or fewer threads to each worker"
        ) from cause

    def _start_again(self) -> None:
        lost = [numbers for numbers, _ in self.tasks]
        self.close()
        self._scatter()
        for numbers in lost:
            self.submit(numbers)

    def close(self) -> None:
        futures = [future for _, future in self.tasks if future is not None]
        self.tasks.clear()
        if self.client.status == "running":
            self.client.cancel([*futures, self.scattered])
