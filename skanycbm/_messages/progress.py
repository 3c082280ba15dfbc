"""The one progress bar, and what `verbose` means for it."""

import warnings
from collections.abc import Iterable
from typing import Any

from tqdm import TqdmWarning

# A notebook without ipywidgets gets a plain bar, which is no cause for a warning.
with warnings.catch_warnings(action="ignore", category=TqdmWarning):
    from tqdm.auto import tqdm as ProgressBar


def progress(
    description: str, verbose: bool | None, items: Iterable[Any] | None = None, **look: Any
) -> ProgressBar:
    """With ``verbose=None``, it shows only in a terminal or a notebook. `look` goes to tqdm."""
    return ProgressBar(items, description, disable=None if verbose is None else not verbose, **look)
