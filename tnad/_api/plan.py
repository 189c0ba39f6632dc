"""`plan` and `Plan`: a contraction worked out from shapes alone."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from importlib.util import find_spec
from operator import index
from os import PathLike
from typing import IO, TYPE_CHECKING, Any

from tnad._api.display.steps import Steps
from tnad._api.display.table import tabulate
from tnad._backends.host import name_of_dtype
from tnad._backends.operation import Array
from tnad._backends.selection import backend_named
from tnad._blocks.costs import ordered
from tnad._blocks.lowering import lowered
from tnad._blocks.recipe import Filled
from tnad._blocks.structure import BlockSparse, Structure
from tnad._errors import NetworkError
from tnad._network.network import Network, Shape, Shapes
from tnad._network.tree import Path, path_from_tree, tree_cost
from tnad._notation.ncon import conjugated, label_lists, read_labels
from tnad._notation.subscripts import read_subscripts
from tnad._run.block_sparse import checked, programs_of, structures_of, value_peak
from tnad._run.calls import Reader, contract, current_options, schedule_for
from tnad._schedule.formatting import scientific
from tnad._schedule.ordering import choose_tree
from tnad._schedule.schedule import Schedule

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Plan:
    """A contraction whose order is settled. It holds no arrays, and runs on any backend.

    Make one with `tnad.plan`, and call it as `plan(*tensors)`.
    """

    __module__ = "tnad"

    def __init__(self, schedule: Schedule, dtype: str, options: dict[str, Any]) -> None:
        self._schedule, self._dtype, self._options = schedule, dtype, options

    def __call__(self, *tensors: Any, **options: Any) -> Array:
        """Contract tensors of the planned shapes. Options override those of the plan."""
        given = {**self._options, **options} if options else self._options
        return contract(_read_plan, self, tensors, given)

    @property
    def path(self) -> Path:
        """The pairwise order, in opt_einsum's format."""
        return path_from_tree(self._schedule.network.tree or ())

    @property
    def cost(self) -> int:
        """Scalar multiplications, over all steps and all the slices that each runs for."""
        return self._schedule.cost

    @cached_property
    def peak_bytes(self) -> int:
        """The most memory that a call on contiguous numpy arrays allocates at one time."""
        strips = bool(self._options.get("strip_exponent"))
        return self._schedule.peak_bytes(self._dtype, backend_named("numpy").device(), strips)

    @property
    def sliced(self) -> tuple[Hashable, ...]:
        """The sliced labels. One slice may span several values of a label."""
        names = self._schedule.network.names
        return tuple(names[label] if names else label for label in self._schedule.sliced)

    @property
    def slices(self) -> int:
        """The number of slices: 1 if no label is sliced."""
        return self._schedule.slices

    def overhead(self, optimize: Any = "auto") -> float:
        """How many times more this plan costs than the best order found, without slices.

        It tells what an explicit `order`, or a `memory_limit`, loses. 1 means nothing.

        Args:
            optimize: How to look for the best order, as for `ncon`.
        """
        network = replace(self._schedule.network, tree=None)
        best = self._least_cost(network, current_options({"optimize": optimize}).optimize)
        return float(Decimal(self.cost) / best) if self.cost > best > 0 else 1.0

    def _least_cost(self, network: Network, optimize: Any) -> int:
        return tree_cost(network, choose_tree(network, optimize))

    def draw(self) -> "Figure":
        """A matplotlib figure of the network, with its bonds and open legs, beside its tree."""
        if find_spec("matplotlib") is None:
            raise ImportError("drawing a plan needs matplotlib; run: pip install matplotlib")
        from tnad._api.display.drawing import draw

        return draw(self._steps())

    def _steps(self) -> Steps:
        return Steps(self._schedule)

    def __str__(self) -> str:
        """A table of the steps, with their shapes, memory and costs, and the leading cost."""
        return tabulate(self._steps(), self._dtype, self.peak_bytes).text()

    def _repr_html_(self) -> str:
        return tabulate(self._steps(), self._dtype, self.peak_bytes).html()

    def __repr__(self) -> str:
        tensors = len(self._schedule.network.inputs)
        return f"<Plan of {tensors} tensors and {scientific(self.cost)} multiplications>"

    def save(self, file: str | PathLike | IO) -> None:
        """Write the plan as JSON, to an open text file or atomically to a path.

        The file holds the network, order, slices, `dtype`, `memory_limit`, `strip_exponent` and
        `semiring`.
        """
        from tnad._schedule.plan_file import SavedPlan, write_plan

        strips = bool(self._options.get("strip_exponent"))
        write_plan(file, SavedPlan(self._schedule, self._dtype, strips))

    @classmethod
    def load(cls, file: str | PathLike | IO) -> "Plan":
        """Read a plan that `save` wrote. A damaged or newer file raises `NetworkError`."""
        from tnad._schedule.plan_file import read_plan

        schedule, dtype, strips = read_plan(file)
        options = {"strip_exponent": strips, "semiring": schedule.network.semiring}
        return Plan(schedule, dtype, {name: x for name, x in options.items() if x})


class _BlockPlan(Plan):
    """The plan of symmetric tensors, which counts only their blocks."""

    def __init__(
        self,
        schedule: Schedule,
        structures: tuple[Structure, ...],
        dtype: str,
        options: dict[str, Any],
    ) -> None:
        super().__init__(schedule, dtype, options)
        self._structures = structures

    @property
    def cost(self) -> int:
        return self._steps().cost

    @cached_property
    def peak_bytes(self) -> int:
        filled = Filled(lowered(self._schedule.network, self._structures), self._structures)
        return value_peak(programs_of(filled, self._dtype), backend_named("numpy"))

    def _least_cost(self, network: Network, optimize: Any) -> int:
        return Steps(Schedule(ordered(network, self._structures, optimize)), self._structures).cost

    def _steps(self) -> Steps:
        return Steps(self._schedule, self._structures)


def _read_plan(plan: Plan, shapes: Shapes) -> Schedule:
    expected = plan._schedule.network.shapes
    if len(shapes) != len(expected):
        raise NetworkError(f"the plan is for {len(expected)} tensors, but got {len(shapes)}")
    for tensor, (shape, planned) in enumerate(zip(shapes, expected, strict=True)):
        if shape != planned:
            raise NetworkError(f"tensor {tensor} has shape {shape}, but the plan is for {planned}")
    return plan._schedule


def plan(
    network: Any,
    shapes: Sequence[Any],
    *,
    dtype: Any = "float64",
    order: Any = None,
    forder: Any = None,
    conj: Sequence[bool] | None = None,
    hyper: bool = False,
    **options: Any,
) -> Plan:
    """Work out a contraction from the shapes of its tensors.

    Args:
        network: Lists of labels as for `ncon`, or subscripts as for `einsum`.
        shapes: The shape of each tensor. An array stands for its own shape. With symmetric
            tensors, the order, the cost and the memory are those of their blocks.
        dtype: The type of the result, for counting bytes.
        order: As for `ncon`.
        forder: As for `ncon`.
        conj: As for `ncon`.
        hyper: As for `ncon`.
        **options: As for `ncon`.
    """
    shapes = list(shapes)
    sizes = tuple(_shape(shape, tensor) for tensor, shape in enumerate(shapes))
    name = name_of_dtype(dtype)
    read: Reader
    notation: Hashable
    if isinstance(network, str):
        if order is not None or forder is not None:
            raise NetworkError(
                "order and forder go with lists of labels; with subscripts, write the output "
                "after '->' and pass a path as optimize"
            )
        read, notation = _read_conjugated, (network, None if conj is None else tuple(conj))
    else:
        read, notation = read_labels, label_lists(network, len(sizes), order, forder, conj, hyper)
    settled = current_options(options)
    options.pop("optimize", None)
    if any(isinstance(x, BlockSparse) for x in shapes):
        if settled.semiring:
            raise TypeError("a semiring is for dense arrays, not for symmetric ones")
        schedule, structures = checked(read, notation, structures_of(shapes))
        found = ordered(schedule.network, structures, settled.optimize, settled.progress)
        return _BlockPlan(Schedule(found, limit=settled.memory_limit), structures, name, options)
    return Plan(schedule_for(read, notation, sizes, name, settled), name, options)


def _read_conjugated(notation: tuple[str, Any], shapes: Shapes) -> Network:
    subscripts, conj = notation
    return replace(read_subscripts(subscripts, shapes), conj=conjugated(conj, len(shapes)))


def _shape(shape: Any, tensor: int) -> Shape:
    try:
        sizes = tuple(map(index, getattr(shape, "shape", shape)))
    except TypeError:
        sizes = (-1,)
    if any(size < 0 for size in sizes):
        raise NetworkError(
            f"tensor {tensor} has the shape {shape!r}; a shape is a list of integers from 0 up"
        )
    return sizes
