"""The most memory that a contraction allocates, in one piece or in slices."""

from math import prod

from tnad._planning.limits import Limit, usable_cores
from tnad._planning.machine import Machine
from tnad._planning.memory import peak_words, place
from tnad._planning.network import Network
from tnad._planning.program import Program
from tnad._planning.reduction import reduce_network
from tnad._planning.routine import Routine
from tnad._planning.stages import Stages, result_entries
from tnad._planning.tree import node_labels, tree_cost

# numpy buffers the operands of strided operations: so many entries by default, and in slices.
_USUAL_BUFFER, SLICE_BUFFER = 8192, 512
_BOOKKEEPING = 16384  # bytes of Python's own objects
_SMALL_ENTRIES = 1 << 24
_KERNEL_SLACK = 1 << 27  # bytes


def itemsize_of(dtype: str) -> int:
    return max(int(dtype.lstrip("abcdefghijklmnopqrstuvwxyz") or 8) // 8, 1)


def surely_fits(network: Network, limit: Limit | None) -> bool:
    """A quick test, gradients and all. With no limit: whether it is far from filling a machine."""
    assert network.tree is not None
    if limit is not None:
        # No array is larger than a step's cost, and a step makes only a few, copies included.
        ends = sum(map(network.size, (*network.inputs, network.output)))
        return 256 * (tree_cost(network, network.tree) + ends) <= limit.nbytes
    nodes = [*node_labels(network, network.tree)[len(network.inputs) : -1], network.output]
    return sum(map(network.size, nodes)) <= _SMALL_ENTRIES


def peak_range(network: Network, dtype: str) -> tuple[int, int]:
    """Quick, loose bounds in bytes on the peak of the unsliced value."""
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


def whole_peak(network: Network, machine: Machine, dtype: str) -> int:
    """In bytes, for the unsliced value of contiguous arrays that are all of this type."""
    routine = _routine(network, dtype)
    words = _outside_core(network, routine)
    if len(network.inputs) > 1:
        large = routine.is_large()
        program = routine.program(machine)
        words += peak_words(program, place(program) if large else None) + _buffers(program)
        words += _handed_on(program)
    nbytes = words * itemsize_of(dtype) // (1 + routine.is_complex[0])
    return nbytes + min(_BOOKKEEPING, nbytes // 16)


def recorded_bound(network: Network, machine: Machine, dtype: str) -> int:
    """A generous bound in bytes for the unsliced run, where a framework keeps what it likes."""
    routine = _routine(network, dtype)
    words = _outside_core(network, routine) + 2 * sum(map(network.size, network.inputs))
    if len(network.inputs) > 1:
        _, backward = routine.gradient_programs(machine, tuple(range(len(network.inputs))))
        words += sum(register.words for register in backward.registers) + _buffers(backward)
    return 2 * words * itemsize_of(dtype) // (1 + routine.is_complex[0])


def sliced_peak(stages: Stages) -> int:
    """In bytes: its arrays, and room for buffers and bookkeeping unless the arrays are tiny."""
    network, task = stages.network, stages.task
    records = 1024 * (len(network.inputs) + 2 * len(task.wanted))  # a framework's, of each array
    overhead = 3 * SLICE_BUFFER * task.itemsize + _BOOKKEEPING + records
    working = stages.array_bytes - result_entries(network, task.wanted) * task.itemsize
    return stages.array_bytes + min(overhead + working // 64, working)


def _routine(network: Network, dtype: str) -> Routine:
    return Routine(reduce_network(network).core, ("complex" in dtype,) * len(network.inputs), dtype)


def _outside_core(network: Network, routine: Routine) -> int:
    """The words in what the pairwise steps are given or give, where that must be copied."""
    core, entries = routine.core, 0
    for tensor, (given, reduced) in enumerate(zip(network.inputs, core.inputs, strict=True)):
        if given != reduced:
            entries += network.size(reduced) + network.size(given) * (tensor in core.environments)
    if len(network.inputs) == 1:
        entries += network.size(core.output) * (1 + (core.conj[0] and routine.is_complex[0]))
    if network.output != core.output:
        entries += network.size(network.output) + network.size(core.output)
    return entries * (1 + routine.is_complex[0])


def _buffers(program: Program) -> int:
    spreads = [x.target for x in program.operations if x.kind in ("multiply", "conj", "sum")]
    entries = max((prod(view.shape) for view in spreads), default=0)
    return 2 * min(entries, _USUAL_BUFFER) * (1 + program.registers[0].is_complex)


def _handed_on(program: Program) -> int:
    """The most words that fused products put in the kernel's buffers."""
    most = 0
    for operation in program.operations:
        if fusion := operation.fusion:
            kinds = fusion.kinds(program.kinds(operation))
            most = max(most, fusion.buffer(kinds)[1] * (usable_cores() if fusion.cuts else 1))
    return most
