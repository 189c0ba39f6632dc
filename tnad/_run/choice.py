"""Chooses how a schedule runs: as generated code, by the interpreter, or in slices."""

from collections.abc import Callable
from functools import cache, partial

from tnad._backends.operation import Array
from tnad._errors import NetworkError
from tnad._network.network import Network
from tnad._network.tree import node_labels
from tnad._planner.peaks import surely_fits
from tnad._program.interpret import Interpreter
from tnad._program.table import Mode
from tnad._run.adaptive import adaptive_runner
from tnad._run.limited import LimitedRunner
from tnad._run.overflow import exact_runner
from tnad._run.semirings import SemiringRunner
from tnad._run.signature import Signature
from tnad._schedule.options import Options
from tnad._schedule.schedule import Schedule

_MOST_AXES = 64  # with no axis of size 1, more would be refused for their memory
# So many tensors, with no intermediate larger than this, take longer to compile than to contract.
_MANY_TENSORS, _FEW_ENTRIES = 1000, 1 << 12


def make_runner(schedule: Schedule, signature: Signature, options: Options) -> Callable:
    """A function from the backend's own arrays to the result. It must hold no array."""
    if schedule.network.semiring:
        return SemiringRunner(schedule, signature, options, _runner)
    return _runner(schedule, signature, options)


def _runner(schedule: Schedule, signature: Signature, options: Options) -> Callable:
    network, limit = schedule.network, options.memory_limit or schedule.limit
    if len(network.output) > _MOST_AXES and network.size(network.output) < 2**_MOST_AXES:
        raise NetworkError(
            f"the result would have {len(network.output)} axes, and arrays have at most "
            f"{_MOST_AXES}; leave out the axes of size 1"
        )
    if limit or network.environments:  # a limit is checked against the program planned ahead
        generate = partial(signature.runner, network)
    else:
        generate = partial(adaptive_runner, network, signature)
    run: Callable
    if schedule.cuts or options.strip_exponent or not surely_fits(network, limit and limit.nbytes):
        run = LimitedRunner(schedule, signature, options, generate)
    elif _is_long(network) and not signature.is_compiling:
        run = _interpreted_at_first(network, signature, generate)
    else:
        run = generate()
    if "int" not in signature.dtype or network.wraps or options.strip_exponent:
        return run
    return exact_runner(run, schedule, signature, options)


def _is_long(network: Network) -> bool:
    if len(network.inputs) < _MANY_TENSORS or network.environments:
        return False
    return max(map(network.size, node_labels(network, network.tree or ()))) <= _FEW_ENTRIES


def _interpreted_at_first(network: Network, signature: Signature, generate: Callable) -> Callable:
    """Interprets the first call, and generates code for a second. With `jit`, it never does."""
    backend, generated, has_run = signature.backend, cache(generate), False

    def interpreter() -> Interpreter:
        program = signature.programs(network).unplanned(backend.device())
        return Interpreter(backend.table(program, Mode.TRACED))

    if backend.compiler():
        return interpreter()

    def run(*tensors: Array) -> Array:
        nonlocal has_run
        contract, has_run = generated() if has_run else interpreter(), True
        return contract(*tensors)

    return run
