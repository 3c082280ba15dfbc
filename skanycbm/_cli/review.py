"""Serve a page on which an expert corrects a saved AnyCBM."""

import argparse
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from skanycbm._anycbm.estimator import find_anycbm
from skanycbm._cli.material import add_page_options, named_column, read_files, serve
from skanycbm._data.stack import LayerStack
from skanycbm._data.true_classes import match_names
from skanycbm._messages.wording import brief, choices, shortened
from skanycbm._pages.review.session import review


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model", metavar="MODEL", help="from joblib.dump; a pickle runs code, so it must be trusted"
    )
    add("stack", metavar="LAYERS", help="the cases' embeddings, as probe takes them")
    add_page_options(parser)
    add("--concepts", metavar="FILE", help="a table of further columns to sort and filter by")
    add("--y-column", metavar="COLUMN", help="of --table or --texts: the true class or quantity")
    add("--store", default="corrections.db", metavar="FILE", help="default: %(default)s")
    add("--residual", choices=["keep", "drop"], default="keep", help="default: %(default)s")
    add("--no-realign", action="store_true", help="let an answer change only its own concept")


def run(options: argparse.Namespace) -> None:
    model, stack = _load(options.model), LayerStack.open(options.stack)
    arguments, named = read_files(options, stack, options.y_column)
    if options.y_column is not None:
        arguments["y"] = _targets(model, named_column(named, options.y_column, "--y-column"))
    arguments |= {"residual": options.residual, "realign": not options.no_realign}
    serve(review, options, model, stack, path=options.store, **arguments)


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


def _targets(model: Any, cells: pd.Series) -> np.ndarray:
    """The model's own classes, or numbers, for cells of text; NaN for a blank."""
    if (classes := getattr(model, "classes_", None)) is None:
        targets = pd.to_numeric(cells, errors="coerce")
        remedy = "Write numbers, with a decimal point."
    else:
        places = pd.Series(match_names(cells, classes), cells.index)
        targets = places.map(pd.Series(classes.tolist(), dtype=object))
        remedy = choices("", classes.tolist())
    if (unread := targets.isna() & (cells != "")).any():
        raise ValueError(
            f"--y-column has {brief(cells[unread].iloc[0])}, which is no target. {remedy}"
        )
    return targets.to_numpy()
