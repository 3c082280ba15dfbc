"""A command's INPUTS: a file of texts or chats, or a folder of pictures."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skanycbm._cli.options import (
    add_reader_options,
    column_of,
    flag_of,
    is_blank_row,
    reader_options,
)
from skanycbm._data.inputs.text_files import read_texts
from skanycbm._data.inputs.texts import is_chat
from skanycbm._messages.wording import brief, counted, listing

FOR_TEXTS = "text_column", "id_column", "max_length", "sheet", "header_line", "sep"


class CommandInputs(NamedTuple):
    values: list[Any]
    ids: Any
    classes: pd.DataFrame | None
    are_pictures: bool
    summary: str
    """What was read, so that the user can see whether it is what they meant."""
    cells: pd.DataFrame | None = None
    """All columns of a file of texts."""


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        metavar="INPUTS",
        help="a folder of pictures, or texts in a .txt, JSON, CSV, TSV, xlsx or Parquet file",
    )
    add("--text-column", metavar="COLUMN", help="default: the one called text, or the only one")
    add("--id-column", metavar="COLUMN", help="ids to save, by which probe can match the rows")
    add("--batch-size", type=int, default=32, metavar="N", help="inputs at a time (default: 32)")
    add_reader_options(parser, "a table")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--max-length", type=int, metavar="N", help="most tokens in a text (default: the model's)")
    add("--device", default="cpu", help="where models run, such as cuda (default: cpu)")


def read_inputs(options: argparse.Namespace, for_table: Collection[str] = ()) -> CommandInputs:
    """The options in `for_table` also serve another file, and so may come with pictures."""
    path = Path(options.inputs).expanduser()
    return _pictures(path, options, for_table) if path.is_dir() else _texts(options)


def input_column(
    options: argparse.Namespace, inputs: CommandInputs, option: str
) -> list[Any] | None:
    """The cells of the column that an option such as "groups" names, if it was given."""
    if (name := getattr(options, option)) is None:
        return None
    if inputs.cells is None:
        raise ValueError(f"{flag_of(option)} is for texts, but INPUTS is a folder. Leave it out.")
    return column_of(inputs.cells, name, flag_of(option)).tolist()


def _pictures(
    folder: Path, options: argparse.Namespace, for_table: Collection[str]
) -> CommandInputs:
    from skanycbm._data.inputs.picture_folders import classes_of, find_pictures, id_of

    flags = [name for name in FOR_TEXTS if name not in for_table]
    if given := [name for name in flags if getattr(options, name, None) is not None]:
        flag = flag_of(given[0])
        raise ValueError(f"{flag} is for texts, but INPUTS is a folder of pictures. Leave it out.")
    if not (paths := find_pictures(folder)):
        raise ValueError(
            f"'{folder}' holds no pictures. Pass a folder of JPEG or PNG files, or a file of texts."
        )
    ids = [id_of(path) for path in paths]
    classes, summary, table = classes_of(ids), counted(len(ids), "picture"), None
    if len(classes.categories):
        table = pd.DataFrame({"class": classes})
        summary += f" of the classes {listing(classes.categories, 4)}"
    return CommandInputs([folder / path for path in paths], ids, table, True, summary)


def _texts(options: argparse.Namespace) -> CommandInputs:
    cells, name = read_texts(
        options.inputs, text_column=options.text_column, **reader_options(options)
    )
    ids = None if isinstance(cells.index, pd.RangeIndex) else cells.index
    is_filled = ~is_blank_row(cells) | (ids is not None)
    cells = cells[is_filled]
    for number, text in zip(np.flatnonzero(is_filled) + 1, cells[name], strict=True):
        if text == "":
            raise ValueError(f"Text {number} of INPUTS is blank. Fill it in, or delete its row.")
        if not isinstance(text, str) and not is_chat(text):
            raise ValueError(
                f"Text {number} of INPUTS is {brief(text, 60)}. Write a string, or a chat: a list "
                "of messages that each have a role and its content."
            )
    summary = f"{counted(len(cells), 'text')}, the first being {brief(cells[name].iloc[0], 60)}"
    return CommandInputs(cells[name].tolist(), ids, None, False, summary, cells)
