"""What a backend's matmul can do without a copy, and roughly how long things take.

Times are in nanoseconds for float64 on a CPU. They only rank layouts and orders, so their ratios
matter and their scale does not.
"""

from typing import NamedTuple

CACHED_ENTRIES = 1 << 20  # larger arrays stream from main memory


class Machine(NamedTuple):
    batch_axes: int  # how many a matmul may have
    broadcasts: bool  # whether an operand may lack a batch axis
    strided_results: bool  # whether a result's batch axes may lie anywhere in memory
    free_transpose: bool  # whether the final result may be a transposed view
    per_call: float
    per_batch_call: float  # on top of per_call
    per_matrix: float  # for each matrix of a batch
    per_multiply: float
    small_matrices: float  # slow-down of products too small to share between threads
    small_transposed: float  # their further slow-down if the right operand is transposed
    per_packed: float  # for each entry that a product reads or writes
    per_streamed: float  # and on top of that, from main memory
    per_copied: float
    per_copied_run: float

    def matmul(self, batch: int, m: int, k: int, n: int, transposed: bool) -> float:
        """A batch of (m × k)(k × n) products, without the traffic to main memory."""
        multiplies = m * k * n
        if multiplies < 1_000_000:
            # Vector registers are filled along the result's rows.
            each = m * k * (n + 4) * self.per_multiply * self.small_matrices
            each += (m * k + k * n + m * n) * self.per_packed * 0.5
            if transposed:
                each *= self.small_transposed
        else:
            each = multiplies * self.per_multiply + (m * k + k * n + m * n) * self.per_packed
        calls = self.per_call + (self.per_batch_call if batch > 1 else 0)
        return calls + batch * (self.per_matrix + each)

    def stream(self, entries: int) -> float:
        """Reading or writing an array once."""
        return entries * self.per_streamed * min(1.0, entries / CACHED_ENTRIES / 2)

    def copy(self, entries: int, run: int, gathers: bool) -> float:
        """A permuting copy whose inner loop is `run` long and, if it gathers, strided."""
        each = self.per_copied * (2.5 if gathers else 1) + self.per_copied_run / run
        return self.per_call + entries * each + self.stream(entries) * (4 if gathers else 2)


NUMPY = Machine(
    batch_axes=8,
    broadcasts=True,
    strided_results=True,
    free_transpose=True,
    per_call=600,
    per_batch_call=700,
    per_matrix=30,
    per_multiply=0.0125,
    small_matrices=1.7,
    small_transposed=1.6,
    per_packed=0.2,
    per_streamed=0.3,
    per_copied=0.2,
    per_copied_run=3.5,
)
TORCH = NUMPY._replace(
    batch_axes=1,
    strided_results=False,
    per_call=2500,
    per_batch_call=2000,
    per_matrix=60,
    per_multiply=0.022,
    small_matrices=1.3,
    small_transposed=1.0,
    per_packed=0.35,
    per_copied=0.12,
    per_copied_run=2.0,
)
XLA = TORCH._replace(broadcasts=False, free_transpose=False, per_call=300, per_batch_call=0)
