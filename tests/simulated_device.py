"""An accelerator for torch that computes on the CPU, and is as strict as the real ones.

It refuses CPU tensors beside its own, copies of over 16 axes, products of integer matrices and,
unless told otherwise, double precision. It counts launches, uploads and waits, and can be full.
"""

from itertools import pairwise

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("simulated")
torch.simulated.get_amp_supported_dtype = lambda: [torch.float16]

DEVICE = torch.device("simulated", 0)
aten = torch.ops.aten
META = torch._C.DispatchKey.Meta
MOST_AXES = 16
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
READS = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.allclose}
READS |= {aten._linalg_eigh, aten._linalg_svd, aten.linalg_eig, aten.linalg_pinv}  # as on CUDA
ALLOCATIONS = {aten.empty, aten.empty_strided, aten.empty_like, aten.new_empty}


class State:
    has_doubles = False
    eigh_fails = False
    reads = 0  # the times that the host waits for a value
    launches = 0  # operations other than views and allocations
    uploaded = 0  # bytes
    full_from = None  # the count of launches from which it has no memory left


class Simulated(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        if held.dtype in (torch.float64, torch.complex128) and not State.has_doubles:
            raise TypeError(f"the simulated device has no {held.dtype}")
        x = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        torch._C._set_conj(x, held.is_conj())
        torch._C._set_neg(x, held.is_neg())
        x.held = held
        return x

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert a simulated tensor to numpy; use Tensor.cpu() first")
        return self.detach().cpu().numpy(force=True)

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"simulated {self.held!r}"

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return run(op, *args, **kwargs or {})


def run(op, *args, **kwargs):
    kind = op.overloadpacket
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    if kwargs.get("device") == torch.device("meta"):  # as forward mode asks, for a zero's shape
        return op(*tree_map_only(Simulated, lambda x: x.held, args), **kwargs)
    if torch.Tag.inplace_view in op.tags:  # as in a vector times a matrix: the shape must follow
        with torch._C._DisableTorchDispatch(), torch._C._IncludeDispatchKeyGuard(META):
            op(*args, **kwargs)
    stays = torch.device(kwargs.get("device") or DEVICE).type != "cpu"
    is_download = not stays or (kind is aten.copy_ and not isinstance(args[0], Simulated))
    State.reads += kind in READS or is_download
    State.launches += not (op.is_view or kind is aten._unsafe_view or kind in ALLOCATIONS)
    if not is_download and (kind is aten.copy_ or kind in INDEXING):
        State.uploaded += sum(x.nbytes for x in tensors if not isinstance(x, Simulated))
    is_full = State.full_from is not None and State.launches >= State.full_from
    if is_full and not (op.is_view or op._schema.is_mutable or is_download or kind in READS):
        raise torch.OutOfMemoryError("the simulated device is out of memory")
    checked = args[:1] + args[2:3] if kind in INDEXING else () if kind is aten.copy_ else tensors
    if any(type(x) is torch.Tensor and x.ndim and x.is_cpu for x in checked):
        raise RuntimeError(f"{op} expected all tensors to be on the same device, but found cpu")
    if kind in (aten.mm, aten.bmm, aten.mv, aten.dot) and "int" in str(tensors[0].dtype):
        raise NotImplementedError(f"{op} is not implemented for {tensors[0].dtype}")
    if kind in (aten.copy_, aten.clone) and strided_axes(tensors[-1]) > MOST_AXES:
        raise RuntimeError("the tensor has too many dimensions")
    if kind is aten._linalg_eigh and State.eigh_fails:
        raise torch.linalg.LinAlgError("the algorithm failed to converge")
    owners = {}

    def held(x):
        if not isinstance(x, Simulated):
            return x
        # Some of torch's rules strip the lazy bits from a tensor, or set them, after it is made.
        found = x.held
        if (found.is_conj(), found.is_neg()) != (x.is_conj(), x.is_neg()):
            with torch._C._DisableTorchDispatch():
                found = found.detach()
            torch._C._set_conj(found, x.is_conj())
            torch._C._set_neg(found, x.is_neg())
        owners[id(found)] = x
        return found

    def placed(x):
        if not isinstance(x, torch.Tensor) or is_download:
            return x
        return owners[id(x)] if op._schema.is_mutable and id(x) in owners else Simulated(x)

    args, kwargs = tree_map(
        held, (args, kwargs | {"device": "cpu"} if "device" in kwargs else kwargs)
    )
    exclude, keys = torch._C._SetExcludeDispatchKeyGuard, torch._C.DispatchKey
    with exclude(keys.Conjugate, False), exclude(keys.Negative, False):
        return tree_map(placed, op(*args, **kwargs))


def strided_axes(x):
    """How many are left once neighbours are joined."""
    axes = [(size, stride) for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]
    return 1 + sum(outer[1] != inner[0] * inner[1] for outer, inner in pairwise(axes))


library = torch.library.Library("aten", "IMPL")
library.impl(
    aten._efficientzerotensor.default,
    lambda size, **k: run(aten.zeros.default, size, **k | {"device": DEVICE}),
    "PrivateUse1",
)
RANGES = aten.arange.default, aten.arange.start, aten.arange.start_step
for factory in (aten.empty.memory_format, aten.empty_strided.default, *RANGES):
    library.impl(
        factory, lambda *a, op=factory, **k: run(op, *a, **k | {"device": DEVICE}), "PrivateUse1"
    )
