"""Decompositions and matrix functions whose derivatives are right at tied and zero values."""

from tnad.linalg import _on_tensors  # noqa: F401  (it overloads the whole decompositions)
from tnad.linalg._eigh import eigh, truncated_eigh
from tnad.linalg._expm import expm
from tnad.linalg._functions import funm, matrix_power
from tnad.linalg._gauge import fix_gauge
from tnad.linalg._krylov.eigs import eigs
from tnad.linalg._krylov.expm_multiply import expm_multiply
from tnad.linalg._krylov.solve import solve
from tnad.linalg._pipeline.cut import TruncationInfo
from tnad.linalg._polar import polar
from tnad.linalg._projectors import projectors
from tnad.linalg._qr import qr
from tnad.linalg._split import split
from tnad.linalg._svd import svd, svdvals, truncated_svd

__all__ = [
    "TruncationInfo",
    "eigh",
    "eigs",
    "expm",
    "expm_multiply",
    "fix_gauge",
    "funm",
    "matrix_power",
    "polar",
    "projectors",
    "qr",
    "solve",
    "split",
    "svd",
    "svdvals",
    "truncated_eigh",
    "truncated_svd",
]
