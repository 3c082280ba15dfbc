"""What check and fix share: the flags that name edits, and those that judge them."""

import argparse
from pathlib import Path
from typing import Any

from skanycbm._cli.options import SEVERAL, user_path
from skanycbm._discovery.phrases.phrases import read_lines
from skanycbm._editing.edits.files import as_edits
from skanycbm._editing.edits.kinds import Add, Edit, Paste, Remove, Swap

NOT_PASSED = 3
ONE_EDIT_EACH: dict[str, Any] = {"nargs": "+", "action": "append", "default": []}


def add_edit_options(parser: argparse.ArgumentParser, max_rows: int) -> None:
    add = parser.add_argument
    add("--max-flips", type=float, default=0.05, metavar="SHARE", help="the limit (default: 0.05)")
    per_edit = f"inputs per edit (default: {max_rows})"
    add("--max-rows", type=int, default=max_rows, metavar="N", help=per_edit)
    add("--tolerance", type=float, metavar="X", help="for quantities, a change that is no flip")
    add = parser.add_argument_group("edits; repeat a flag for another one").add_argument
    add("--add", metavar="PHRASE", help="end each text with one of these", **ONE_EDIT_EACH)
    add("--remove", metavar="WORD", help="take these out of the texts", **ONE_EDIT_EACH)
    add("--swap", metavar="FILE", help="swap the words in it, one on each line", **SEVERAL)
    add("--template", metavar="TEXT", help="for texts without those: 'Filmed in {}.'", **SEVERAL)
    add("--paste", metavar="FILE", help="put one of these on each picture", **ONE_EDIT_EACH)
    add("--edits", type=user_path, metavar="FILE_OR_FOLDER", help="saved edits", **SEVERAL)


def trial_options(options: argparse.Namespace) -> dict[str, Any]:
    """As `check_model` and `fix_model` both take them."""
    names = "max_flips", "max_rows", "tolerance", "batch_size"
    return {name: getattr(options, name) for name in names} | {"random_state": options.seed}


def read_edits(options: argparse.Namespace) -> list[Edit]:
    if options.template and not options.swap:
        raise ValueError("--template is for the words of --swap. Pass that file too.")
    edits: list[Any] = [*map(Add, options.add), *map(Remove, options.remove)]
    for file in options.swap:
        words, name = read_lines(file, options.encoding), f"swap {Path(file).stem}"
        edits.append(Swap(words, templates=options.template or None, name=name))
    edits += [*map(Paste, options.paste), *options.edits]
    if not edits:
        raise ValueError("No edit was named. Pass --add, --remove, --swap, --paste or --edits.")
    return as_edits(edits)
