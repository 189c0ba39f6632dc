"""PyTorch."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from autoray import get_lib_fn

from tnad._backends.backend import SlicedPass
from tnad._backends.host import holds, host_array
from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import first_array
from tnad._backends.torch import functions, internals, precision, reverse, tables
from tnad._backends.torch.arrays import can_share, has_doubles, native_dtype, unwrapped_values
from tnad._backends.torch.decompositions import TorchDecompositions
from tnad._backends.torch.instructions import TEAM, TorchInstructions
from tnad._backends.torch.transforms import TorchTransforms
from tnad._config import settings
from tnad._kernel.requests import with_kernel
from tnad._kernel.teams import POOLS
from tnad._planner.device import ANY_SIDE, KERNEL_BELOW, TORCH, TORCH_GPU, Device
from tnad._planner.programs import Programs

# MKL runs at half the kernel's speed on AMD's wide vectors.
_CPU = with_kernel(TORCH, KERNEL_BELOW, on_wide_amd=ANY_SIDE)
# A copy takes 25 axes on CUDA, and 16 on ROCm and Apple's MPS.
_ACCELERATOR = TORCH_GPU._replace(most_axes=16)
_NARROWER = {torch.float64: torch.float32, torch.complex128: torch.complex64}


class TorchBackend(TorchTransforms, TorchDecompositions):
    name, instructions = "torch", TorchInstructions
    kernel_pool, threads = POOLS[TEAM.pool], staticmethod(TEAM.count_threads)
    diagonal, embed = staticmethod(torch.diagonal), staticmethod(torch.diag_embed)
    full_precision = staticmethod(precision.full_precision)

    def asarray(self, x: Any, dtype: Any = None, like: Array = None) -> Array:
        if holds(x, torch.Tensor):
            like = first_array([x, like])
            items = [self.asarray(item, like=like) for item in x]
            common = native_dtype(self.result_dtype(items))
            x = torch.stack([item.to(common) for item in items])
        elif not isinstance(x, torch.Tensor):
            x = host_array(x)
            x = torch.as_tensor(x if can_share(x) else x.copy(), device="cpu")
            return _placed(x, dtype, settings.device if like is None else like.device)
        elif like is not None and not like.is_cpu and x.is_cpu and not x.ndim:
            return _placed(x, dtype, like.device, is_given=True)  # torch lets it join any device
        return x if dtype is None else x.to(native_dtype(dtype))

    def to_numpy(self, x: Array) -> np.ndarray:
        if not isinstance(x, torch.Tensor):
            return host_array(x)
        values = unwrapped_values(x)
        if values is None:
            raise TypeError("inside vmap, an array stands for a whole batch and has no one value")
        return values

    def function(self, name: str) -> Callable[..., Any]:
        return getattr(functions, name, None) or get_lib_fn("torch", name)

    def fresh(self, x: Array) -> Array:
        return x.clone(memory_format=torch.contiguous_format)

    def dtype_name(self, x: Array) -> str:
        return str(x.dtype).removeprefix("torch.")

    def constant(self, x: np.ndarray, like: Array) -> Array:
        return _placed(torch.as_tensor(x, device="cpu"), None, like.device)

    def kept(self, key: Hashable, like: Array, make: Callable[[], Arrays]) -> Arrays:
        return make() if like.is_cpu else tables.kept(key, like, make)

    def moved(self, x: Array, place: Any) -> Array:
        return x.to(place or "cpu") if isinstance(x, torch.Tensor) and not x.is_meta else x

    def memory_order(self, x: Array) -> tuple[int, ...] | None:
        if x.is_contiguous():
            return None
        axes = tuple(sorted(range(x.ndim), key=lambda axis: -x.stride(axis)))
        return axes if x.permute(axes).is_contiguous() else None

    def is_dense(self, x: Array) -> bool:
        return x.is_contiguous() and not (x.is_conj() or x.is_neg() or internals.has_no_memory(x))

    def devices(self) -> list[str]:
        cards = [
            f"cuda:{i} ({torch.cuda.get_device_name(i)})" for i in range(torch.cuda.device_count())
        ]
        return ["cpu", *cards, *["mps"] * torch.backends.mps.is_available()]

    def place_of(self, arrays: Sequence[Array]) -> Hashable:
        for x in arrays:
            if not x.is_cpu:
                return x.device
        return None

    def device(self, place: Hashable = None) -> Device:
        return _CPU if place is None else _ACCELERATOR._replace(has_doubles=has_doubles(place))

    def runner(self, programs: Programs, is_traced: bool) -> Callable:
        return reverse.differentiable(self, programs, is_traced)

    def awaits_gradient(self, x: Array) -> bool:
        return x.requires_grad and self.is_differentiated(x)

    def run_sliced(self, sliced: SlicedPass, xs: Arrays) -> Arrays:
        if sliced.dtype.startswith(("bool", "uint")):  # which torch cannot add in place
            return self.run_on_host(sliced, xs)
        if not (sliced.has_executor or self.place_of(xs) or reverse.are_plain(tuple(xs))):
            return sliced.interpreted(self, xs, _CPU.without_kernel())
        return super().run_sliced(sliced, xs)


def _placed(
    x: Array, dtype: Any, device: torch.device | str | None, is_given: bool = False
) -> Array:
    """`x`, cast and then moved. By default it is narrowed only if the device has no doubles."""
    x = x if dtype is None else x.to(native_dtype(dtype))
    device = torch.get_default_device() if device is None else torch.device(device)
    if device.type == "cpu":
        return x
    if dtype is None and not has_doubles(device):
        x = x.to(_NARROWER.get(x.dtype, x.dtype))
    is_number = x.numel() == 1 and not (is_given or torch.compiler.is_compiling())
    if is_number and x.dtype != torch.uint64:  # it rides on a launch, where an upload would wait
        return torch.full(x.shape, x.item(), dtype=x.dtype, device=device)
    return x.to(device)


BACKEND = TorchBackend()
