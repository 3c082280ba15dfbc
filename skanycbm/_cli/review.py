"""Serve a page on which an expert corrects a saved AnyCBM."""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import joblib
import numpy as np
import pandas as pd

from skanycbm._cli.options import (
    READER_OPTIONS,
    add_reader_options,
    as_flag,
    column_of,
    flags_of,
)
from skanycbm._cli.tables import read_aligned
from skanycbm._data.stack import LayerStack
from skanycbm._inputs.chats import as_prose
from skanycbm._inputs.text_files import read_facts, read_texts
from skanycbm._io.sheets.reader import read_concepts
from skanycbm._messages import Parameter, brief, choices, shortened, warn
from skanycbm._review.session import review
from skanycbm._studies.models import find_anycbm

FLAGS = flags_of([*READER_OPTIONS, "text_column", "port", "images", "residual"]) | {
    "path": "--store"
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model", metavar="MODEL", help="from joblib.dump; a pickle runs code, so it must be trusted"
    )
    add("stack", metavar="LAYERS", help="the cases' embeddings, as probe takes them")
    add(
        "--images", type=Path, metavar="DIR", help="pictures named as the ids, or by --image-column"
    )
    add("--texts", metavar="FILE", help="a file of texts or chats, as extract takes it")
    add(
        "--table",
        metavar="FILE",
        help="a CSV, TSV, xlsx or Parquet file of facts to show beside each case",
    )
    add("--concepts", metavar="FILE", help="such a file of further columns to sort and filter by")
    add("--id-column", metavar="COLUMN", help="match those files to the ids, not by position")
    add("--text-column", metavar="COLUMN", help="default: the one called text, or the only one")
    add("--image-column", metavar="COLUMN", help="of --table or --texts: each picture's path")
    add("--y-column", metavar="COLUMN", help="of --table or --texts: the true class or quantity")
    add("--store", default="corrections.db", metavar="FILE", help="default: %(default)s")
    add("--residual", choices=["keep", "drop"], default="keep", help="default: %(default)s")
    add("--no-realign", action="store_true", help="let an answer change only its own concept")
    add_server_options(parser)
    add_reader_options(parser, "a FILE")


def add_server_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--port", type=int, default=0, metavar="N", help="the page's port (default: a free one)")
    add("--no-browser", action="store_true", help="only print the page's address")


def spell(options: argparse.Namespace, parameter: Parameter) -> str:
    return as_flag(FLAGS, parameter)


def run(options: argparse.Namespace) -> None:
    model, stack = _load(options.model), LayerStack.open(options.stack)
    files = {flag: _read(options, flag, stack) for flag in ("table", "texts", "concepts")}
    cells = {name: column for flag in ("texts", "table") for name, column in files[flag].items()}
    named = pd.DataFrame(cells)
    facts = files["table"].drop(columns=[options.image_column, options.y_column], errors="ignore")
    serve(
        options,
        model,
        stack,
        images=_images(options, stack, named),
        texts=options.texts and files["texts"].iloc[:, 0].map(as_prose),
        table=None if facts.empty else facts,
        y=options.y_column and _targets(model, _column(named, options.y_column, "--y-column")),
        concepts=options.concepts and files["concepts"],
        path=options.store,
        residual=options.residual,
        realign=not options.no_realign,
    )


def serve(options: argparse.Namespace, model: Any, X: LayerStack, **arguments: Any) -> None:
    with review(
        model, X, port=options.port, open_browser=not options.no_browser, **arguments
    ) as page:
        print(f"The page is at {page.url}")
        print(f"Each answer is saved at once in {arguments['path']}. Ctrl+C stops.", flush=True)
        page.wait()


def _load(path: str) -> Any:
    if not Path(path).is_file():
        raise FileNotFoundError(f"MODEL '{path}' is not a file. Check its spelling.")
    try:
        saved = joblib.load(path)
    except Exception as error:
        raise ValueError(
            f"MODEL '{path}' cannot be loaded. Save the fitted AnyCBM with joblib.dump, and make "
            f"its head importable here. The cause: {type(error).__name__}: {shortened(error)}"
        ) from error
    return find_anycbm(saved)


def _read(options: argparse.Namespace, flag: str, stack: LayerStack) -> pd.DataFrame:
    """One file's lines in the stack's order; no columns if its flag was not given."""
    if getattr(options, flag) is None:
        return pd.DataFrame()
    readers: dict[str, Any] = {
        "concepts": partial(read_concepts, unescape=True),
        "table": read_facts,
        "texts": partial(_texts_first, text_column=options.text_column),
    }
    return read_aligned(readers[flag], options, flag, stack.ids, "LAYERS")


def _texts_first(path: str, **options: Any) -> pd.DataFrame:
    cells, name = read_texts(path, **options)
    return cells[[name, *cells.columns.drop(name)]]


def _column(named: pd.DataFrame, name: str, flag: str) -> pd.Series:
    if named.empty:
        raise ValueError(f"{flag} names a column of --table or --texts. Pass one of those too.")
    return column_of(named, name, flag)


def _targets(model: Any, cells: pd.Series) -> np.ndarray:
    """The model's own classes, or numbers, for cells of text; NaN for a blank."""
    numbers = pd.to_numeric(cells, errors="coerce")
    if (classes := getattr(model, "classes_", None)) is None:
        found, remedy = numbers, "Write numbers, with a decimal point."
    else:
        labels = classes.tolist()
        found = cells.map({str(label): label for label in labels}).astype(object)
        found = found.where(found.notna(), numbers.where(numbers.isin(labels)))
        remedy = choices("", labels)
    if (unread := found.isna() & (cells != "")).any():
        raise ValueError(
            f"--y-column has {brief(cells[unread].iloc[0])}, which is no target. {remedy}"
        )
    return found.to_numpy()


def _images(options: argparse.Namespace, stack: LayerStack, named: pd.DataFrame) -> Any:
    folder = options.images
    if folder is not None and not folder.is_dir():
        raise NotADirectoryError(f"--images '{folder}' is not a folder. Check its spelling.")
    if options.image_column is not None:
        cells = _column(named, options.image_column, "--image-column")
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
    from skanycbm._inputs.folders import find_pictures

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
