"""A report: one self-contained HTML page of sentences, plots and tables."""

import base64
import html
import io
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from typing import Any

import pandas as pd

from skanycbm._data.files.staging import write_text
from skanycbm._report.marks import Card

SIGNATURE = '<meta name="generator" content="skanycbm">'

FEW = 5
"""What a summary names of a long list."""

LONG = 20
"""A table or a plot with more rows than this is folded away."""

NOTEBOOK_BYTES = 3_000_000
NOTEBOOK_ROWS = 100, 30, 10, 3, 0
"""A notebook stores what it shows, so each section gets the most rows with which the page fits."""

_SETTINGS_LOCK = Lock()
"""Matplotlib's settings and the warning filters belong to the process, so reports take turns."""


@dataclass(frozen=True)
class Section:
    """A heading, then any of paragraphs, a numbered list, a plot, cards and a table."""

    heading: str
    paragraphs: Sequence[str] = ()
    plot: Callable[..., Any] | None = None
    """Draws on the Axes that it is given and returns them, as a result's `plot` does."""
    table: pd.DataFrame | None = None
    items: Sequence[str] = ()
    plot_rows: int = 0
    """The number of names that the plot lists."""
    cards: Sequence[Card] = ()
    commands: Sequence[tuple[str, str]] = ()
    """What each is for, and its code."""
    n_open: int | None = None
    """The cards that are in sight. By default none is folded away."""

    @property
    def n_rows(self) -> int:
        return max(0 if self.table is None else len(self.table), len(self.cards), self.plot_rows)

    def abridged(self, n_rows: int) -> "Section":
        plot = self.plot if n_rows and self.plot_rows <= n_rows else None
        table = None if self.table is None else self.table.head(n_rows)
        return replace(self, plot=plot, table=table, cards=self.cards[:n_rows])


@dataclass(frozen=True)
class Page:
    """A title, the findings with a line for each paragraph, any cautions, and then the sections."""

    title: str
    lead: str
    sections: Sequence[Section]
    cautions: Sequence[str] = ()
    has_contents: bool = False


def write_report(page: Page, path: str | os.PathLike[str], overwrite: bool) -> None:
    """Write it whole or not at all. Only an earlier report is replaced unasked."""
    file = Path(path).expanduser()
    check_replaceable(file, overwrite)
    write_text(file, _render(page))


def for_notebook(page: Page) -> str:
    """In a frame, which keeps the page's styles and ids apart from the notebook's."""
    for n_rows in NOTEBOOK_ROWS:
        shown = replace(page, sections=[section.abridged(n_rows) for section in page.sections])
        if any(section.n_rows > n_rows for section in page.sections):
            shown = replace(
                shown, lead=f"{page.lead} This view is abridged; to_html writes it all."
            )
        if len(source := html.escape(_render(shown, is_framed=True))) <= NOTEBOOK_BYTES:
            break
    look = "width: 100%; height: 44rem; border: 1px solid #ddd"
    return f'<iframe title="Report" sandbox style="{look}" srcdoc="{source}"></iframe>'


def check_replaceable(file: Path, overwrite: bool) -> None:
    if file.is_dir():
        raise IsADirectoryError(f"path '{file}' is a folder. Name the HTML file to write.")
    if file.exists() and file.stat().st_size and not overwrite:
        with file.open("rb") as stream:
            if SIGNATURE.encode() not in stream.read(500):
                raise FileExistsError(
                    f"path '{file}' exists and is no skanycbm report. Choose another path, or pass "
                    "overwrite=True."
                )


def _render(page: Page, *, is_framed: bool = False) -> str:
    import jinja2

    cautions = [Section("Cautions", page.cautions)] if page.cautions else []
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    is_number = pd.api.types.is_numeric_dtype
    templates.filters.update(
        image=_image, cell=_cell, is_number=is_number, base64=_base64, signed=_signed
    )
    cards = [card for section in page.sections for card in section.cards]
    return templates.get_template("report.html").render(
        page=page,
        is_framed=is_framed,
        sections=[*cautions, *page.sections],
        long=LONG,
        pictures=_numbered(picture.thumbnail for card in cards for picture in card.pictures()),
        anchors=_numbered(card.anchor for card in cards if card.anchor is not None),
    )


def _numbered(things: Iterable[Any]) -> dict[Any, int]:
    return {thing: number for number, thing in enumerate(dict.fromkeys(things))}


def _image(plot: Callable[..., Any]) -> str:
    import matplotlib

    from skanycbm._report.style import report_axes

    figure, stream = plot(report_axes()).figure, io.BytesIO()
    # Text is left to the browser, whose fonts cover scripts that matplotlib's do not.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "skanycbm"}
    with _SETTINGS_LOCK, matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure.savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + _base64(stream.getvalue())


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < abs(value) < 0.0005 else f"{value:.3f}"
    return str(value)


def _signed(value: float) -> str:
    return f"{value:+.2f}" if 0.005 <= abs(value) < 10_000 else f"{value:+.1e}"
