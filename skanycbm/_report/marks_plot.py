"""Marked texts and pictures in a plot."""

import io
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from PIL import Image

from skanycbm._messages.wording import printable
from skanycbm._report import style
from skanycbm._report.marks import Card, Marked, MarkedPicture, MarkedText

YELLOW = 1.0, 0.84, 0.0
MOST_TEXTS, LINE_LENGTH = 3, 70


def plot_strongest(ax: Axes | None, cards: Sequence[Card]) -> Axes:
    """Each card's first row of examples, or the first few of them if they are texts."""
    rows = []
    for card in cards:
        examples = card.examples[0][1] if card.examples else []
        has_texts = any(isinstance(marked, MarkedText) for marked in examples)
        rows.append((card.title, examples[:MOST_TEXTS] if has_texts else examples))
    return plot_rows(ax, rows)


def plot_rows(ax: Axes | None, rows: Sequence[tuple[str, Sequence[Marked]]]) -> Axes:
    """A row of pictures, or a few lines of text, beside each name."""
    names = [name for name, _ in rows]
    n_columns = max([1, *(len(examples) for _, examples in rows)])
    has_pictures = any(
        isinstance(marked, MarkedPicture) for _, examples in rows for marked in examples
    )
    margin = 0.6 + 0.08 * max((len(style.label(name)) for name in names), default=0)
    if has_pictures:
        side = 3 if len(rows) == n_columns == 1 else 1.3
        ax = style.sized_axes(ax, (margin + side * n_columns, side * len(rows) + 0.1))
    else:
        ax = style.sized_axes(ax, (margin + 5.6, 0.22 * (n_columns + 1) * len(rows) + 0.2))
    for row, (_, examples) in enumerate(rows):
        for place, marked in enumerate(examples):
            if isinstance(marked, MarkedPicture):
                _draw_picture(ax, marked, place, row)
            else:
                _draw_text(ax, marked, row - 0.5 + (place + 1) / (n_columns + 1))
    panel = style.Panel(ax)
    panel.names_down(names, panel.height)
    ax.set(xlim=(-0.5, n_columns - 0.5), xticks=[])
    ax.set_aspect("equal" if has_pictures else "auto")
    panel.bare()
    return ax


def _draw_picture(ax: Axes, picture: MarkedPicture, x: float, y: float) -> None:
    """Within a square of side 1 around (x, y)."""
    width, height = picture.thumbnail.size
    scale = 0.96 / max(width, height)
    left, top = x - scale * width / 2, y - scale * height / 2
    extent = left, left + scale * width, top + scale * height, top
    ax.imshow(_shaded(picture), extent=extent)
    lines = [
        [(left + scale * x0, top + scale * y0), (left + scale * x1, top + scale * y1)]
        for x0, y0, x1, y1 in picture.outline()
    ]
    for colour, linewidth in ("black", 2.6), (YELLOW, 1.4):
        outline = LineCollection(lines, colors=[colour], linewidths=linewidth, capstyle="round")
        ax.add_collection(outline)


def _shaded(picture: MarkedPicture) -> Image.Image:
    """Half as bright outside the marked cells, if there are any."""
    plain = Image.open(io.BytesIO(picture.thumbnail.encoded))
    if not picture.cells():
        return plain
    shaded, scale = plain.point(lambda value: value // 2), plain.width / picture.thumbnail.size[0]
    for cell in picture.cells():
        box: Any = tuple(round(scale * edge) for edge in cell)
        shaded.paste(plain.crop(box), box)
    return shaded


def _draw_text(ax: Axes, text: MarkedText, y: float) -> None:
    """Each stretch begins where the one before it ends."""
    previous: Any = ax.annotate("", (0.01, y), xycoords=ax.get_yaxis_transform())
    for stretch, strength in text.pieces(LINE_LENGTH):
        previous = ax.annotate(
            printable(stretch),
            (1, y),
            xycoords=(previous, "data"),
            verticalalignment="center_baseline",
            fontsize=style.font_size(),
            parse_math=False,
            annotation_clip=False,
            bbox={"facecolor": (*YELLOW, strength), "edgecolor": "none", "pad": 0},
        )
        previous.set_in_layout(False)
