"""Serve a page on which a person checks, renames, adds and improves concepts."""

import argparse
import json
from pathlib import Path

from skanycbm._cli.material import add_material_arguments, add_server_options, read_files, serve
from skanycbm._cli.options import READER_OPTIONS, add_reader_options, flags_of
from skanycbm._data.stack import LayerStack
from skanycbm._explain import folder
from skanycbm._pages.teach.session import teach

FLAGS = flags_of([*READER_OPTIONS, "text_column", "port", "images", "texts", "table", "layer"])
FLAGS["path"] = "--store"
STORE = "teaching.db"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("stack", metavar="LAYERS", help="the folder that explain wrote, or layers as probe takes")
    add("--concepts", metavar="FILE", help="the concept table to check (default: LAYERS' own)")
    add("--layer", metavar="NAME", help="to learn from (default: the explained one, or the last)")
    add_material_arguments(parser)
    add("--store", metavar="FILE", help=f"default: {STORE}, in an explanation's folder or here")
    add_server_options(parser)
    add_reader_options(parser, "a FILE")


def run(options: argparse.Namespace) -> None:
    path = Path(options.stack).expanduser()
    is_explanation = (path / folder.INPUTS).is_file() and (path / folder.LAYERS).is_dir()
    stack = LayerStack.open(path / folder.LAYERS if is_explanation else path)
    arguments = read_files(options, stack, None).arguments
    arguments |= {"layer": options.layer, "path": options.store or STORE}
    if is_explanation:
        arguments |= {
            "layer": options.layer or stack.names[0],
            "path": options.store or path / STORE,
        }
        if arguments["images"] is None and arguments["texts"] is None:
            arguments |= _inputs_of(path / folder.INPUTS)
    table = serve(teach, options, stack, **arguments).table
    if len(taught := table[table["n_answers"] > 0]):
        print(taught.to_string(index=False, float_format="{:.3f}".format, na_rep="–"))


def _inputs_of(file: Path) -> dict[str, list[str | None]]:
    """Pictures come without their names, which may give the answer away."""
    with file.open(encoding="utf-8") as lines:
        records = [json.loads(line) for line in lines]
    if any("picture" in record for record in records):
        return {"images": [record.get("picture") for record in records]}
    return {"texts": [record["text"] for record in records]}
