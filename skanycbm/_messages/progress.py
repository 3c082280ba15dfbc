"""The one progress bar, and what `verbose` means for it."""

from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm as ProgressBar


def progress(
    description: str, verbose: bool | None, items: Iterable[Any] | None = None, **look: Any
) -> ProgressBar:
    """With ``verbose=None``, it shows only in a terminal or a notebook. `look` goes to tqdm."""
    return ProgressBar(items, description, disable=None if verbose is None else not verbose, **look)
