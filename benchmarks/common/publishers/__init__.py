"""Readers for the data sets, in the layouts in which their publishers ship them."""

from pathlib import Path


def raw_file(data, name):
    """The path of ``DATA/raw/name``, which must exist."""
    path = Path(data) / "raw" / name
    if not path.is_file():
        raise FileNotFoundError(f"'{path}' does not exist. docs/paper.md says where to get it.")
    return path
