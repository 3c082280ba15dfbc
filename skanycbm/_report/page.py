"""One self-contained HTML page of sentences, plots and tables."""

import base64
import html
import io
import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any

import jinja2
import matplotlib
import pandas as pd
from matplotlib.axes import Axes

from skanycbm._data.files.staging import write_text
from skanycbm._report.marks import Card

SIGNATURE = '<meta name="generator" content="skanycbm">'

FEW = 5
"""What a summary names of a long list."""

LONG = 20
"""A table or a plot with more rows than this is folded away."""

_SETTINGS_LOCK = Lock()
"""Matplotlib's settings and the warning filters belong to the process, so reports take turns."""


@dataclass(frozen=True)
class Section:
    """A heading, then any of paragraphs, a numbered list, a plot, cards and a table."""

    heading: str
    paragraphs: Sequence[str] = ()
    plot: Axes | None = None
    table: pd.DataFrame | None = None
    items: Sequence[str] = ()
    plot_rows: int = 0
    """The number of names that the plot lists."""
    cards: Sequence[Card] = ()
    commands: Sequence[tuple[str, str]] = ()
    """What each is for, and its code."""


def write_report(
    path: str | os.PathLike[str],
    title: str,
    lead: str,
    sections: Sequence[Section],
    cautions: Sequence[str],
    *,
    overwrite: bool = False,
) -> None:
    check_replaceable(Path(path).expanduser(), overwrite)
    write_page(path, render(title, lead, sections, cautions), overwrite)


def write_page(path: str | os.PathLike[str], page: str, overwrite: bool) -> None:
    """Write it whole or not at all. Only an earlier report is replaced unasked."""
    file = Path(path).expanduser()
    check_replaceable(file, overwrite)
    write_text(file, page)


def render(
    title: str,
    lead: str,
    sections: Sequence[Section],
    cautions: Sequence[str],
    *,
    has_contents: bool = False,
) -> str:
    if cautions:
        sections = [Section("Cautions", cautions), *sections]
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    pages.filters.update(
        image=_image,
        cell=_cell,
        is_number=pd.api.types.is_numeric_dtype,
        base64=_base64,
        signed=_signed,
    )
    cards = [card for section in sections for card in section.cards]
    return pages.get_template("report.html").render(
        title=title,
        lead=lead,
        sections=sections,
        long=LONG,
        has_contents=has_contents,
        pictures=_numbered(own.thumbnail for card in cards for own in card.pictures()),
        anchors=_numbered(card.anchor for card in cards if card.anchor is not None),
    )


def framed(page: str) -> str:
    """For a notebook. A frame keeps the page's styles and ids apart from the notebook's."""
    look = "width: 100%; height: 44rem; border: 1px solid #ddd"
    return f'<iframe title="Report" sandbox style="{look}" srcdoc="{html.escape(page)}"></iframe>'


def _numbered(things: Iterable[Any]) -> dict[Any, int]:
    return {thing: number for number, thing in enumerate(dict.fromkeys(things))}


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


def _image(plot: Axes) -> str:
    stream = io.BytesIO()
    figure: Any = plot.figure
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
