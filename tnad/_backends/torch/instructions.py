"""torch's instructions."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property, partial
from math import prod
from typing import Any

import torch

from tnad._backends.exponents import ArrayExponents, Exponents, extremes
from tnad._backends.gathers import Gathers
from tnad._backends.host import aligned_bytes
from tnad._backends.instructions import Instructions
from tnad._backends.operation import Array
from tnad._backends.torch import internals
from tnad._backends.torch.arrays import has_doubles, native_dtype
from tnad._backends.torch.functions import matmul
from tnad._backends.torch.gathers import TorchGathers
from tnad._kernel import requests
from tnad._kernel.teams import team_of
from tnad._program.program import Instruction, Program, View
from tnad._program.table import Call, Mode, Output
from tnad._program.types import is_inexact

TEAM = team_of(torch._C.__file__, torch.get_num_threads)
HUGE_PAGES_FROM = 4 << 20  # bytes; numpy's allocator then asks for them, and torch's does not
# torch cannot add these types. Wrapping arithmetic gives the same bits in the signed ones.
_SIGNED = {"uint16": torch.int16, "uint32": torch.int32, "uint64": torch.int64}


class TorchInstructions(Instructions):
    fills, team, address = True, TEAM, staticmethod(torch.Tensor.data_ptr)

    def __init__(self, backend: Any, program: Program, mode: Mode, place: Any = None) -> None:
        super().__init__(backend, program, mode, place)
        # One call makes any view of a contiguous register, but is slow to differentiate.
        self.is_strided = mode is not Mode.TRACED
        self.output = Output.OUT_KEYWORD if self.in_place else Output.RETURNED

    def seen(self, view: View, instruction: Instruction | None) -> list[Call]:
        kind = instruction and instruction.kind
        if kind == "product":
            return [Call(torch.Tensor.data_ptr)]
        register, steps, shape = self.program.registers[view.register], [], view.seen
        if instruction and kind == "matmul":
            dtype = self.program.dtype_of(instruction)
            shape = instruction.target.seen[:-2] + shape[-2:]
            if register.dtype != dtype and not self.in_place:
                steps.append(Call(torch.Tensor.to, (native_dtype(dtype),)))
        views = super().seen(view, instruction)
        views += [Call(torch.broadcast_to, (shape,))] * (shape != view.seen)
        if self.is_strided and len(views) > 1:
            strides = [prod(view.shape[axis + 1 :]) for axis in view.axes]
            strides = [stride * (size > 1) for stride, size in zip(strides, view.seen, strict=True)]
            views = [Call(torch.as_strided, (shape, [0] * (len(shape) - len(strides)) + strides))]
        return steps + views

    def stored(self, register: int, instruction: Instruction | None) -> list[Call]:
        steps = super().stored(register, instruction)
        if self.program.loop or not self.is_strided:
            return steps
        if register in self.read_by_kernel:
            return [*steps, Call(_dense)]
        is_as_made = instruction and instruction.kind in ("matmul", "copy", "conj") and not steps
        needs_none = is_as_made or register not in self._read_by_steps
        return steps if needs_none else [*steps, Call(torch.Tensor.contiguous)]

    @cached_property
    def _read_by_steps(self) -> set[int]:
        """The registers that may be reshaped."""
        readers = [x for x in self.program.instructions if x.kind not in ("diagonal", "cast")]
        program = self.program
        found = [*(r for x in readers for r in x.reads), *(x.register for x in program.results)]
        return {r for r in (*found, *program.saved) if program.registers[r].has_memory}

    def empty(self, register: int) -> Callable[[], Array]:
        shape, dtype, _ = found = self.program.registers[register]
        if self.program.loop and found.nbytes >= HUGE_PAGES_FROM:
            return lambda: self.block(found.nbytes)(register, 0).detach()
        model = torch.empty(0, dtype=native_dtype(dtype), device=self.place or "cpu")
        return partial(model.new_empty, shape)

    def block(self, nbytes: int) -> Callable[[int, int], Array]:
        if self.place or nbytes < HUGE_PAGES_FROM:
            memory = torch.empty(nbytes, dtype=torch.uint8, device=self.place or "cpu")
        else:
            memory = torch.from_numpy(aligned_bytes(nbytes))

        def carved(number: int, offset: int) -> Array:
            shape, dtype, _ = register = self.program.registers[number]
            return memory[offset : offset + register.nbytes].view(native_dtype(dtype)).view(shape)

        return carved

    def running(self) -> AbstractContextManager:
        return torch.no_grad()

    def product(self, instruction: Instruction) -> Call:
        return Call(requests.multiplier(TEAM, instruction, self.program), (), Output.LAST_ARGUMENT)

    def matmul(self, instruction: Instruction) -> Call:
        if not is_inexact(self.program.dtype_of(instruction)):
            if self.in_place and not self.place:
                return Call(torch.matmul, (), self.output)
            if self.in_place:
                return Call(lambda a, b, out: out.copy_(matmul(a, b)), (), Output.LAST_ARGUMENT)
            return self._adding(matmul, instruction)
        if self.in_place and len(set(self.program.are_complex(instruction))) > 1:
            return Call(_multiply_mixed, (), self.output)
        is_batched = len(instruction.target.axes) > 2
        return self._adding(torch.bmm if is_batched else torch.mm, instruction)

    def multiply(self, instruction: Instruction) -> Call:
        return self._adding(torch.mul, instruction)

    def sum(self, instruction: Instruction) -> Call:
        dtype = self.program.dtype_of(instruction)
        how = {"dim": instruction.how, "dtype": _SIGNED.get(dtype, native_dtype(dtype))}
        return self._adding(partial(torch.sum, **how), instruction)

    def _adding(self, f: Callable[..., Array], instruction: Instruction) -> Call:
        dtype = self.program.dtype_of(instruction)
        if signed := _SIGNED.get(dtype):
            return Call(lambda *xs: f(*[x.to(signed) for x in xs]).to(native_dtype(dtype)))
        return Call(f, (), self.output)

    def conj(self, instruction: Instruction) -> Call:
        (view,), program = instruction.operands, self.program
        # Only an argument is sure to stay as it is for as long as a lazy conjugate of it lives.
        is_result = any(x.register == instruction.target.register for x in program.results)
        is_lasting = view.register in program.arguments and not (is_result or program.loop)
        if is_lasting and len(view.shape) == 1:
            return Call(torch.conj)
        return self.filling(self.put_conj) or Call(lambda x: self.xp.fresh(x.conj()))

    def put(self, x: Any, out: Array) -> None:
        if not isinstance(x, torch.Tensor):
            out.fill_(x)
        elif x.is_complex() and not out.is_complex():
            out.copy_(x.real)
        elif x.ndim == 2:  # torch's special routine for transposing a matrix uses one thread
            out[None].copy_(x[None])
        else:
            out.copy_(x)

    def put_conj(self, x: Array, out: Array) -> None:
        out.conj_physical_() if x is out else self.put(x.conj(), out)

    def put_sum(self, axes: tuple[int, ...], x: Array, out: Array) -> None:
        torch.sum(x, axes, dtype=out.dtype, out=out)

    def put_add(self, x: Array, out: Array) -> None:
        out.add_(x if out.is_complex() else x.real)

    @cached_property
    def gathers(self) -> Gathers:
        return TorchGathers(self.xp, self.mode is Mode.TRACED) if self.place else super().gathers

    @cached_property
    def exponents(self) -> Exponents:
        if not self.place:
            return super().exponents
        dtype = "float64" if has_doubles(self.place) else "float32"
        return ArrayExponents(self.working_dtype, self.xp, dtype, _extremes)

    def largest(self, x: Array) -> float:
        low, high = torch.aminmax(torch.view_as_real(x) if x.is_complex() else x)
        return max(float(high), -float(low))

    def extremes(self, x: Array) -> tuple[float, float]:
        return extremes((x.float() if x.dtype == torch.bfloat16 else x).numpy())


def _extremes(x: Array) -> tuple[Array, Array]:
    sizes = torch.view_as_real(x).abs().amax(-1) if x.is_complex() else x.abs()
    largest = sizes.max()
    return sizes.masked_fill_(sizes == 0, torch.inf).min(), largest


def _dense(x: Array) -> Array:
    is_lazy = x.is_conj() or x.is_neg() or internals.has_no_memory(x)
    return x if x.is_contiguous() and not is_lazy else x.new_empty(x.shape).copy_(x)


def _multiply_mixed(a: Array, b: Array, out: Array) -> None:
    """A real matrix times a complex one, whose rows it can treat as real ones twice as long."""
    if not a.is_complex() and b.stride(-1) == out.stride(-1) == 1:
        b, out = (torch.view_as_real(x).flatten(-2) for x in (b.resolve_conj(), out))
    torch.matmul(a.to(out.dtype), b.to(out.dtype), out=out)
