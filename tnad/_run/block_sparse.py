"""Contraction of symmetric tensors: from their structures to a function of their data."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tnad._backends import blocks
from tnad._backends.backend import Backend
from tnad._backends.host import NUMBERS
from tnad._backends.selection import backend_for, first_array
from tnad._backends.torch.compiling import COMPILER, never_compiled
from tnad._blocks.checks import check_bonds
from tnad._blocks.costs import ordered
from tnad._blocks.lowering import lowered, traits
from tnad._blocks.programs import BlockPrograms, with_adjoint
from tnad._blocks.recipe import Filled, Recipe, Step
from tnad._blocks.structure import BlockSparse, Structure, identity_data, structure_of
from tnad._cache import BoundedCache
from tnad._errors import NetworkError
from tnad._network.network import Network
from tnad._program.memory import peak_bytes, place
from tnad._program.types import BLAS_DTYPES, is_complex, itemsize_of
from tnad._run.block_stripping import StrippedBlocks
from tnad._schedule.formatting import in_bytes
from tnad._schedule.limits import Limit, machine_limit
from tnad._schedule.options import Options
from tnad._schedule.schedule import Reader, Schedule

# In the cache of calls, where a unit of weight stands for some 400 bytes.
_STEP_WEIGHT, _BLOCKS_PER_WEIGHT, _MOST_WEIGHT = 15, 8, 20_000
_shared = BoundedCache(20_000)  # networks and recipes, which hold for other sizes too


def structures_of(operands: Sequence[Any]) -> tuple[Structure, ...]:
    """A scalar has no legs, and the symmetry of the tensors beside it."""
    symmetry = next(x._structure.symmetry for x in operands if isinstance(x, BlockSparse))
    for i, x in enumerate(operands):
        if not isinstance(x, BlockSparse) and np.shape(x) != ():
            raise TypeError(
                f"tensor {i} is a dense array of shape {tuple(np.shape(x))}, which has no charges "
                "and cannot join symmetric tensors; give it some, with from_dense"
            )
    scalar = partial(structure_of, symmetry, (), 0)
    return tuple([x._structure if isinstance(x, BlockSparse) else scalar() for x in operands])


def checked(
    read: Reader, notation: Hashable, given: tuple[Structure, ...]
) -> tuple[Schedule, tuple[Structure, ...]]:
    """The network, perhaps with no order; and the structures, conjugated where it says so."""
    if isinstance(notation, str | tuple):  # legs are compared below, by their charges
        shapes = tuple([(2,) * len(x.legs) for x in given])
        found = _shared.remembered(
            (read, notation, shapes), len(given), lambda: read(notation, shapes)
        )
    else:  # a plan has sizes of its own
        found = read(notation, tuple([x.shape for x in given]))
    schedule = found if isinstance(found, Schedule) else Schedule(found)
    pairs = zip(given, schedule.network.conj, strict=True)
    structures = tuple([x.conj() if conj else x for x, conj in pairs])
    check_bonds(schedule.network, structures)
    return schedule, structures


@never_compiled
def prepare(
    read: Reader, notation: Hashable, tensors: Sequence[Any], options: Options
) -> tuple[Callable, int]:
    """A runner for operands of these kinds, and its weight."""
    schedule, structures = checked(read, notation, structures_of(tensors))
    if schedule.limit and not options.memory_limit:
        options = options._replace(memory_limit=schedule.limit)
    network, symmetry = schedule.network, structures[0].symmetry
    if network.environments and (total := symmetry._total([x.code for x in structures])):
        return _charged_environments(network, structures, total, options), 0
    steps = _steps(network, structures, options)
    weight = _STEP_WEIGHT * len(steps.steps) + steps.most_blocks // _BLOCKS_PER_WEIGHT
    runner = _Runner(network, steps, structures, tensors, options)
    run = never_compiled(runner.run) if runner.backend.name == COMPILER else runner.run
    return run, min(weight, _MOST_WEIGHT)


def _steps(network: Network, structures: tuple[Structure, ...], options: Options) -> Filled:
    def make() -> Recipe:
        return lowered(ordered(network, structures, options.optimize, options.progress), structures)

    key = network, options.optimize, structures[0].symmetry, *map(traits, structures)
    return Filled(_shared.remembered(key, len(structures), make), structures)


def programs_of(filled: Filled, dtype: str) -> BlockPrograms:
    """For environments, the last argument is the number 1."""
    sizes, wanted, count = filled.argument_sizes, filled.environments, len(filled.argument_sizes)
    if not wanted:
        return BlockPrograms(sizes, filled.steps, dtype)
    steps, cotangents = with_adjoint(filled.steps, count, wanted)
    steps += [Step(copy, (cotangents[i],)) for i, copy in wanted.items()]
    end = count + 1 + len(steps)
    return BlockPrograms([*sizes, 1], steps, dtype, range(end - len(wanted), end))


def value_peak(programs: BlockPrograms, backend: Backend) -> int:
    program = programs.value(backend.device())
    return max(peak_bytes(program), peak_bytes(program, place(program)))


class _Runner:
    def __init__(
        self,
        network: Network,
        filled: Filled,
        structures: tuple[Structure, ...],
        tensors: Sequence[Any],
        options: Options,
    ) -> None:
        self.gives_list = bool(network.environments)
        self.wrap = next(x for x in tensors if isinstance(x, BlockSparse))._of
        data = [x._checked_data() if isinstance(x, BlockSparse) else x for x in tensors]
        self.backend = backend = backend_for(data, options.backend)
        arrays = [x if type(x) in NUMBERS else backend.asarray(x) for x in data]
        self.dtype = dtype = backend.result_dtype(arrays)
        if dtype not in BLAS_DTYPES:
            raise TypeError(
                f"symmetric tensors are contracted in {', '.join(BLAS_DTYPES)}, not {dtype}"
            )
        self.conj = [x and is_complex(dtype) for x in network.conj]
        self.constants = [identity_data(leg) for leg in filled.identities]
        self.constants += [np.ones(1)] * bool(network.environments)
        self.key = object()  # of those constants, on an accelerator
        self.results = [structures[i].conj() for i in network.environments] or [filled.result]
        self.programs, self.limit = programs_of(filled, dtype), options.memory_limit
        self.strips = options.strip_exponent
        self._check_memory(arrays)

        if self.strips:
            self.on_data: Callable = StrippedBlocks(backend, filled, dtype)
        else:
            self.on_data = blocks.runner(
                backend, self.programs, any(map(backend.is_traced, arrays))
            )
        is_ready = all(
            isinstance(x, BlockSparse) and y is x._data and backend.dtype_name(y) == dtype
            for x, y in zip(tensors, arrays, strict=True)
        )
        is_plain = not (self.strips or self.limit or self.constants or any(self.conj))
        self.is_direct = is_ready and is_plain and bool(filled.result.legs)

    @property
    def run(self) -> Callable:
        """The runner. In the usual case it keeps only the tables, so that the rest can be freed."""
        if not self.is_direct:
            return self._general
        wrap, (structure,), on_data = self.wrap, self.results, self.on_data
        return lambda *tensors: wrap(structure, on_data(*[x._data for x in tensors]))

    def _general(self, *tensors: Any) -> Any:
        xp, dtype = self.backend, self.dtype
        data = [x._data if isinstance(x, BlockSparse) else x for x in tensors]
        like = first_array(data)
        arrays = [xp.asarray(x, dtype, like) for x in data]
        if self.constants:
            arrays += xp.kept(
                self.key, arrays[0], lambda: [xp.asarray(x, dtype, like) for x in self.constants]
            )
        for i, conj in enumerate(self.conj):
            x = arrays[i] if arrays[i].ndim else arrays[i].reshape(1)
            arrays[i] = xp.conj(x) if conj else x
        if self.limit:
            self._check_memory(arrays)
        found = self.on_data(*arrays)
        exponents: Sequence[Any] = ()
        if self.strips:
            found, exponents = zip(*found, strict=True)
        found = found if isinstance(found, tuple) else (found,)
        results = [
            self.wrap(structure, x) if structure.legs else x.sum()
            for structure, x in zip(self.results, found, strict=True)
        ]
        if self.strips:
            results = list(zip(results, exponents, strict=True))
        return results if self.gives_list else results[0]

    def _check_memory(self, arrays: Sequence[Any]) -> None:
        xp, sizes = self.backend, self.programs.sizes
        nbytes = sum(sizes) * itemsize_of(self.dtype)
        limit: Limit = self.limit or machine_limit()
        if 6 * nbytes <= limit.nbytes:
            return
        arrays = [x for x in arrays if type(x) not in NUMBERS]
        device = xp.device(xp.place_of(arrays))
        if not (self.limit or device.is_host):
            return
        if not device.kernel_below:  # padded stacks, and where their entries come from
            nbytes *= 6
        elif self.strips or any(map(xp.is_differentiated, arrays)):  # each has a cotangent
            nbytes *= 2
        else:
            converted = sum(sizes[: len(arrays)]) * itemsize_of(self.dtype) * bool(self.limit)
            nbytes = value_peak(self.programs, xp) + converted
        if nbytes > limit.nbytes:
            raise NetworkError(
                f"the contraction needs {in_bytes(nbytes)}, which is more than {limit}, and "
                "symmetric tensors are not sliced; see tnad.approximate"
            )


def _charged_environments(
    network: Network, structures: tuple[Structure, ...], total: int, options: Options
) -> Callable:
    """Environments of a charged network. Each tensor in turn gets the charge that cancels it."""
    if options.strip_exponent:
        raise NetworkError(
            "the charges of the network do not add up to zero, so it has no exponent"
        )
    symmetry = structures[0].symmetry

    def environment(i: int, tensors: Sequence[Any]) -> Any:
        first = next(x for x in tensors if isinstance(x, BlockSparse))
        own = structure_of(
            symmetry, structures[i].legs, symmetry._subtract(structures[i].code, total)
        )
        stand_in = first._of(own, np.zeros(own.stored.size, "float32"))
        conj = tuple([x and j != i for j, x in enumerate(network.conj)])
        alone = replace(network, conj=conj, environments=(i,))
        given = [stand_in if j == i else x for j, x in enumerate(tensors)]
        changed = (*structures[:i], own, *structures[i + 1 :])
        steps = _steps(alone, changed, options)
        return _Runner(alone, steps, changed, given, options).run(*given)[0]

    return lambda *tensors: [environment(i, tensors) for i in network.environments]
