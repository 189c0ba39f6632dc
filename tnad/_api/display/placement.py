"""Places a graph's nodes in the plane so that its edges are easy to follow."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path

Edges = dict[tuple[int, int], float]  # each with the length that it should have

_SMALL = 60  # nodes; a larger graph gets one attempt
_ATTEMPTS = 40


def place(count: int, edges: Edges) -> np.ndarray:
    """A point for each node, with distances near those along the graph, widest along x."""
    if count == 1:
        return np.zeros((1, 2))
    ends = np.array(list(edges), np.int32).reshape(-1, 2)  # older scipy takes no wider type
    graph = coo_array((list(edges.values()), (ends[:, 0], ends[:, 1])), shape=(count, count))
    distances = shortest_path(graph.tocsr(), directed=False)
    apart = np.isinf(distances)
    distances[apart] = distances[~apart].max() * 0.7 + 1

    rng = np.random.default_rng(0)
    starts = _classical_scaling(distances) + 0.01 * rng.normal(size=(1, count, 2))
    if count > _SMALL:
        points = _relax(starts, distances, rounds=60)[0]
    else:
        starts = np.concatenate([starts, rng.normal(size=(_ATTEMPTS, count, 2))])
        # Exact distances can fold a graph flat; disturbing them lets some attempts open it up.
        noise = rng.normal(size=(len(starts), count, count))
        noise *= np.linspace(0, 0.2, len(starts))[:, None, None]
        attempts = _relax(starts, distances * np.exp(noise + noise.mT), rounds=150)
        points = min(attempts, key=lambda p: _clutter(p, ends) + _stress(p, distances))
    points = points - points.mean(axis=0)
    return points @ np.linalg.svd(points, full_matrices=False)[2].T


def _classical_scaling(distances: np.ndarray) -> np.ndarray:
    centring = np.eye(len(distances)) - 1 / len(distances)
    values, vectors = np.linalg.eigh(-0.5 * centring @ distances**2 @ centring)
    return vectors[:, -2:] * np.sqrt(np.abs(values[-2:]))


def _gaps(points: np.ndarray) -> np.ndarray:
    z = points[..., 0] + 1j * points[..., 1]
    return np.abs(z[..., :, None] - z[..., None, :])


def _relax(points: np.ndarray, distances: np.ndarray, rounds: int) -> np.ndarray:
    """Stress majorisation (SMACOF) of a batch of layouts."""
    eye = np.eye(distances.shape[-1])
    weights = (1 - eye) / (distances + eye) ** 2
    inverse = np.linalg.inv(eye * weights.sum(-1, keepdims=True) - weights + 1 / len(eye))
    for _ in range(rounds):
        pull = weights * distances / np.maximum(_gaps(points), 1e-9)
        points = inverse @ (pull.sum(-1, keepdims=True) * points - pull @ points)
    return points


def _stress(points: np.ndarray, distances: np.ndarray) -> float:
    pairs = np.triu_indices(len(points), 1)
    return 10 * float(np.mean((_gaps(points)[pairs] / distances[pairs] - 1) ** 2))


def _clutter(points: np.ndarray, ends: np.ndarray) -> float:
    """A penalty for edges that cross, edges that brush other nodes, and nodes that touch."""
    z = points[:, 0] + 1j * points[:, 1]
    start, along = z[ends[:, 0], None], z[ends[:, 1], None] - z[ends[:, 0], None]
    # Each node as each edge sees it: the edge runs from 0 to 1 on the real axis.
    seen = (z - start) / along
    clearance = np.abs(seen - np.clip(seen.real, 0, 1)) * np.abs(along)
    clearance[np.arange(len(ends))[:, None], ends] = np.inf
    straddles = seen.imag[:, ends[:, 0]] * seen.imag[:, ends[:, 1]] < -1e-9
    crossings = np.sum(straddles & straddles.T) / 2
    gaps = _gaps(points)[np.triu_indices(len(z), 1)]
    brushing = np.sum(np.clip(1 - clearance / 0.4, 0, 1)) + np.sum(np.clip(1 - gaps / 0.55, 0, 1))
    return float(0.5 * crossings + 2 * brushing)
