"""Numbers with a binary exponent each, which neither overflow nor underflow, and passes in them."""

from collections.abc import Callable
from math import log10
from typing import Any

import numpy as np

from tnad._backends.gathers import Gathers
from tnad._backends.instructions import Instructions
from tnad._backends.numpy.instructions import NumpyInstructions
from tnad._backends.selection import backend_named
from tnad._blocks.gathers import matrices_of
from tnad._blocks.stages import stages_of
from tnad._blocks.tables import Copy, Products
from tnad._program.program import Instruction, Program
from tnad._program.table import Call, Mode

_ZERO = -(1 << 50)  # the exponent of zeros
_DEPTH = 900  # a product of mantissas that is over 2**-_DEPTH has lost nothing to underflow
_BEYOND = 2200  # a shift by more bits than this has the same result
# log2(10) in two parts, of which the first has so few bits that its multiples are exact.
_LOG2_HIGH, _LOG2_LOW = 3.321928024291992, 7.059537016037032e-08


def wide(x: Any, exponent: Any = 0) -> np.ndarray:
    """`x` times 2**exponent, with mantissas whose larger parts are between 1/2 and 1."""
    x = np.asarray(x)
    sizes = np.maximum(abs(x.real), abs(x.imag)) if x.dtype.kind == "c" else x
    shift, found = np.frexp(sizes)[1], np.empty(x.shape, _type(x.dtype))
    found["mantissa"] = _shifted(x, -shift)
    found["exponent"] = np.where(x == 0, _ZERO, np.add(exponent, shift, dtype=np.int64))
    return found


def times_ten_to(x: np.ndarray, power: Any) -> np.ndarray:
    bits = np.asarray(power, np.float64) * _LOG2_HIGH
    whole = np.floor(bits)
    factor = np.exp2(bits - whole + np.asarray(power, np.float64) * _LOG2_LOW)
    return wide(x["mantissa"] * factor, x["exponent"] + whole.astype(np.int64))


def narrow(x: np.ndarray, exponent: Any = 0) -> np.ndarray:
    """The floats that are worth `x` over 2**exponent."""
    return _shifted(x["mantissa"], x["exponent"] - exponent)


def magnitude(x: np.ndarray, axes: tuple[int, ...] | None) -> np.ndarray:
    """The decimal exponent of the largest finite part along these axes, or -inf for zeros."""
    sizes = np.maximum(abs(x["mantissa"].real), abs(x["mantissa"].imag))
    with np.errstate(divide="ignore"):
        found = np.log10(sizes) + x["exponent"] * log10(2)
    found = np.where(np.isfinite(found), found, -np.inf)
    return np.floor(found.max(axes, keepdims=axes is not None, initial=-np.inf))


def _as_wide(x: Any) -> np.ndarray:
    """Inputs are plain arrays, which are converted a slice at a time."""
    x = np.asarray(x)
    return x if x.dtype.names else wide(x.astype(np.result_type(x, float), copy=False))


def _type(dtype: Any) -> np.dtype:
    return np.dtype([("mantissa", dtype), ("exponent", np.int64)])


def _shifted(x: np.ndarray, bits: np.ndarray) -> np.ndarray:
    bits = np.minimum(np.maximum(bits, -_BEYOND), _BEYOND).astype(np.intc)
    found = np.empty(bits.shape, x.dtype)
    np.ldexp(x.real, bits, out=found.real)
    if x.dtype.kind == "c":
        np.ldexp(x.imag, bits, out=found.imag)
    return found


def _multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return wide(a["mantissa"] * b["mantissa"], a["exponent"] + b["exponent"])


def _sum(x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    top = x["exponent"].max(axes, keepdims=True)
    return wide(narrow(x, top).sum(axes), top.squeeze(axes))


def _matmul(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """By BLAS, with an exponent for each row and column. Tiny entries are summed term by term."""
    rows, columns = a["exponent"].max(-1, keepdims=True), b["exponent"].max(-2, keepdims=True)
    product = narrow(a, rows) @ narrow(b, columns)
    out[...] = wide(product, rows + columns)
    if not (is_doubtful := abs(product) < 2.0**-_DEPTH).any():
        return
    left, right = ((x["mantissa"] != 0).astype(np.float32) for x in (a, b))
    doubtful = np.flatnonzero(is_doubtful & (left @ right > 0))  # the rest have no terms
    count = max(a.size, b.size, out.size) // a.shape[-1] or 1
    a, b = (np.broadcast_to(x, out.shape[:-2] + x.shape[-2:]) for x in (a, b.swapaxes(-1, -2)))
    for start in range(0, len(doubtful), count):
        *batch, i, j = np.unravel_index(doubtful[start : start + count], out.shape)
        out[*batch, i, j] = _sum(_multiply(a[*batch, i], b[*batch, j]), (-1,))


def block_step(how: Copy | Products, *xs: np.ndarray) -> np.ndarray:
    """As `Gathers.copy` or `Gathers.multiply`."""
    if isinstance(how, Copy) and how.moves.recouples:
        gather, products, values, scatter = stages_of(how)
        coefficients = wide(values.astype(xs[0].dtype["mantissa"]))
        return block_step(scatter, block_step(products, block_step(gather, *xs), coefficients))
    if isinstance(how, Copy):
        gathers = Gathers(backend_named("numpy"))
        positions, *signs = gathers.gather(how, how.moves.table, how.size, xs[0])
        found = xs[0][positions]
        found["mantissa"] *= signs[0] if signs else 1
        return found
    found = wide(np.zeros(how.size, xs[0].dtype["mantissa"]))
    for sector in how.sectors():
        m, n, k, _, _, start, *_ = sector
        if k:
            a, b = matrices_of(sector, *(xs[::-1] if how.is_reversed else xs))
            _matmul(a, b, found[start : start + m * n].reshape(m, n))
    return found


class WideArithmetic:
    """Takes a backend's place in a pass. Its programs must be of one type, and have no kernel."""

    def table(self, program: Program, mode: Mode, place: None = None) -> Instructions:
        return _WideInstructions(backend_named("numpy"), program, mode)


ARITHMETIC = WideArithmetic()


class _WideInstructions(NumpyInstructions):
    def empty(self, register: int) -> Callable[[], np.ndarray]:
        shape, dtype, _ = self.program.registers[register]
        return lambda: np.empty(shape, _type(dtype))

    def block(self, nbytes: int) -> Callable[[int, int], np.ndarray]:
        """The layout of a plain pass, stretched to the larger entries."""
        plain = np.dtype(self.working_dtype)
        memory, registers = np.empty(nbytes // plain.itemsize, _type(plain)), self.program.registers
        stretch = memory.itemsize / plain.itemsize
        return lambda r, at: np.ndarray(registers[r].shape, memory.dtype, memory, int(at * stretch))

    def matmul(self, instruction: Instruction) -> Call:
        return Call(_matmul, (), self.output)

    def multiply(self, instruction: Instruction) -> Call:
        return Call(lambda a, b, out: self.put(_multiply(a, b), out), (), self.output)

    def conj(self, instruction: Instruction) -> Call:
        return Call(self.put_conj, (), self.output)

    def embed(self, instruction: Instruction) -> Call:
        def embed(x: np.ndarray, out: np.ndarray) -> None:
            steps = np.arange(x.shape[-1])
            self.put(0, out)
            out[..., steps, steps] = x

        return Call(embed, (), self.output)

    def first_term(self, x: np.ndarray, dtype: str) -> np.ndarray:
        return x.copy()

    def put(self, x: Any, out: np.ndarray) -> None:
        out[...] = _as_wide(x)

    def put_conj(self, x: np.ndarray, out: np.ndarray) -> None:
        out[...] = x
        np.conjugate(out["mantissa"], out["mantissa"])

    def put_sum(self, axes: tuple[int, ...], x: np.ndarray, out: np.ndarray) -> None:
        out[...] = _sum(_as_wide(x), axes)

    def put_add(self, x: np.ndarray, out: np.ndarray) -> None:
        top = np.maximum(x["exponent"], out["exponent"])
        out[...] = wide(narrow(x, top) + narrow(out, top), top)
