"""The programs that run an ordered network in one piece, for operands of given types."""

from dataclasses import replace
from functools import cached_property

from tnad._network.network import Network
from tnad._network.reduction import core_of
from tnad._network.tree import node_labels
from tnad._planner.device import Device
from tnad._planner.fusion import fused
from tnad._planner.layout import lay_out, plain_layout
from tnad._planner.layout.steps import Layout
from tnad._planner.lowering import Lowering
from tnad._program.program import Program, View
from tnad._program.types import BLAS_DTYPES, is_complex

LARGE_ENTRIES = 1 << 14  # from here on, fresh memory costs more than managing a workspace


def is_large(network: Network) -> bool:
    """Whether its arrays are large enough for care over memory to pay."""
    return max(map(network.size, node_labels(network, network.tree or ()))) >= LARGE_ENTRIES


def usable(device: Device, network: Network, dtype: str) -> Device:
    return device if dtype in BLAS_DTYPES and 0 not in network.sizes else device.without_kernel()


class Programs:
    """Each goes from the tensors to the value or, if the network asks for them, to environments."""

    def __init__(self, network: Network, dtypes: tuple[str, ...], dtype: str) -> None:
        self.network, self.core, self.dtypes, self.dtype = network, core_of(network), dtypes, dtype
        self.are_complex = tuple(map(is_complex, dtypes))
        self.only_reshapes = len(dtypes) == 1  # or sums, so a framework needs no help with it
        self.plans_gradient = not (self.only_reshapes or network.environments)
        if network.environments:  # for which the tensors are conjugated first
            self.core = replace(self.core, conj=(False,) * len(dtypes))

    @cached_property
    def is_large(self) -> bool:
        return is_large(self.core)

    def value(self, device: Device) -> Program:
        """For a call that is not differentiated."""
        program = self._lowered(self._laid_out(device, ()), device)
        return fused(program, device.threads) if device.kernel_below else program

    def traceable(self, device: Device) -> Program:
        """For a framework that will differentiate the program's own steps."""
        device = device.without_kernel()._replace(strided_results=False)
        return self._lowered(self._laid_out(device, tuple(range(len(self.dtypes)))), device)

    def unplanned(self, device: Device) -> Program:
        """Likewise, and made in the least time."""
        return self._lowered(plain_layout(self.core), device)

    def gradient(self, device: Device, wrt: tuple[int, ...]) -> tuple[Program, Program]:
        """The forward program, and one from (cotangent, *saved) to the cotangents of `wrt`.

        The second applies the Jacobian's plain transpose.
        """
        lowering, forward = self._forward(self._laid_out(device, wrt), device)
        seed = lowering.new(self.network.shape(self.network.output), self.dtype)
        cotangent = lowering.reduced(seed, self.network.output, self.core.output)
        results = [
            self._finished(lowering, x, i, self.dtypes[i], given=seed.register)
            for i, x in zip(wrt, lowering.backward(wrt, cotangent.register), strict=True)
        ]
        backward = lowering.program((), results, start=len(forward.instructions))
        read = {register for x in backward.instructions for register in x.reads}
        saved = tuple(sorted(register for register in read if register < seed.register))
        return forward._replace(saved=saved), backward._replace(arguments=(seed.register, *saved))

    def _laid_out(self, device: Device, wrt: tuple[int, ...]) -> Layout:
        if not self.is_large:  # only in a workspace does a matmul write where it is told
            device = device._replace(strided_results=False)
        device = usable(device, self.core, self.dtype)
        return lay_out(self.core, device, self.are_complex, wrt or self.core.environments)

    def _forward(self, layout: Layout, device: Device) -> tuple[Lowering, Program]:
        network, core = self.network, self.core
        lowering = Lowering(network, self.dtype, device.most_axes)
        arguments = list(map(lowering.new, network.shapes, self.dtypes))
        tensors = list(map(lowering.reduced, arguments, network.inputs, core.inputs))
        for i, x in enumerate(tensors if network.environments else ()):
            if network.conj[i] and self.are_complex[i]:
                tensors[i] = lowering.run("conj", [x], lowering.new(x.shape, self.dtype))
        value = lowering.forward(core, layout, [x.register for x in tensors])
        value = self._own(lowering, lowering.spread(value, core.output, network.output))
        return lowering, lowering.program(range(len(arguments)), [value])

    def _lowered(self, layout: Layout, device: Device) -> Program:
        lowering, forward = self._forward(layout, device)
        if not (wrt := self.network.environments):
            return forward
        found = zip(wrt, lowering.backward(wrt, None), strict=True)
        results = [self._finished(lowering, x, i, self.dtype) for i, x in found]
        needed, instructions = {view.register for view in results}, []
        for instruction in reversed(lowering.instructions):
            if instruction.target.register in needed:
                needed.update(instruction.reads)
                instructions.append(instruction)
        return forward._replace(instructions=tuple(instructions[::-1]), results=tuple(results))

    def _finished(
        self, lowering: Lowering, x: View, tensor: int, dtype: str, given: int = -1
    ) -> View:
        """The cotangent of a tensor of the core, as that of the tensor that was passed."""
        labels = self.core.inputs[tensor], self.network.inputs[tensor]
        return self._own(lowering, lowering.spread(lowering.cast(x, dtype), *labels), given)

    def _own(self, lowering: Lowering, x: View, given: int = -1) -> View:
        """A result never shares memory with an argument."""
        if x.register >= len(self.dtypes) and x.register != given:
            return x
        return lowering.run("copy", [x], lowering.new(x.seen, lowering.type_of(x)))
