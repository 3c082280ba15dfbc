"""The ``skanycbm`` command: its subcommands, and one-line messages in its own terms."""

import argparse
import re
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NoReturn

from skanycbm._cli import demo, probe

# The library's messages name keyword arguments; at the command line the remedy is a flag.
_REWORDINGS = (
    (
        r"concept_types=\{('[^']*'): 'categorical'\} or, a probe, 'continuous'",
        r"--categorical \1 or --continuous \1",
    ),
    (
        r"(?:concept_types=\{('[^']*'): 'categorical'\}|text_columns=\[('[^']*')\])",
        r"--categorical \1\2",
    ),
    (r"give the estimator --", "pass --"),
    (
        r"drop an id column|Drop it, make it the index",
        "skip it with --ignore, name it with --id-column",
    ),
    (r"read_concepts\(\.\.\., ids=\.\.\.\)", "--id-column"),
    (r"na_values=\[(.*?)\]", r"--na-values \1"),
    (r"\bid_column\b=?", "--id-column "),
    (r"\bheader_line=", "--header-line "),
    (r"\bcv=", "--folds "),
    (r"\bn_jobs=", "--jobs "),
    (r"\brandom_state=", "--seed "),
    (r"\b(sheet|sep|decimal|encoding|groups|layers)=", r"--\1 "),
    (r" +([.,](?: |$))", r"\1"),
)


def _say(kind: str, message: object) -> None:
    text = str(message)
    for pattern, replacement in _REWORDINGS:
        text = re.sub(pattern, replacement, text)
    print(f"skanycbm: {kind}: {' '.join(text.split())}", file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"skanycbm: error: {message}. See '{self.prog} --help'.\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    parser = _Parser(prog="skanycbm", description="Find and correct the concepts in a model.")
    parser.add_argument("--version", action="version", version=version("skanycbm"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in ("demo", demo), ("probe", probe):
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    options = parser.parse_args(argv)

    def show(message: Any, *args: Any, **kwargs: Any) -> None:
        _say("warning", message)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            options.run(options)
    except (OSError, TypeError, ValueError) as error:
        _say("error", error)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
