"""The exceptions that tnad defines."""


class NetworkError(ValueError):
    """A network is malformed, or cannot be contracted as asked. Raised before any arithmetic."""

    __module__ = "tnad"


class DerivativeError(RuntimeError):
    """A derivative does not exist at this point, or cannot be had. It says why, and what to do."""

    __module__ = "tnad"
