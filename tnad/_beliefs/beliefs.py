"""`beliefs`: checks a call, and passes messages until they converge."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

import tnad.numpy as tnp
from tnad._api.ncon import as_list, ncon
from tnad._approximate.operands import checked_shapes, read_operands, wrapped
from tnad._backends.operation import Array, Arrays
from tnad._backends.selection import first_array, in_full_precision
from tnad._backends.torch.compiling import never_compiled
from tnad._beliefs.dense import Dense
from tnad._beliefs.graph import Graph
from tnad._beliefs.result import Beliefs, inside
from tnad._beliefs.settling import Propagation
from tnad._beliefs.symmetric import SymmetricNorm, SymmetricTree
from tnad._errors import NetworkError
from tnad._network.network import Labels, Network
from tnad._notation.ncon import label_lists, read_labels
from tnad._solvers.convergence import default_share
from tnad._solvers.fixed_point import FixedPointInfo
from tnad._transforms.arguments import constant, on_their_device
from tnad._transforms.norms import epsilon
from tnad.symmetric import Tensor


@never_compiled
def beliefs(
    tensors: Any,
    labels: Any,
    hyper: bool = False,
    norm: bool = False,
    messages: Mapping[tuple[int, Any], Any] | None = None,
    *,
    damping: float = 0.0,
    tol: float | None = None,
    max_steps: int | None = None,
    on_fail: str = "raise",
) -> Beliefs:
    """Run belief propagation on a closed network, or on the norm of a state.

    It is exact on a tree, and good where loops are long or correlations short. What it finds can
    be differentiated by the tensors.

    Args:
        tensors: As for `ncon`. Symmetric ones need `norm`, or must form a tree.
        labels: As `ncon`'s `indices`. Only with `norm` may some be open.
        hyper: As for `ncon`.
        norm: The tensors are a ket |ψ⟩, and the network is ⟨ψ|ψ⟩.
        messages: Where to start, as `Beliefs.messages` has them. One that is missing, or whose
            bond has changed its size, starts afresh.
        damping: The share of each old message that is mixed into the new one.
        tol: The largest change that counts as converged, of a message's entry or of its bond's
            marginal. By default 1e-10, or 4e-6 in single precision.
        max_steps: The most sweeps to make. By default 1000, and enough to cross the network.
        on_fail: "raise", or "warn" to go on with the last messages.

    Returns:
        An object with `value()`, `marginal(label)`, `messages` and `info`.

    Raises:
        NetworkError: If labels and shapes do not make such a network.
        RuntimeError: If the messages do not converge.
    """
    xp, arrays, structures = operands = read_operands(as_list(tensors), None, "beliefs")
    notation = label_lists(labels, len(arrays), None, None, None, hyper)
    network = read_labels(notation, checked_shapes(operands, notation, "beliefs"))
    if network.output and not norm:
        raise NetworkError(
            f"beliefs needs a closed network, but label {network.names[network.output[0]]!r} is "
            "open; join it to a tensor, or pass norm=True if the tensors are a state"
        )

    # These look through all their arguments, so they are shown one array only.
    @in_full_precision
    @on_their_device
    @inside(xp)
    def found(first: Array) -> Beliefs:
        own = [*map(wrapped, structures, arrays)] if structures else list(arrays)
        graph = Graph(_without_repeats(own, network), network.output, bool(hyper))
        given = _by_edge(messages or {}, graph, network, own, norm)
        engine: Dense | SymmetricNorm | SymmetricTree
        if structures:
            engine = SymmetricNorm(graph, own) if norm else SymmetricTree(graph, own, 1)
        else:
            engine = Dense(xp, graph, own, network.sizes, bool(norm))
        if xp.known_value(~tnp.isfinite(engine.log_scale)):
            raise ValueError("beliefs needs finite entries, but there is NaN or inf in a tensor")
        result = partial(Beliefs, xp, network.names, own, engine)
        if isinstance(engine, SymmetricTree):
            return result(engine.passed(), FixedPointInfo(1, 0.0, True))
        crossing, share = 2 * max(graph.depths, default=0) + 2, default_share(epsilon(xp, first))
        most = 1000 + crossing if max_steps is None else max_steps
        how = xp, engine.sweep, share if tol is None else tol, most, on_fail, damping
        iteration = Propagation(
            *how,
            name="beliefs",
            importance=engine.importance,
            growth=engine.growth,
            crossing=crossing,
        )
        # Enough to leave an unstable fixed point, and too little to outweigh a field.
        noise = min(max(tol or 0, share) ** 0.5, 0.1)
        return result(*iteration(engine.start(given, noise), (engine.tensors, engine.places)))

    return found(arrays[0] if xp.place_of(arrays) is None else first_array(arrays))


def _without_repeats(tensors: Arrays, network: Network) -> list[Labels]:
    """A label that a tensor repeats becomes a diagonal, or for a symmetric one is traced out."""
    rows = list(network.inputs)
    for i, row in enumerate(rows):
        if len(set(row)) < len(row):
            is_dense = not isinstance(tensors[i], Tensor)
            rows[i] = tuple([x for x, count in Counter(row).items() if is_dense or count == 1])
            tensors[i] = ncon([tensors[i]], [row], forder=rows[i], hyper=True)
    return rows


def _by_edge(
    messages: Mapping[tuple[int, Any], Any],
    graph: Graph,
    network: Network,
    tensors: Arrays,
    norm: bool,
) -> dict[int, Array]:
    """Those that still fit their bonds, in the tensors' type."""
    if not isinstance(messages, Mapping):
        raise TypeError(f"messages must be a dict, as Beliefs has, not {type(messages).__name__}")
    ends = zip(graph.tensor_of, graph.label_of, strict=True) if messages else ()
    edges, found = {(i, network.names[label]): edge for edge, (i, label) in enumerate(ends)}, {}
    for key, message in messages.items():
        if (edge := edges.get(key)) is None:
            raise NetworkError(f"messages has the key {key!r}, which is no (tensor, shared label)")
        tensor, axis = tensors[key[0]], graph.rows[key[0]].index(graph.label_of[edge])
        is_symmetric = isinstance(tensor, Tensor)
        if np.ndim(message) != 1 + norm or isinstance(message, Tensor) != is_symmetric:
            kind = "symmetric " * is_symmetric + ("matrix" if norm else "vector")
            raise NetworkError(f"the message {key!r} must be a {kind}")
        if is_symmetric:
            fits = message.legs == (tensor.legs[axis], tensor.legs[axis].conj())
        else:
            fits = set(np.shape(message)) == {tensor.shape[axis]}
        if fits:
            found[edge] = tnp.astype(constant(tnp.asarray(message)), tensor.dtype)
    return found
