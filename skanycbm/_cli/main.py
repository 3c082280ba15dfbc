"""The ``skanycbm`` command: its subcommands, and one-line messages in its own terms."""

import argparse
import io
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from typing import Any, NoReturn

from skanycbm._cli import check, demo, explain, extract, fix, label, probe, review, teach
from skanycbm._cli.options import spell
from skanycbm._messages.wording import message_of


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"skanycbm: error: {message}. See '{self.prog} --help'.\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    parser = _Parser(prog="skanycbm", description="Explain, fix and check a model.")
    parser.add_argument("--version", action="version", version=version("skanycbm"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in demo, explain, fix, check, extract, label, probe, review, teach:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run, wordings={})
        module.add_arguments(command)
    options = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As standard error does with what the terminal cannot show.
        sys.stdout.reconfigure(errors="backslashreplace")

    def say(kind: str, problem: Any, *_: Any, **__: Any) -> None:
        # The library's messages name parameters; here the remedy is a flag.
        text = message_of(problem).spelt(partial(spell, options))
        print(f"skanycbm: {kind}: {' '.join(text.split())}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = partial(say, "warning")
            return options.run(options) or 0
    except (ImportError, OSError, TypeError, ValueError) as error:
        say("error", error)
        return 1
    except KeyboardInterrupt:
        return 130
