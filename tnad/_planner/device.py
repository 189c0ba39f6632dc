"""What a backend's matmul can do without a copy, and roughly how long things take.

Times are in nanoseconds for float64 on a CPU, rounded from fits to products of random shapes (see
benchmarks/calibrate.py). A GPU's follow from three of its figures. They only rank layouts and
orders, so their scale does not matter.
"""

import sys
from typing import NamedTuple

SMALL_PRODUCT = 1_000_000  # multiplications; BLAS gives smaller products to one thread
EXACT_PRODUCT = 300_000_000  # a network that costs less is laid out with its sizes rounded
CORE_ENTRIES = 1 << 17  # so many fit in a core's own cache
UNCACHED_ENTRIES = 1 << 21  # arrays of this size stream from main memory
_STREAMING, _REFETCHING = 0.3, 0.25  # for each entry: from main memory, and from a shared cache
_GATHERING = 1.8  # how much slower a copy's inner loop is when it is strided
_COPY_STREAMS, _GATHER_STREAMS = 3, 4.5  # a copy's traffic, in readings of its array
_GPU_MATRIX = 2  # for each matrix of a batch: a few µs, with a thousand under way at once
_CROWDED_ROW = 512  # rows of a multiple of so many entries share a set of the cache


class Rates(NamedTuple):
    """The time for one product of a batch: a constant, and a rate for each thing counted."""

    matrix: float
    multiply: float
    left: float
    right: float
    result: float
    left_transposed: float  # on top of `left`
    right_transposed: float


class Device(NamedTuple):
    batch_axes: int  # how many a matmul may have
    strided_operands: bool  # whether an operand's batch axes may lie anywhere in memory
    strided_results: bool  # and a result's
    free_transpose: bool  # whether the final result may be a transposed view
    per_call: float
    per_view: float
    per_batch_call: float  # on top of per_call
    small: Rates
    small_dots: Rates  # when both operands have the summed axis innermost
    large: Rates
    per_copied: float
    per_copied_run: float
    left_transposed: float = 1  # the slow-down of a product whose left operand is transposed
    crowded: float = 1  # and of a very large one whose result's rows share a set of the cache
    writes_broadcasts: bool = False  # whether an operand is copied along batch axes that it lacks
    per_streamed: float = _STREAMING
    tile: int = 1  # a GPU pads a product's rows and columns to multiples of this
    kernel_below: int = 0  # tnad's own kernel takes products with a shorter side; 0 if it is absent
    threads: int = 1  # among which the kernel shares its work
    is_host: bool = True  # whether its memory is the process's own
    has_doubles: bool = True
    most_axes: int = 64  # of a copy
    writes_in_place: bool = True  # into a view, such as a diagonal

    def without_kernel(self) -> "Device":
        return self._replace(kernel_below=0)

    def matmul(self, batch: int, m: int, k: int, n: int, left_t: bool, right_t: bool) -> float:
        """A batch of (m × k)(k × n) products, without the traffic to main memory."""
        if m * k * n > SMALL_PRODUCT:
            rates = self.large
        else:
            rates = self.small_dots if right_t and not left_t else self.small
        lanes = (n + 7) // 8 * 8 if n > 1 else 2  # vector registers are filled along rows
        each = rates.matrix + m * (k * (n + lanes) / 2 * rates.multiply + n * rates.result)
        if self.tile > 1:
            padded = (m + -m % self.tile) * (n + -n % self.tile)
            each = rates.matrix + padded * k * rates.multiply + m * n * rates.result
        elif batch > 1:  # an operand too large for a core's own cache is fetched for every product
            each += _REFETCHING * sum([x for x in (m * k, k * n) if x > CORE_ENTRIES])
        each += m * k * (rates.left + left_t * rates.left_transposed)
        each += k * n * (rates.right + right_t * rates.right_transposed)
        each *= self.left_transposed if left_t else 1
        each *= self.crowded if n % _CROWDED_ROW == 0 and m * k * n >= EXACT_PRODUCT else 1
        calls = self.per_call + (batch > 1) * self.per_batch_call
        return calls + (left_t + right_t) * self.per_view + batch * each

    def in_complex(self) -> "Device":
        """For products of two complex arrays, which BLAS has no quick small kernels for."""

        def scaled(rates: Rates) -> Rates:
            return Rates(rates.matrix * 2, rates.multiply * 4, *(rate * 3 for rate in rates[2:]))

        small = scaled(self.small_dots)
        return self._replace(small=small, small_dots=small, large=scaled(self.large))

    def copy(self, entries: int, run: int, gathers: bool) -> float:
        """A permuting copy whose inner loop is `run` long and, if it gathers, strided."""
        each = self.per_copied * (_GATHERING if gathers else 1) + self.per_copied_run / run
        calls = self.per_call / 2 + 2 * self.per_view
        streams = _GATHER_STREAMS if gathers else _COPY_STREAMS
        return calls + entries * each + self.streaming(entries) * streams

    def streaming(self, entries: int) -> float:
        return streaming(entries, self.per_streamed)

    def on_gpu(self, bandwidth: float, arithmetic: float, launch: float) -> "Device":
        """With a GPU's rates, from its GB/s, its TFLOP/s and the µs that a launch takes."""
        streamed, multiply = 8 / bandwidth, 2e-3 / arithmetic
        cached = streamed / 3  # a product reads through a cache that is about so much quicker
        rates = Rates(_GPU_MATRIX, multiply, cached, cached, cached, 0, 0)
        return self._replace(
            per_call=2000 * launch,  # a matmul also chooses its kernel, and a copy takes half this
            per_batch_call=0,
            small=rates,
            small_dots=rates,
            large=rates,
            per_copied=cached,
            per_copied_run=3 * streamed,  # memory is read four entries at a time
            per_streamed=streamed,
            tile=32,
            left_transposed=1,
            is_host=False,
        )


def streaming(entries: int, rate: float = _STREAMING) -> float:
    """The wait for main memory when an array is read once. Writing it takes about half that."""
    return rate * entries * min(1.0, entries / UNCACHED_ENTRIES)


NUMPY = Device(
    batch_axes=8,
    strided_operands=True,
    strided_results=True,
    free_transpose=True,
    per_call=500,
    per_view=170,
    per_batch_call=800,
    small=Rates(28, 0.019, 0.08, 0.06, 0.05, 0, 0.05),
    small_dots=Rates(106, 0.028, 0.08, 0.06, 0.12, 0, 0.05),
    large=Rates(5000, 0.012, 0.16, 0.2, 0.05, 0.18, 0.04),
    per_copied=0.3,
    per_copied_run=3.5,
    crowded=1.06,
)
KERNEL_BELOW = 256  # BLAS is quicker than tnad's kernel once all sides have so many real numbers
ANY_SIDE = sys.maxsize
_TORCH_SMALL = Rates(48, 0.025, 0.3, 0.1, 0.15, 0.1, 0.03)
TORCH = NUMPY._replace(
    batch_axes=1,
    strided_results=False,
    per_call=3000,
    per_view=700,
    per_batch_call=1500,
    small=_TORCH_SMALL,
    small_dots=_TORCH_SMALL,
    large=Rates(5000, 0.021, 0.2, 0.2, 0.06, 0.2, 0),
    per_copied=0.3,
    per_copied_run=2.0,
    crowded=1,
)
_XLA_SMALL = Rates(45, 0.029, 0.35, 0.2, 0.22, 0, 0.5)
XLA_CPU = Device(
    batch_axes=1,
    strided_operands=False,
    strided_results=False,
    free_transpose=False,
    per_call=500,
    per_view=0,
    per_batch_call=0,
    small=_XLA_SMALL,
    small_dots=_XLA_SMALL,
    large=Rates(21000, 0.012, 0.18, 0.45, 0.1, 0, 0.1),
    per_copied=0.25,
    per_copied_run=0.3,
    left_transposed=2.2,
    writes_broadcasts=True,
    writes_in_place=False,
)
# An H100's data sheet, and a usual launch.
_GPU = {"bandwidth": 3350, "arithmetic": 67, "launch": 6}
TORCH_GPU, XLA_GPU = TORCH.on_gpu(**_GPU), XLA_CPU.on_gpu(**_GPU)
