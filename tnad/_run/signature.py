"""What a runner knows of its operands beyond their shapes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tnad._backends.backend import Backend
from tnad._backends.operation import Arrays, Operation
from tnad._backends.torch.compiling import compiler
from tnad._network.network import Network
from tnad._planner.programs import Programs
from tnad._program.types import is_complex, real_dtype


class Signature(NamedTuple):
    backend: Backend
    dtypes: tuple[str, ...]
    dtype: str  # of the result
    is_traced: bool = False  # the operands' classes show that a framework follows each step
    is_compiling: bool = False  # they are a compiler's stand-ins

    def of_part(self, dtypes: Sequence[str]) -> "Signature":
        """For a subtree with operands of these types, which works at the whole's precision."""
        dtype = self.dtype if any(map(is_complex, dtypes)) else real_dtype(self.dtype)
        return self._replace(dtypes=tuple(dtypes), dtype=dtype)

    def programs(self, network: Network) -> Programs:
        return Programs(network, self.dtypes, self.dtype)

    def runner(self, network: Network) -> Callable:
        """Generated code for the network in one piece. Environments come in a sequence."""
        run = self.backend.runner(self.programs(network), self.is_traced)
        return (lambda *xs: [run(*xs)]) if len(network.environments) == 1 else run

    def apply(self, operation: Operation, xs: Arrays) -> Arrays:
        return (compiler() if self.is_compiling else self.backend).apply(operation, xs)
