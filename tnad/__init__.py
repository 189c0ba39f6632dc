"""Contract tensor networks and differentiate them, on numpy, torch or jax."""

from tnad._config import config, get_backend, set_backend
from tnad._conversion import asarray, to_numpy
from tnad._errors import NetworkError

__version__ = "0.1.0"

__all__ = [
    "NetworkError",
    "asarray",
    "config",
    "get_backend",
    "set_backend",
    "to_numpy",
]
