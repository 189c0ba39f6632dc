"""What an algorithm finds."""

from typing import NamedTuple

from tnad._backends.operation import Array


class Spectrum(NamedTuple):
    """Values of a constant matrix, the most wanted first, with a ≈ u diag(values) vh.

    Attributes:
        following: The next value, as a vector of one entry; or None if all values are listed. It
            may be rough, but must stand apart from the last one listed, unless both are zero.
    """

    u: Array
    values: Array
    vh: Array
    following: Array | None = None
