"""Writing a file so that a failure or an interruption leaves the old one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` when the block ends without an error."""
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with open(path, "wb") as stream:
            yield stream
        return
    target = path.resolve()
    temporary = target.with_name(f".tnad-{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary, "xb") as stream:
            if target.exists():
                shutil.copymode(target, temporary)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary.unlink(missing_ok=True)
