"""The files of a command that serves a page: what a person looks at, beside each row of LAYERS."""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._cli.options import add_reader_options, column_of, read_aligned
from skanycbm._data.files.sheets.headers import column_called
from skanycbm._data.files.sheets.reader import read_cells, read_concepts
from skanycbm._data.inputs.picture_folders import find_pictures, names_of
from skanycbm._data.inputs.text_files import read_texts
from skanycbm._data.inputs.texts import as_prose
from skanycbm._data.stack import LayerStack
from skanycbm._explain.folder import INPUTS, is_explanation
from skanycbm._messages.wording import warn


def add_page_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--images", type=Path, metavar="DIR", help="pictures named as the ids or in --image-column")
    add("--texts", metavar="FILE", help="a file of texts or chats, as extract takes it")
    add("--table", metavar="FILE", help="a CSV, TSV, xlsx or Parquet file of facts to show")
    add("--id-column", metavar="COLUMN", help="match the files to the ids, not by position")
    add("--text-column", metavar="COLUMN", help="default: the one called text, or the only one")
    add("--image-column", metavar="COLUMN", help="of --table or --texts: each picture's path")
    add_server_options(parser)
    add_reader_options(parser, "a FILE")


def add_server_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--port", type=int, default=0, metavar="N", help="the page's port (default: a free one)")
    add("--no-browser", action="store_true", help="only print the page's address")


def serve(start: Any, options: argparse.Namespace, *given: Any, **arguments: Any) -> Any:
    """Call `review` or `teach`, and return once the page has been stopped."""
    with start(*given, port=options.port, open_browser=not options.no_browser, **arguments) as page:
        print(f"The page is at {page.url}")
        print(f"Answers are saved at once in {arguments['path']}. Ctrl+C stops.", flush=True)
        page.wait()
    return page


def read_files(
    options: argparse.Namespace, stack: LayerStack, hidden: str | None = None
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Arguments for `review` or `teach`, and all columns of ``--texts`` and ``--table``.

    `hidden` is a column that is not shown among the facts.
    """

    def read(flag: str, reader: Any) -> pd.DataFrame:
        if getattr(options, flag) is None:
            return pd.DataFrame()
        return read_aligned(reader, options, f"--{flag}", "LAYERS", stack.ids, len(stack))

    table = read("table", read_cells)
    texts = read("texts", partial(_texts_first, text_column=options.text_column))
    concepts = read("concepts", partial(read_concepts, unescape=True))
    named = pd.DataFrame(dict(texts.items()) | dict(table.items()))
    unshown = [
        column_called(name, table.columns) for name in (options.image_column, hidden) if name
    ]
    facts = table.drop(columns=unshown, errors="ignore")
    arguments = {
        "images": _images(options, stack, named),
        "texts": texts.iloc[:, 0].map(as_prose) if options.texts else None,
        "table": None if facts.empty else facts,
        "concepts": concepts if options.concepts else None,
    }
    return arguments, named


def _texts_first(path: str, **options: Any) -> pd.DataFrame:
    cells, name = read_texts(path, **options)
    return cells[[name, *cells.columns.drop(name)]]


def named_column(named: pd.DataFrame, name: str, flag: str) -> pd.Series:
    if named.empty:
        raise ValueError(f"{flag} names a column of --table or --texts. Pass one of those too.")
    return column_of(named, name, flag)


def _images(options: argparse.Namespace, stack: LayerStack, named: pd.DataFrame) -> Any:
    folder = options.images
    if folder is not None and not folder.is_dir():
        raise NotADirectoryError(f"--images '{folder}' is not a folder. Check its spelling.")
    if options.image_column is not None:
        cells = named_column(named, options.image_column, "--image-column")
        start = folder or _start_of_paths(options, cells.name)
        return [Path(start, cell) if cell else None for cell in cells]
    if folder is None:
        return None
    if stack.ids is None:
        raise ValueError(
            "LAYERS has no ids by which to find pictures in --images. List their paths in a "
            "--table, and name that column with --image-column."
        )
    return _by_name(folder, stack.ids)


def _start_of_paths(options: argparse.Namespace, column: Any) -> Path:
    """An explanation's pictures are listed from its folder, and any others from here."""
    texts = Path(options.texts or "").expanduser()
    is_listed = column == "picture" and texts.name == INPUTS and is_explanation(texts.parent)
    return texts.parent if is_listed else Path()


def _by_name(folder: Path, ids: np.ndarray) -> list[Path | None]:
    """Each id is a picture's name or its path in the folder, with or without its ending."""
    files = defaultdict(list)
    for path in find_pictures(folder):
        for name in names_of(path):
            files[name].append(folder / path)
    if twice := [name for name in ids if len(files[name]) > 1]:
        raise ValueError(
            f"--images has several pictures for the id {twice[0]!r}: '{files[twice[0]][0]}' and "
            f"'{files[twice[0]][1]}'. Keep one, or name each with --image-column."
        )
    if missing := [name for name in ids if not files[name]]:
        warn(
            f"--images has no picture for {len(missing)} of {len(ids)} ids, such as {missing[0]!r}."
        )
    return [next(iter(files[name]), None) for name in ids]
