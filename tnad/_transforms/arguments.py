"""Bringing the arguments and results of a transformed function onto one backend."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.host import NUMBERS
from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import backend_for, backend_named, backend_owning, owner_of
from tnad._config import config, settings
from tnad._transforms.containers import Tree, leaves, leaves_like, rebuild

F = TypeVar("F", bound=Callable[..., Any])

# Stands for an array in a tree that is kept for its structure.
HOLE = Ellipsis


def is_array(x: Any) -> bool:
    if isinstance(x, np.ndarray | np.generic):
        return x.dtype.kind in "biufc"
    return owner_of(type(x)) is not None and hasattr(x, "shape")  # type: ignore[arg-type]


def is_complex(backend: Backend, x: Array) -> bool:
    return backend.dtype_name(x).startswith("complex")


def is_inexact(backend: Backend, x: Array) -> bool:
    return backend.dtype_name(x).startswith(("float", "complex", "bfloat"))


def widest_real(backend: Backend, beside: Array) -> str:
    return "float64" if backend.device(backend.place_of([beside])).has_doubles else "float32"


def copied(backend: Backend, x: Array) -> Array:
    """`x` in new memory, as a user's function may write into its argument or its last result."""
    return backend.asarray(x * 1) if backend.is_mutable else x


def backend_of(*trees: Tree) -> Backend:
    return backend_for(leaves(trees))


def on_their_device(f: F) -> F:
    """`f`, in which converted and created arrays join its arguments on their accelerator."""

    @wraps(f, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        for x in leaves((args, kwargs)) if settings.device is None else ():
            if is_array(x) and (place := backend_owning(x).place_of([x])) is not None:
                with config(device=place):
                    return f(*args, **kwargs)
        return f(*args, **kwargs)

    return cast(F, call)


def arrays_of(backend: Backend, tree: Tree, what: str) -> Arrays:
    """The leaves of `tree`, which must be arrays or numbers, as arrays of the backend."""
    found = leaves(tree)
    for leaf in found:
        if isinstance(leaf, np.ndarray) and leaf.dtype == object:
            raise TypeError(
                f"{what} hold an array of objects. Plain numpy functions make these of "
                "differentiated values, and lose the gradient: use tnad.numpy instead"
            )
        if not (is_array(leaf) or isinstance(leaf, NUMBERS)):
            raise TypeError(
                f"{what} must be arrays or numbers, in lists, tuples or dicts, "
                f"but one is of type {type(leaf).__name__}"
            )
    backend_for(found)  # refuses the arrays of another framework
    return [backend.asarray(leaf) for leaf in found]


def inexact_arrays_of(backend: Backend, tree: Tree, what: str) -> Arrays:
    """Like `arrays_of`, with integers as float64."""
    found = leaves(tree)
    if all(map(backend.is_differentiable, found)):
        return found
    arrays = arrays_of(backend, found, what)
    return [
        x if is_inexact(backend, x) else backend.astype(x, widest_real(backend, x)) for x in arrays
    ]


def matching(backend: Backend, template: Tree, arrays: Arrays, given: Tree, what: str) -> Arrays:
    """Tangents or cotangents for the leaves `arrays` of `template`, with their shapes and types."""
    matched = []
    for x, part in zip(arrays, leaves_like(template, given, f"the {what}"), strict=True):
        if type(part) is type(x) and part.dtype == x.dtype and part.shape == x.shape:
            matched.append(part)
            continue
        part = backend_for([x, part]).asarray(part, like=x)
        if tuple(part.shape) != tuple(x.shape):
            raise ValueError(
                f"a {what} has shape {tuple(part.shape)}, but its value has shape {tuple(x.shape)}"
            )
        if is_complex(backend, part) and not is_complex(backend, x):
            raise TypeError(f"a {what} is complex, but its value is real")
        matched.append(backend.astype(part, backend.dtype_name(x)))
    return matched


def converted(backend: Backend, tree: Tree) -> Tree:
    """`tree` with its numpy arrays on the backend. All else, such as a rank, stays as it is."""
    if backend is backend_named("numpy"):
        return tree
    old = leaves(tree)
    numeric = [isinstance(x, np.ndarray) and x.dtype.kind in "biufc" for x in old]
    if not any(numeric):
        return tree
    return rebuild(
        tree, [backend.asarray(x) if n else x for x, n in zip(old, numeric, strict=True)]
    )


class Template:
    """A tree with its arrays taken out."""

    def __init__(self, tree: Tree, found: list[Any], places: list[int]) -> None:
        self.places, self.others = places, found.copy()
        for place in places:
            self.others[place] = HOLE
        self.tree = rebuild(tree, self.others)

    def __call__(self, arrays: Sequence[Array]) -> Tree:
        """The tree, with these arrays in the places of its own."""
        filled = self.others.copy()
        for place, x in zip(self.places, arrays, strict=True):
            filled[place] = x
        return rebuild(self.tree, filled)


def split_arrays(
    tree: Tree, is_variable: Callable[[Any], bool] = is_array
) -> tuple[Arrays, Template]:
    """The arrays in `tree`, and a function that puts others in their places."""
    found = leaves(tree)
    places = [i for i, leaf in enumerate(found) if is_variable(leaf)]
    return [found[i] for i in places], Template(tree, found, places)


def constant(tree: Tree) -> Tree:
    """`tree`, with no derivative flowing through its arrays."""
    backend = backend_of(tree)
    arrays, merge = split_arrays(tree)
    return merge([backend.stop_gradient(backend.asarray(x)) for x in arrays])
