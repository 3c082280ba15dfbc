"""A table of scores and intervals for a paper."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from skanycbm._messages.arguments import FLAG, check_value, whole_number
from skanycbm._messages.wording import printable

BOLD, ITALIC, DAGGER = r"\textbf{%s}", r"\textit{%s}", r"%s$^\dagger$"

MEANINGS = {
    BOLD: r"\textbf{Bold}: best layer.",
    ITALIC: r"\textit{Italic}: inverted.",
    DAGGER: r"$^\dagger$Not detected.",
}

# After a line break, a bare [ or * would be read as its option.
_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def escape(name: object) -> str:
    text = printable(name)
    return " ".join(text.split()).translate(_ESCAPES)


def tabular(
    table: pd.DataFrame,
    marks: pd.Series,
    rows: Sequence[str],
    columns: str,
    digits: Any,
    intervals: bool,
) -> str:
    """Each line of `table` becomes a cell, wrapped in its entry of `marks` if it has one."""
    check_value("digits", digits, whole_number(1, 9))
    check_value("intervals", intervals, FLAG)
    pattern = "{score:.{0}f} [{low:.{0}f}, {high:.{0}f}]" if intervals else "{score:.{0}f}"
    lines: dict[tuple[Any, ...], dict[Any, str]] = {}
    for line, mark in zip(table.to_dict("records"), marks.fillna("%s"), strict=True):
        cell = "--" if pd.isna(line["score"]) else mark % pattern.format(digits, **line)
        lines.setdefault(tuple(line[name] for name in rows), {})[line[columns]] = cell
    heads = table[columns].unique().tolist()
    body = [[*map(escape, key), *(cells[head] for head in heads)] for key, cells in lines.items()]
    header, *rest = (" & ".join(cells) + r" \\" for cells in [[*rows, *map(escape, heads)], *body])
    opening = rf"\begin{{tabular}}{{{'l' * len(rows)}{'c' * len(heads)}}}"
    used = set(marks[table["score"].notna().to_numpy()])
    notes = [meaning for mark, meaning in MEANINGS.items() if mark in used]
    if intervals:
        notes.append(r"Brackets: 95\% interval.")
    closing = [r"\bottomrule"]
    if notes:
        span = len(rows) + len(heads)
        closing.append(rf"\multicolumn{{{span}}}{{l}}{{\footnotesize {' '.join(notes)}}} \\")
    return "\n".join(
        [opening, r"\toprule", header, r"\midrule", *rest, *closing, r"\end{tabular}", ""]
    )
