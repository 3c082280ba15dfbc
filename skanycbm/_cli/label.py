"""Let a model judge texts or pictures by your phrases, and write a concept table."""

import argparse
from pathlib import Path

import pandas as pd

from skanycbm._cli.inputs import CommandInputs, add_input_arguments, read_inputs
from skanycbm._cli.options import add_out_options, with_value
from skanycbm._data.files.sheets.formulas import to_csv
from skanycbm._data.files.staging import staged_files, write_text
from skanycbm._discovery.phrases.function import label_concepts
from skanycbm._discovery.phrases.phrases import read_phrases
from skanycbm._messages.wording import brief, counted

DIGITS = 6
LISTED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="an entailment model for texts, or an image-text model for pictures: its name on the "
        "Hugging Face Hub, or its folder",
    )
    add_input_arguments(parser)
    add("--concepts", required=True, metavar="FILE", help="'phrase' or 'name: phrase' on each line")
    add_out_options(parser, "FILE", "the CSV file")
    add("--max-rows", type=int, metavar="N", help="label a random sample, and leave the rest blank")
    add("--seed", type=int, default=0, metavar="N", help="seeds that sample (default: 0)")
    add("--memory", metavar="DIR", help="keeps results, so that a run resumes or adds a phrase")
    add("--device", help="where the model runs (default: cuda if there is one, else cpu)")
    add("--jobs", type=int, metavar="N", help="worker processes; one already uses every core")
    parser.set_defaults(wordings={"model": lambda _, model: with_value("MODEL", model.value)})


def run(options: argparse.Namespace) -> None:
    out = options.out
    _check_out(out, options)
    with staged_files([out], options.overwrite) as stage:
        phrases, inputs = read_phrases(options.concepts, options.encoding), read_inputs(options)
        id_column = None if inputs.ids is None else options.id_column or "id"
        if id_column in phrases:
            raise ValueError(
                f"A concept is called {id_column!r}, as the ids are. Give it another name."
            )
        table = _label(options, inputs, phrases)
        if id_column is not None:
            table.insert(0, id_column, list(inputs.ids))
        write_text(stage / out.name, to_csv(table))
    advice = "" if id_column is None else f". Give probe and review --id-column {id_column!r}"
    print(f"Wrote {options.out}, which is model-labelled{advice}")


def _label(
    options: argparse.Namespace, inputs: CommandInputs, phrases: dict[str, str]
) -> pd.DataFrame:
    print(f"Read {inputs.summary}, and {counted(len(phrases), 'phrase')}", flush=True)
    table = label_concepts(
        inputs.values,
        phrases,
        model=options.model,
        max_rows=options.max_rows,
        batch_size=options.batch_size,
        device=options.device,
        memory=options.memory,
        n_jobs=options.jobs,
        random_state=options.seed,
    )
    print(_summary(table, phrases))
    return table.map(f"{{:.{DIGITS}g}}".format, na_action="ignore")


def _check_out(out: Path, options: argparse.Namespace) -> None:
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise ValueError(f"--out '{out}' is no CSV file. Name a file that ends in .csv.")
    if out.exists() and out.samefile(Path(options.inputs).expanduser()):
        raise ValueError("--out is the file of inputs. Name another file.")


def _summary(table: pd.DataFrame, phrases: dict[str, str]) -> str:
    """With each name's phrase, which shows how its line was read."""
    labelled = table.dropna()
    lines = [f"Of {counted(len(labelled), 'labelled row')}, the model finds"]
    for name, share in (labelled >= 0.5).mean()[:LISTED].items():
        wording = "" if phrases[name] == name else f": {brief(phrases[name], 60)}"
        lines.append(f"  in {share:4.0%}  {name}{wording}")
    if len(phrases) > LISTED:
        lines.append(f"  and {len(phrases) - LISTED} more")
    return "\n".join(lines)
