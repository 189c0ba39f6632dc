"""Describes products to the compiled kernel."""

import os
import sys
from array import array
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from itertools import chain
from math import prod
from operator import itemgetter
from typing import Any

from tnad._kernel.teams import Team
from tnad._network.network import BACKTRACKING, LOG, MAX_PLUS
from tnad._planner.device import XLA_CPU, Device
from tnad._planner.kernel_costs import Axis, nest, strides_of
from tnad._program.products import BUFFER_BYTES, Fusion, Product, Window
from tnad._program.program import Instruction, Program
from tnad._schedule.limits import usable_cores, usable_cpus

try:
    from tnad._kernel import _compiled  # type: ignore[attr-defined]
except ImportError:  # installed without a compiler, or for another kind of processor
    _compiled = None

# The width of the vectors to use. With 0, every product goes to the backend's own matmul.
VECTOR_BYTES = _compiled.vector_bytes() if _compiled and os.getenv("TNAD_KERNEL") != "0" else 0

_WORTH_A_THREAD = 150_000  # multiplications, where moving an entry counts as eight
_MOST_THREADS = 1 << 16
_BESIDE_ACCELERATE = 64  # Apple's BLAS has matrix units of its own, and leaves little to gain
_FAR_BYTES = 2 << 20  # the kernel fetches ahead in so large an array
_REAL_BYTES = {"float32": 4, "complex64": 4, "float64": 8, "complex128": 8}
_SEMIRINGS = {None: 0, LOG: 1, MAX_PLUS: 2, BACKTRACKING: 2}  # as in dense/piece.hpp
_NO_LOOP: Axis = (1, 0, 0, 0)
_SIZE = itemgetter(0)  # of an axis


class KernelMissing(RuntimeError):
    """A program was planned where there is a kernel, and sent to where there is none."""


def why_absent() -> str | None:
    if not _compiled:
        return "it was not compiled: that takes Linux or macOS, x86-64 or Arm, and a C++17 compiler"
    if not _compiled.vector_bytes():
        return "this processor lacks AVX2"
    return None if VECTOR_BYTES else "TNAD_KERNEL=0 is set"


def with_kernel(cpu: Device, below: int, on_wide_amd: int) -> Device:
    """The device with the kernel, if there is one.

    It takes products with a side under `below`, or under `on_wide_amd` on AMD's AVX-512.
    """
    if not VECTOR_BYTES:
        return cpu
    if VECTOR_BYTES == 64 and _compiled.is_amd():
        below = on_wide_amd
    elif sys.platform == "darwin" and cpu is not XLA_CPU:
        below = _BESIDE_ACCELERATE
    return cpu._replace(kernel_below=below, threads=usable_cores())


@cache
def _place_own_threads() -> None:
    for cpu in usable_cpus():
        _compiled.allow_cpu(cpu)


def xla_handler() -> object:
    return _compiled.xla_handler()


def kernel() -> Any:
    if not VECTOR_BYTES:
        raise KernelMissing
    _place_own_threads()
    return _compiled


def threads_worth(work: int) -> int:
    return min(max(work // _WORTH_A_THREAD, 1), _MOST_THREADS)


def multiplier(team: Team, instruction: Instruction, program: Program) -> Callable:
    """A function that takes the operands and the result, as contiguous arrays or addresses."""
    if not isinstance(instruction.how, Fusion):
        return instruction.how.in_kernel(team, instruction, program)
    kinds, dtype = program.are_complex(instruction), program.dtype_of(instruction)
    return partial(kernel().multiply, request(instruction.how, kinds, dtype), team)


def request(fusion: Fusion, is_complex: Sequence[bool], dtype: str) -> bytes:
    """The products as dense/request.hpp reads them."""
    return _request(fusion, tuple(is_complex), dtype, VECTOR_BYTES)


@lru_cache(maxsize=256)  # the steps of a long network are much alike
def _request(fusion: Fusion, is_complex: Sequence[bool], dtype: str, vector_bytes: int) -> bytes:
    kinds, real_bytes = fusion.kinds(is_complex), _REAL_BYTES[dtype]
    offsets, words = fusion.buffer(kinds)
    assert words * real_bytes <= BUFFER_BYTES
    places = {x: ~offset for x, offset in offsets.items()}
    nbytes = [0] * (fusion.operands + 1)
    cuts = [[slices, *nbytes] for slices in fusion.slices()]
    steps, threads = list[int](), []
    for i, (product, arrays, window) in enumerate(fusion.steps()):
        own = [places.get(x, min(x, fusion.operands)) for x in arrays]
        for side, (x, place) in enumerate(zip(arrays, own, strict=True)):
            if place >= 0:
                parts = 1 + kinds[x]
                nbytes[place] = product.entries(side) * parts * real_bytes
                for strides, cut in zip(cuts, fusion.cuts, strict=True):
                    stride = strides_of(product.orders[side], product.sizes).get(cut.labels[i], 0)
                    strides[1 + place] = stride * cut.width * parts
        is_far = [place >= 0 and nbytes[place] >= _FAR_BYTES for place in own]
        step = _step(window, product, [kinds[x] for x in arrays], is_far, own)
        threads.append(step[0])
        steps += [1, *step[1:]] if cuts else step  # the threads then share the slices
    most = max(sum(threads) * prod(fusion.slices()), 2) if cuts else max(threads)
    header = vector_bytes, real_bytes, most, len(nbytes), len(cuts), len(fusion.products)
    return array("q", chain(header, nbytes, *cuts, steps)).tobytes()


def _step(
    window: Window, product: Product, kinds: list[bool], is_far: list[bool], places: list[int]
) -> list[Any]:
    *groups, is_swapped = nest(window, product, kinds)
    left, right = int(is_swapped), int(not is_swapped)
    real = _in_reals(groups, kinds[left], kinds[right]) if kinds[2] else groups
    loops = [group or [_NO_LOOP] for group in real]
    count, m, n, k = [prod(map(_SIZE, group)) for group in loops]
    work = count * (m * n * k + 8 * (m * k + k * n // (1 + kinds[left]) + m * n))
    return [
        threads_worth(work),
        _SEMIRINGS[product.semiring],
        kinds[left],
        *(product.conj[left] and kinds[left], product.conj[right] and kinds[right]),
        *(is_far[left], is_far[right], is_far[2], places[left], places[right], places[2]),
        *map(len, loops),
        *chain(*chain(*loops)),
    ]


def _in_reals(groups: Sequence[Sequence[Axis]], left: bool, right: bool) -> list[Sequence[Axis]]:
    """The kernel works on real numbers: a complex array has one more axis, for its two parts."""
    batch, rows, columns, summed = (
        [(size, i * (1 + left), j * (1 + right), k * 2) for size, i, j, k in group]
        for group in groups
    )
    columns = _inside((2, 0, 1, 1), columns) if right else columns
    return [batch, rows, columns, [(2, 1, 0, 0), *summed] if left else summed]


def _inside(inner: Axis, axes: list[Axis]) -> list[Axis]:
    """The loops with one more innermost, fused with the next if that carries it on."""
    if axes and axes[0][1:] == tuple([inner[0] * stride for stride in inner[1:]]):
        return [(inner[0] * axes[0][0], *inner[1:]), *axes[1:]]
    return [inner, *axes]
