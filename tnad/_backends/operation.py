"""Functions that are differentiated by rules of their own, and the types that go with them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

Array = Any
Arrays = list[Array]
Scalar = Any  # a Python number, or an array with no axes where its value may be traced
Function = Callable[[Arrays], Arrays]
FunctionWithAux = Callable[[Arrays], tuple[Arrays, Arrays]]
Converted = tuple[Callable[[Array, Arrays], Array], Arrays]  # a map, and what it closed over
ArrayType = tuple[tuple[int, ...], str]  # a shape, and numpy's name for a type


class Operation(Protocol):
    """Its rules are in tnad's complex convention. Absent tangents and cotangents are None.

    jax reaches `vjp` only through the linear operations that `jvp` applies, and gives it None for
    their outputs and for the wanted inputs. An operation whose `broadcasts` is true is given a
    whole batch at once, on leading axes. One with `once_differentiated` is replaced by that for
    jax's outer transforms. `has_one_output` spares numpy some time. To be traced, one whose
    outputs are not just one array like its first input needs `output_types(input_types)`.
    """

    def evaluate(self, xs: Arrays) -> Arrays:
        """The outputs, for inputs that are neither differentiated nor batched."""

    def jvp(self, tangents: Arrays, outputs: Arrays, xs: Arrays) -> Arrays:
        """A tangent for each output."""

    def vjp(self, cotangents: Arrays, outputs: Arrays, xs: Arrays, wanted: list[bool]) -> Arrays:
        """A cotangent for each input."""


def of_some(f: Callable[[Arrays], Any], xs: Sequence[Array], which: Iterable[int]) -> Callable:
    """`f` as a function of a list of the arrays at these positions, the others being fixed."""

    def partial(values: Arrays) -> Any:
        given = dict(zip(which, values, strict=True))
        return f([given.get(i, x) for i, x in enumerate(xs)])

    return partial


def spread(found: Arrays, places: Sequence[int], count: int) -> Arrays:
    """So many derivatives: these at their places, and None elsewhere."""
    return [*map(dict(zip(places, found, strict=True)).get, range(count))]


def pushed_through(backend: Any, f: Function, xs: Arrays, tangents: Arrays) -> Arrays:
    """An operation's `jvp`, by differentiating `f`."""
    moving = [i for i, tangent in enumerate(tangents) if tangent is not None]
    primals, directions = [xs[i] for i in moving], [tangents[i] for i in moving]
    return backend.jvp(of_some(f, xs, moving), primals, directions)[1]


def vjp_of_some(backend: Any, f: Function, xs: Arrays, by: Sequence[int], seeds: Arrays) -> Arrays:
    """The cotangents of the arguments of `f` at these positions."""
    of_those = of_some(lambda ys: (f(ys), []), xs, by)
    return backend.vjp(of_those, [xs[i] for i in by], once=True)[2](seeds)


def pulled_through(
    backend: Any, f: Function, xs: Arrays, seeds: Arrays, wanted: list[bool]
) -> Arrays:
    """An operation's `vjp`, by differentiating `f`."""
    found = iter(vjp_of_some(backend, f, xs, [i for i, x in enumerate(wanted) if x], seeds))
    return [next(found) if is_wanted else None for is_wanted in wanted]


def loop_over_batch(f: Function, xs: Sequence[Array], stack: Callable[..., Array]) -> Arrays:
    """`vmap` over the first axis, by one call for each entry."""
    if xs[0].shape[0] == 0:
        # An entry of zeros stands in, to learn the results' shapes.
        return [y[None][:0] for y in f([x.sum(0) for x in xs])]
    results = [f([x[i] for x in xs]) for i in range(xs[0].shape[0])]
    return [stack(list(column)) for column in zip(*results, strict=True)]
