"""The most memory that a contraction allocates, in one piece or in slices, in bytes."""

from math import prod

from tnad._network.network import Network
from tnad._network.tree import node_labels, tree_cost
from tnad._planner.device import Device
from tnad._planner.programs import Programs
from tnad._program.memory import peak_bytes, place, sliced_bytes
from tnad._program.program import Program
from tnad._program.types import itemsize_of, real_dtype

# numpy buffers the operands of strided operations: so many entries by default, and in slices.
_USUAL_BUFFER, SLICE_BUFFER = 8192, 512
_BOOKKEEPING = 16384  # of Python's own objects
_RECORD = 1024  # what a framework keeps about an array
_PER_TERM = 40  # bytes: five temporaries of doubles, or of positions
_SMALL_ENTRIES = 1 << 24
_KERNEL_SLACK = 1 << 27


def surely_fits(network: Network, nbytes: int | None) -> bool:
    """A quick test, gradients and all. With no limit: whether it is far from filling a machine."""
    assert network.tree is not None
    if nbytes is not None:
        # No array is larger than a step's cost, and a step makes only a few, copies included.
        ends = sum(map(network.size, (*network.inputs, network.output)))
        return 256 * (tree_cost(network, network.tree) + ends) <= nbytes
    nodes = [*node_labels(network, network.tree)[len(network.inputs) : -1], network.output]
    return sum(map(network.size, nodes)) <= _SMALL_ENTRIES


def peak_range(network: Network, dtype: str) -> tuple[int, int]:
    """Quick, loose bounds on the peak of the unsliced value."""
    assert network.tree is not None
    count, itemsize = len(network.inputs), itemsize_of(dtype)
    made = [0] * count + [network.size(x) for x in node_labels(network, network.tree)[count:]]
    alive = most_alive = 0
    for node, (left, right) in enumerate(network.tree, count):
        most_alive = max(most_alive, alive := alive + made[node])
        alive -= made[left] + made[right]
    ends = sum(map(network.size, (*network.inputs, network.output)))
    # The slack is for the kernel, which has buffers, and never holds a small intermediate whole.
    least = max(made) * itemsize - _KERNEL_SLACK
    return least, 4 * (most_alive + ends) * max(itemsize, 8) + _KERNEL_SLACK


def whole_peak(network: Network, device: Device, dtype: str) -> int:
    """For the unsliced value of contiguous arrays that are all of this type."""
    programs = Programs(network, (dtype,) * len(network.inputs), dtype)
    program = programs.value(device)
    nbytes = peak_bytes(program, place(program) if programs.is_large else None)
    nbytes += _buffers(program) * itemsize_of(dtype) + _handed_on(program) + _terms(program)
    return nbytes + min(_BOOKKEEPING, nbytes // 16)


def recorded_bound(network: Network, device: Device, dtype: str) -> int:
    """A generous bound for the unsliced run, where a framework keeps what it likes."""
    count = len(network.inputs)
    programs = Programs(network, (dtype,) * count, dtype)
    backward = programs.gradient(device.without_kernel(), tuple(range(count)))[1]
    entries = sum(map(network.size, network.inputs)) + _buffers(backward)
    return 2 * (sum(x.nbytes for x in backward.registers) + entries * itemsize_of(dtype))


def sliced_peak(program: Program) -> int:
    """Its arrays, and room for buffers and bookkeeping unless the arrays are tiny."""
    arrays = sliced_bytes(program)
    results = [program.registers[x.register] for x in program.results]
    working = arrays - sum(x.nbytes for x in results)
    overhead = 3 * SLICE_BUFFER * itemsize_of(results[0].dtype) + _BOOKKEEPING
    overhead += _RECORD * (len(program.arguments) + 2 * len(results))
    return arrays + _handed_on(program) + _terms(program) + min(overhead + working // 64, working)


def _buffers(program: Program) -> int:
    """The entries in numpy's buffers."""
    spreads = [x.target for x in program.instructions if x.kind in ("multiply", "conj", "sum")]
    return 2 * min(max((prod(view.shape) for view in spreads), default=0), _USUAL_BUFFER)


def _terms(program: Program) -> int:
    """The most bytes that an instruction in a semiring holds beside its registers."""
    most = 0
    for x in program.instructions if program.semiring else ():
        if x.kind in ("matmul", "multiply", "sum", "embed", "backtrack"):
            most = max(most, *(prod(view.shape) for view in (*x.operands, x.target)))
        elif x.kind == "add":
            most = max(most, prod(x.operands[1].shape) // 2)
        elif x.kind == "load" and (lone := x.operands[0].seen[: -len(x.target.axes) or None]):
            most = max(most, prod(lone) * prod(x.target.shape))
    return most * _PER_TERM


def _handed_on(program: Program) -> int:
    """The most bytes that products hand to each other when they are fused whole.

    The slices of a cut chain are left out, like BLAS's buffers: each thread has its own.
    """
    most = 0
    for x in program.instructions:
        if x.kind == "product" and not x.how.cuts:
            words = x.how.buffer(x.how.kinds(program.are_complex(x)))[1]
            most = max(most, words * itemsize_of(real_dtype(program.dtype_of(x))))
    return most
