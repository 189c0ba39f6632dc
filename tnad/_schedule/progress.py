"""Progress bars."""

from typing import Any


def progress_bar(wanted: bool, title: str, total: int, percent_only: bool = False) -> Any:
    """A tqdm bar, which the caller must close, or None if none is wanted."""
    if not wanted:
        return None
    from tqdm.auto import tqdm

    layout = "{l_bar}{bar}| [{elapsed}{postfix}]" if percent_only else None
    return tqdm(desc=title, total=total, unit="slice", bar_format=layout)
