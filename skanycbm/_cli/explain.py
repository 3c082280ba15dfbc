"""Find what causes a Hugging Face model's answers, and prove it by editing the inputs."""

import argparse
import os
import shlex
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

import pandas as pd

from skanycbm._anycbm.rules.study import check_enough
from skanycbm._cli.options import READER_OPTIONS, flag_of, read_aligned, user_path
from skanycbm._cli.subject import add_subject_arguments, inputs_and_groups, model_and_truth
from skanycbm._data.files.sheets.reader import read_concepts
from skanycbm._data.files.workspace import check_writable
from skanycbm._discovery.phrases.function import label_concepts
from skanycbm._discovery.phrases.phrases import read_phrases
from skanycbm._editing.edits.files import edit_files
from skanycbm._explain import folder
from skanycbm._explain.function import explain_model
from skanycbm._numerics.backend import Backend

FOLDER = "explanation"

SHARED_OPTIONS = (
    *("text_column", "second_text_column", "y_column", "true_classes", "groups"),
    *("task", "max_length"),
)
"""Those that check and fix need too, to read the same inputs and run the same model."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_subject_arguments(parser)
    add = parser.add_argument
    add("--out", type=user_path, metavar="DIR", help=f"default: a new folder, such as ./{FOLDER}")
    add("--overwrite", action="store_true", help="replace an earlier explanation in --out")
    add("--layer", metavar="NAME", help="the module to explain (default: a late one)")
    add("--max-passes", type=int, metavar="N", help="edited inputs to run (default: 2400 or 800)")
    group = parser.add_argument_group("concepts, which by default are found in the layer")
    one_of, add = group.add_mutually_exclusive_group().add_argument, group.add_argument
    one_of("--concepts", metavar="FILE", help="use this concept table instead")
    one_of("--phrases", metavar="FILE", help="use these phrases instead, as label takes them")
    one_of("--vocabulary", metavar="FILE", help="name the found concepts from these phrases")
    add("--labeler", metavar="MODEL", help="the model that judges the phrases, as label takes it")
    add("--max-rows", type=int, metavar="N", help="let it label only a random sample")
    add("--n-concepts", type=int, metavar="N", help="how many to find (default: up to 128)")


def run(options: argparse.Namespace) -> None:
    out = options.out or _new_folder()
    folder.check_replaceable(out, options.overwrite)
    check_writable(out)
    Backend.on(options.device)
    phrases = _phrases(options)
    inputs, groups = inputs_and_groups(options, READER_OPTIONS if options.concepts else ())
    values, table = inputs.values, None
    if options.concepts is not None:
        reader = partial(read_concepts, unescape=True)
        ids = None if inputs.ids is None else pd.Index(inputs.ids).to_numpy()
        table = read_aligned(reader, options, "--concepts", "INPUTS", ids, len(values))
    check_enough(len(values), groups, "INPUTS")
    model, y = model_and_truth(options, inputs)
    if phrases is not None:
        how = {"max_rows": options.max_rows, "device": options.device, "random_state": options.seed}
        texts = [" ".join(text) if isinstance(text, tuple) else text for text in values]
        table = label_concepts(texts, phrases, model=options.labeler, **how)
    explanation = explain_model(
        model,
        values,
        **{"candidates" if options.vocabulary else "concepts": table},
        y=y,
        groups=groups,
        ids=inputs.ids,
        layer=options.layer,
        n_concepts="auto" if options.n_concepts is None else options.n_concepts,
        batch_size=options.batch_size,
        max_passes="auto" if options.max_passes is None else options.max_passes,
        command_line=_command_line(options, inputs.are_pictures, start=out),
        path=out,
        overwrite=options.overwrite,
        random_state=options.seed,
    )
    print(explanation)
    for name, file in list(edit_files(explanation.edits).items())[:1]:
        arguments = _command_line(options, inputs.are_pictures, start=Path())
        print(f"If {name!r} should not matter:")
        print(f"  skanycbm fix {arguments} --edits {shlex.quote(str(out / file))} --out fixed")
    print(f"Open {(out / folder.REPORT).resolve()}")


def _command_line(options: argparse.Namespace, are_pictures: bool, start: Path) -> str:
    """The model, the inputs and their options, for a command that runs in `start`."""
    words = [_seen_from(start, options.model), _seen_from(start, options.inputs)]
    for option in *SHARED_OPTIONS, *(() if are_pictures else READER_OPTIONS):
        if (value := getattr(options, option)) not in (None, "utf-8"):
            value = _seen_from(start, value) if option == "true_classes" else value
            words.append(f"{flag_of(option)}={value}")
    return shlex.join(words)


def _seen_from(start: Path, name: str) -> str:
    """A name on the Hub stays as it is."""
    if (path := Path(name).expanduser()).exists():
        # Windows has no way from one drive to another.
        with suppress(ValueError):
            return os.path.relpath(path.resolve(), start.resolve())
    return name


def _new_folder() -> Path:
    names = (FOLDER if number == 1 else f"{FOLDER}-{number}" for number in count(1))
    return next(Path(name) for name in names if not Path(name).exists())


def _phrases(options: argparse.Namespace) -> dict[str, str] | None:
    if options.n_concepts is not None and (options.phrases or options.concepts):
        raise ValueError("--n-concepts is for concepts that are found, not given. Leave it out.")
    file = options.phrases or options.vocabulary
    if file is not None and options.labeler is None:
        raise ValueError("Phrases need a model to judge them. Name one with --labeler.")
    if file is None and (options.labeler is not None or options.max_rows is not None):
        raise ValueError("--labeler and --max-rows are for --phrases or --vocabulary. Pass one.")
    return None if file is None else read_phrases(file, options.encoding)
