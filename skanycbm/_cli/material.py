"""The files of a command that serves a page: what a person looks at, beside each row of LAYERS."""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skanycbm._cli.options import column_of, read_aligned
from skanycbm._data.files.sheets.reader import read_cells, read_concepts
from skanycbm._data.inputs.text_files import read_texts
from skanycbm._data.inputs.texts import as_prose
from skanycbm._data.stack import LayerStack
from skanycbm._messages.wording import warn


class PageFiles(NamedTuple):
    """`arguments` are those of `review` and `teach`, and `named` has every column of the files."""

    arguments: dict[str, Any]
    named: pd.DataFrame


def add_material_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--images", type=Path, metavar="DIR", help="pictures named as the ids, or by --image-column"
    )
    add("--texts", metavar="FILE", help="a file of texts or chats, as extract takes it")
    add(
        "--table",
        metavar="FILE",
        help="a CSV, TSV, xlsx or Parquet file of facts to show beside each case",
    )
    add("--id-column", metavar="COLUMN", help="match the files to the ids, not by position")
    add("--text-column", metavar="COLUMN", help="default: the one called text, or the only one")
    add("--image-column", metavar="COLUMN", help="of --table or --texts: each picture's path")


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


def read_files(options: argparse.Namespace, stack: LayerStack, hidden: str | None) -> PageFiles:
    """`hidden` is a column that is not shown among the facts."""
    files = {flag: _read(options, flag, stack) for flag in ("table", "texts", "concepts")}
    cells = {name: column for flag in ("texts", "table") for name, column in files[flag].items()}
    named = pd.DataFrame(cells)
    facts = files["table"].drop(columns=[options.image_column, hidden], errors="ignore")
    arguments = {
        "images": _images(options, stack, named),
        "texts": options.texts and files["texts"].iloc[:, 0].map(as_prose),
        "table": None if facts.empty else facts,
        "concepts": options.concepts and files["concepts"],
    }
    return PageFiles(arguments, named)


def _read(options: argparse.Namespace, flag: str, stack: LayerStack) -> pd.DataFrame:
    """One file's lines in the stack's order; no columns if its flag was not given."""
    if getattr(options, flag) is None:
        return pd.DataFrame()
    readers: dict[str, Any] = {
        "concepts": partial(read_concepts, unescape=True),
        "table": read_cells,
        "texts": partial(_texts_first, text_column=options.text_column),
    }
    return read_aligned(readers[flag], options, flag, stack.ids, "LAYERS")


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
        return [Path(folder or "", cell) if cell else None for cell in cells]
    if folder is None:
        return None
    if stack.ids is None:
        raise ValueError(
            "LAYERS has no ids by which to find pictures in --images. List their paths in a "
            "--table, and name that column with --image-column."
        )
    return _by_name(folder, stack.ids)


def _by_name(folder: Path, ids: np.ndarray) -> list[Path | None]:
    """Each id is a picture's name or its path in the folder, with or without its ending."""
    from skanycbm._data.inputs.pictures import find_pictures

    files = defaultdict(list)
    for path in map(PurePosixPath, find_pictures(folder)):
        for name in {str(path), str(path.with_suffix("")), path.name, path.stem}:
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
