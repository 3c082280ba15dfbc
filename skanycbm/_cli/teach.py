"""Serve a page on which a person checks, renames, adds and improves concepts."""

import argparse
from codecs import BOM_UTF8
from pathlib import Path

import pandas as pd

from skanycbm._cli.material import add_page_options, read_files, serve
from skanycbm._data.files.sheets.formulas import unescaped
from skanycbm._data.files.sheets.reader import read_cells, read_concepts
from skanycbm._data.stack import LayerStack
from skanycbm._explain import folder
from skanycbm._pages.teach.session import Teaching, teach

STORE = "teaching.db"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("stack", metavar="LAYERS", help="the folder that explain wrote, or layers as probe takes")
    add("--concepts", metavar="FILE", help="the concept table to check (default: LAYERS' own)")
    add("--layer", metavar="NAME", help="to learn from (default: the explained one, or the last)")
    add_page_options(parser)
    add("--store", metavar="FILE", help=f"default: {STORE}, in an explanation's folder or here")


def run(options: argparse.Namespace) -> None:
    path = Path(options.stack).expanduser()
    is_explanation = folder.is_explanation(path)
    stack = LayerStack.open(path / folder.LAYERS if is_explanation else path)
    if (downloaded := _as_download(options.concepts, stack)) is not None:
        options.concepts = None
    arguments, _ = read_files(options, stack)
    if downloaded is not None:
        arguments["concepts"] = downloaded
    layer, store = options.layer, options.store or STORE
    if is_explanation:
        layer, store = options.layer or stack.names[0], options.store or path / STORE
        if arguments["images"] is None and arguments["texts"] is None:
            arguments |= _inputs_of(path)
    print_verdicts(serve(teach, options, stack, layer=layer, path=store, **arguments))


def print_verdicts(page: Teaching) -> None:
    table = page.table
    if len(taught := table[table["n_answers"] > 0]):
        print(taught.to_string(index=False, float_format="{:.3f}".format, na_rep="–"))


def _as_download(file: str | None, stack: LayerStack) -> pd.DataFrame | None:
    """The table, if the page wrote it. Its first column names the cases, without --id-column."""
    if file is None or not Path(file).is_file():
        return None
    with Path(file).open("rb") as stream:
        if not stream.read(6).startswith((BOM_UTF8 + b"id,", BOM_UTF8 + b"id_")):
            return None
    names = [*map(str, range(len(stack)) if stack.ids is None else stack.ids)]
    column, cells = next(read_cells(file).items())
    if sorted(map(unescaped, cells)) != sorted(names):
        return None
    return read_concepts(file, id_column=column, ids=names, unescape=True).reset_index(drop=True)


def _inputs_of(path: Path) -> dict[str, list[str | None]]:
    """Pictures come without their names, which may give the answer away."""
    records = folder.read_records(path)
    if any("picture" in record for record in records):
        return {"images": [record.get("picture") for record in records]}
    return {"texts": [record["text"] for record in records]}
