"""Arrays on several devices.

Inside `shard_map`, an array's type says along which axes of the mesh it varies. jax widens the
operands of arithmetic by itself, but not a cotangent, a loop's state or the branches of a `cond`.
On an explicit mesh, a type says how each axis is split, and most reshapes of a split axis raise.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from tnad._backends.operation import Array, Arrays

Axes = frozenset[Hashable]

_CAN_RESHARD = hasattr(jax.sharding, "reshard")  # before that, explicit meshes were experimental


def device_beside(like: Array) -> Any:
    """The device for a new array that joins `like`, or None to leave that to jax."""
    if not isinstance(like, jax.Array) or isinstance(like, jax.core.Tracer) or not like.committed:
        return None
    if isinstance(like.sharding, NamedSharding):
        return NamedSharding(like.sharding.mesh, PartitionSpec())
    return like.device if len(like.devices()) == 1 else None


def placed_like(x: Array, like: Array) -> Array:
    """`x`, moved to `like` if nothing that it was made of has given it a place."""
    if device_beside(like) is None or isinstance(x, jax.core.Tracer):
        return x
    return x if getattr(x, "committed", True) else jax.device_put(x, like.sharding)


def _manual_axes() -> Axes:
    return frozenset(jax.sharding.get_abstract_mesh().manual_axes)


def _varying_axes(tree: Any) -> Axes:
    """Of arrays or their types."""
    types = [jax.typeof(x) if isinstance(x, jax.Array) else x for x in jax.tree.leaves(tree)]
    kinds = [getattr(x, "manual_axis_type", x) for x in types]  # older releases have only `vma`
    return frozenset().union(*[getattr(x, "varying", getattr(x, "vma", ())) or () for x in kinds])


def varying_like(tree: Any, *others: Any) -> Any:
    """`tree`, with each array varying wherever any of `others` does."""
    if not (_manual_axes() and (axes := _varying_axes(others))):
        return tree

    def widened(x: Array) -> Array:
        if not (missing := tuple(sorted(axes - _varying_axes(x), key=str))):
            return x
        if hasattr(lax, "pcast"):
            return lax.pcast(x, missing, to="varying")
        return lax.pvary(x, missing)  # type: ignore[attr-defined]

    return jax.tree.map(widened, tree)


def as_derivative(x: Array, kind: Any) -> Array:
    """`x`, spread over the devices as a derivative of an array of this type must be."""
    is_explicit = _CAN_RESHARD and kind.sharding.mesh.explicit_axes
    if is_explicit and jax.typeof(x).sharding.spec != kind.sharding.spec:
        x = jax.sharding.reshard(x, kind.sharding)
    return varying_like(x, kind)


def type_like(types: Sequence[Any], shape: tuple[int, ...], dtype: Any) -> Any:
    """The type of a primitive's result, given those of operands which all vary alike."""
    if not _varying_axes(types):
        return jax.core.ShapedArray(shape, dtype)
    whole = types[0].sharding.update(spec=PartitionSpec())
    return types[0].update(shape=shape, dtype=dtype, weak_type=False, sharding=whole)


def carried(step: Callable[[Any], Any], state: Any, *beside: Any) -> tuple[Callable, Any]:
    """A loop's step and first state, made to agree in their types."""
    if not _manual_axes():
        return step, state
    state = varying_like(state, state, beside)
    if _varying_axes(state) != _manual_axes():  # the step may bring in others
        state = varying_like(state, jax.eval_shape(step, state))
    return lambda old: varying_like(step(old), old), state


def while_loop(proceed: Callable[[Any], Array], body: Callable[[Any], Any], state: Any) -> Any:
    decision = jax.eval_shape(proceed, state) if _manual_axes() else None
    return lax.while_loop(proceed, *carried(body, state, decision))


def partitioned(
    run: Callable[..., Any], inputs: Sequence[Sequence[int]], outputs: Sequence[Sequence[int]]
) -> Callable[..., Any]:
    """`run`, left to XLA to divide on an explicit mesh. Labels stay split as they came in."""

    def call(*xs: Array) -> Any:
        shardings = [jax.typeof(x).sharding for x in xs]
        mesh = next((x.mesh for x in shardings if x.mesh.explicit_axes and any(x.spec)), None)
        if mesh is None or not _CAN_RESHARD:
            return run(*xs)
        pairs = zip(inputs, shardings, strict=False)
        splits = {i: s for row, x in pairs for i, s in zip(row, x.spec, strict=False) if s}
        wanted = [NamedSharding(mesh, _spec(labels, splits)) for labels in outputs]
        with jax.sharding.use_abstract_mesh(mesh):
            found = jax.sharding.auto_axes(_listing(run), out_sharding=wanted)(*xs)
        return found if len(found) > 1 else found[0]

    return call


def _listing(run: Callable[..., Any]) -> Callable[..., Arrays]:
    return lambda *xs: jax.tree.leaves(run(*xs))


def _spec(labels: Sequence[int], splits: dict[int, Any]) -> PartitionSpec:
    """An axis of the mesh splits only one axis of an array: the first that asks."""
    spec: list[Any] = []
    for split in map(splits.get, labels):
        is_taken = set(jax.tree.leaves(split)) & set(jax.tree.leaves(spec))
        spec.append(None if is_taken else split)
    return PartitionSpec(*spec)
