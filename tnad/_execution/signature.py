"""What a runner knows of its operands beyond their shapes."""

from collections.abc import Sequence
from typing import NamedTuple

_REAL_COUNTERPARTS = {"complex64": "float32", "complex128": "float64", "complex256": "float128"}


def real_dtype(dtype: str) -> str:
    return _REAL_COUNTERPARTS.get(dtype, dtype)


class Signature(NamedTuple):
    backend: str
    dtypes: tuple[str, ...]
    dtype: str  # of the result
    traced: bool = False  # some operands are autograd's boxes, or torch.compile's stand-ins

    @property
    def is_complex(self) -> tuple[bool, ...]:
        return tuple([dtype in _REAL_COUNTERPARTS for dtype in self.dtypes])

    @property
    def working_dtypes(self) -> tuple[str, ...]:
        """What each operand is cast to. A real one stays real, as that is less work."""
        real = real_dtype(self.dtype)
        return tuple([self.dtype if kind else real for kind in self.is_complex])

    def of_part(self, dtypes: Sequence[str]) -> "Signature":
        """For a subtree with operands of these types, which works at the whole's precision."""
        is_real = not any(dtype in _REAL_COUNTERPARTS for dtype in dtypes)
        dtype = real_dtype(self.dtype) if is_real else self.dtype
        return self._replace(dtypes=tuple(dtypes), dtype=dtype)
