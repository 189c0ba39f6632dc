"""The exceptions that tnad defines."""


class NetworkError(ValueError):
    """A network is malformed, or cannot be contracted as asked. Raised before any arithmetic."""

    __module__ = "tnad"
