"""Whether a network's labels suit the legs that they stand on."""

from collections import defaultdict
from collections.abc import Sequence

from tnad._blocks.charges import spelled
from tnad._blocks.leg import Leg, are_plain_partners, bond_fault, difference
from tnad._blocks.structure import Structure
from tnad._errors import NetworkError
from tnad._network.network import Network


def check_bonds(network: Network, structures: Sequence[Structure]) -> None:
    """The structures are those of the tensors once they are conjugated."""
    if _are_plainly_right(network, structures):
        return
    ends: defaultdict[int, list[tuple[Leg, int, int]]] = defaultdict(list)
    for tensor, (x, labels) in enumerate(zip(structures, network.inputs, strict=True)):
        for axis, (label, leg) in enumerate(zip(labels, x.legs, strict=True)):
            ends[label].append((leg, axis, tensor))
    for label, legs in ends.items():
        fault = None
        if len(legs) + network.output.count(label) != 2:
            fault = (
                "a label must join two legs or be open on one: a diagonal, a batch label or a sum "
                "over a single leg would break the symmetry"
            )
        elif len(legs) == 2:
            fault = bond_fault(legs[0][0], legs[1][0])
        if fault:
            where = " and ".join(
                f"axis {axis} of {'conjugated ' * network.conj[tensor]}tensor {tensor}"
                for _, axis, tensor in legs[:6]
            )
            name = network.names[label] if network.names else label
            raise NetworkError(f"label {name!r} is on {where}, but {fault}")
    for tensor, x in enumerate(structures):
        if x.symmetry != structures[0].symmetry:
            raise NetworkError(
                f"tensor {tensor} has the symmetry {x.symmetry}, unlike the "
                f"{structures[0].symmetry} of those before it"
            )


def _are_plainly_right(network: Network, structures: Sequence[Structure]) -> bool:
    """A quick test for the usual case, with no fused legs, which a sweep meets at every bond."""
    waiting, closed, symmetry = dict[int, Leg](), set(), structures[0].symmetry
    for x, labels in zip(structures, network.inputs, strict=True):
        for label, leg in zip(labels, x.legs, strict=True):
            if label not in waiting:
                waiting[label] = leg
            elif label in closed or not are_plain_partners(waiting[label], leg):
                return False
            else:
                closed.add(label)
    is_one = all([x.symmetry is symmetry for x in structures])
    return is_one and sorted(waiting.keys() - closed) == sorted(network.output)


def structure_fault(first: Structure, second: Structure) -> str | None:
    """Why the entries of two tensors do not correspond."""
    if len(first.legs) != len(second.legs):
        return f"one has {len(first.legs)} legs and the other {len(second.legs)}"
    for axis, (ours, theirs) in enumerate(zip(first.legs, second.legs, strict=True)):
        fault = difference(ours, theirs)
        if fault or ours.dual != theirs.dual:
            return (
                f"they differ on leg {axis}: {fault or 'it is dual on one and plain on the other'}"
            )
    if first.code != second.code:
        return f"one has the charge {spelled(first.charge)} and the other {spelled(second.charge)}"
    return None
