"""The ground that `tnad.linalg` stands on, for numpy."""

import numpy as np

from tnad._backends.backend import Backend
from tnad._backends.host import svd_by_gesvd
from tnad._backends.operation import Array


class Lapack(Backend):
    eigh, qr = staticmethod(np.linalg.eigh), staticmethod(np.linalg.qr)
    inv = staticmethod(np.linalg.inv)

    def svd(self, a: Array) -> tuple[Array, Array, Array]:
        try:
            return np.linalg.svd(a, full_matrices=False)
        except np.linalg.LinAlgError:
            return svd_by_gesvd(a)

    def svdvals(self, a: Array) -> Array:
        try:
            return np.linalg.svd(a, compute_uv=False)
        except np.linalg.LinAlgError:
            return svd_by_gesvd(a)[1]
