"""The base of every result. A subclass adds its fields, `plot`, `_overview` and `_page`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pandas as pd

from skanycbm._report.page import Page, for_notebook, write_report

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Overview:
    """What `repr` shows: a headline, a few `rows` out of `total`, and then any notes."""

    headline: str
    rows: pd.DataFrame | Sequence[str]
    total: int = 0
    notes: Sequence[str] = ()
    digits: int = 3


@dataclass(frozen=True, repr=False, eq=False)
class Result(ABC):
    """What every result has. It prints as a few lines, and shows in a notebook as its report.

    Attributes
    ----------
    table : DataFrame
        The findings, in tidy form.
    cautions : tuple of str
        Reasons to doubt them, which the report repeats.
    """

    table: pd.DataFrame
    # The default is also what a pickle without this field gets.
    cautions: tuple[str, ...] = field(default=(), kw_only=True)

    @abstractmethod
    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw on `ax`, or on a new figure that is sized to fit, and return the matplotlib Axes."""

    @abstractmethod
    def _overview(self) -> Overview: ...

    @abstractmethod
    def _page(self) -> Page:
        """The report. Whatever needs matplotlib is imported here, and no earlier."""

    def to_html(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the report as one self-contained page.

        Parameters
        ----------
        path : path-like
            The HTML file.
        overwrite : bool, default=False
            Replace a file that is no earlier report.
        """
        write_report(self._page(), path, overwrite)

    def _repr_html_(self) -> str:
        return for_notebook(self._page())

    def __repr__(self) -> str:
        overview = self._overview()
        lines, rows = [overview.headline], overview.rows
        if isinstance(rows, pd.DataFrame):
            number = f"{{:.{overview.digits}f}}".format
            lines.append(
                rows.to_string(index=False, float_format=number, na_rep="–", max_colwidth=40)
            )
        else:
            lines += rows
        if overview.total > len(rows):
            lines.append(f"… {overview.total - len(rows)} more in .table")
        return "\n".join([*lines, *overview.notes])
