"""Where to conjugate."""

from tnad._network.network import Network
from tnad._planner.layout.steps import Layout

_CALL = 1000  # what one more instruction costs, in entries touched


def conjugations(core: Network, layout: Layout, is_complex: tuple[bool, ...]) -> set[int]:
    """The nodes to conjugate, for the fewest entries touched.

    As conj(a) b = conj(a conj(b)), any step may work on conjugates and leave that to the next.
    """
    if not any(flag and kind for flag, kind in zip(core.conj, is_complex, strict=True)):
        return set()
    count, never = len(core.inputs), float("inf")
    # For each node, the cost of making it as it should be, and of making its conjugate.
    making: list[tuple[float, float]] = [
        (0, 0) if not kind else (never, 0) if flag else (0, never)
        for flag, kind in zip(core.conj, is_complex, strict=True)
    ]
    flips: dict[int, float] = {}

    def having(node: int, state: int) -> float:
        return min(making[node][state], making[node][1 - state] + flips[node])

    for step in layout.steps:
        for operand in (step.left, step.right):
            # A copy conjugates for nothing, and so does the kernel.
            is_free = operand.order != operand.source or step.in_kernel
            flips[operand.node] = 1 if is_free else _CALL + core.size(operand.order)
        a, b = step.left.node, step.right.node
        making.append((having(a, 0) + having(b, 0), having(a, 1) + having(b, 1)))
    root = len(making) - 1
    flips[root] = _CALL + core.size(core.output)
    conjugated, pending = set(), [(root, 0)]
    while pending:
        node, state = pending.pop()
        if having(node, state) < making[node][state]:
            conjugated.add(node)
            state = 1 - state
        if node >= count:
            step = layout.steps[node - count]
            pending += [(step.left.node, state), (step.right.node, state)]
    return conjugated
