"""Run a Hugging Face text model over a table of texts, and write its layers to a folder."""

import argparse
from pathlib import Path

import pandas as pd

from skanycbm._cli.options import (
    READER_OPTIONS,
    SEVERAL,
    add_reader_options,
    as_flag,
    flags_of,
    reader_options,
    text_column,
)
from skanycbm._hooks.extraction import extract_layers
from skanycbm._io.folder import check_replaceable
from skanycbm._io.sheets.reader import read_cells
from skanycbm._messages import Parameter
from skanycbm._solvers.backend import Backend

FLAGS = flags_of([*READER_OPTIONS, "batch_size", "max_length", "dtype", "pool"])
POOLS = "mean", "first", "last", "tokens", "words"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model's name on the Hugging Face Hub, or its folder")
    add("texts", metavar="TEXTS", help="a CSV, TSV, xlsx or Parquet file with a text in each row")
    add("--out", type=Path, required=True, metavar="DIR", help="the layer folder to write")
    add("--overwrite", action="store_true", help="replace that layer folder if it exists")
    add("--text-column", metavar="COLUMN", help="default: the one called text, or the only one")
    add("--id-column", metavar="COLUMN", help="ids to save, by which probe can match the rows")
    add("--layers", metavar="NAME", help="modules, or hidden_states.N (default: all N)", **SEVERAL)
    add("--pool", choices=POOLS, default="mean", help="over a text's tokens (default: mean)")
    add("--batch-size", type=int, default=32, metavar="N", help="texts at a time (default: 32)")
    add("--max-length", type=int, metavar="N", help="most tokens in a text (default: the model's)")
    add("--dtype", choices=["float16", "float32"], default="float32", help="of the stored layers")
    add("--device", default="cpu", help="where the model runs, such as cuda (default: cpu)")
    add_reader_options(parser, "TEXTS")


def spell(options: argparse.Namespace, parameter: Parameter) -> str:
    return "--overwrite" if parameter.name == "overwrite" else as_flag(FLAGS, parameter)


def run(options: argparse.Namespace) -> None:
    check_replaceable(options.out, options.overwrite)
    Backend.on(options.device)
    texts = _texts(options)
    # Imported here so that the other commands do not load torch.
    from skanycbm._hooks.huggingface import load_text_model

    network, tokenizer = load_text_model(options.model, "MODEL")
    stack = extract_layers(
        network.to(options.device),
        [text.split() if options.pool == "words" else text for text in texts],
        options.layers or "hidden_states",
        tokenizer=tokenizer,
        path=options.out,
        ids=None if isinstance(texts.index, pd.RangeIndex) else texts.index,
        **{
            name: getattr(options, name)
            for name in ("overwrite", "pool", "batch_size", "max_length", "dtype")
        },
    )
    print(f"{stack}\nWrote {options.out}")


def _texts(options: argparse.Namespace) -> pd.Series:
    texts = text_column(read_cells(options.texts, **reader_options(options)), options.text_column)
    if (blank := (texts == "").to_numpy()).any():
        raise ValueError(
            f"Column {texts.name!r} of TEXTS is blank in row {blank.argmax() + 1} below the "
            "header. Fill it in, or delete the row."
        )
    return texts
