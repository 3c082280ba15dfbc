"""The command-line options that the scripts share."""

import argparse
from pathlib import Path

from benchmarks.common.publishers.cub import ARCHIVES

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "benchmarks" / "results"
DATASETS = ("mnist", *ARCHIVES)


def available(data):
    """The names of the data sets that DATA holds, as the publisher's files or as embeddings."""
    places = {"mnist": ["raw/mnist"]}
    places |= {name: [f"raw/{file}", f"embeddings/{name}"] for name, file in ARCHIVES.items()}
    return [name for name, paths in places.items() if any((data / p).exists() for p in paths)]


def parse(description, argv, datasets=DATASETS):
    """The options of an experiment that can run on `datasets`."""
    parser = parser_for(description, offers_tiny=True)
    add = parser.add_argument
    add("--datasets", nargs="+", choices=datasets, help="default: all that DATA holds")
    add("--seeds", nargs="+", type=int, help="default: 0 1 2 3 4, or 0 with --tiny")
    add("--cache", type=Path, help="where embeddings that DATA lacks are kept; default: DATA")
    options = parser.parse_args(argv)
    options.seeds = options.seeds or ([0] if options.tiny else list(range(5)))
    options.cache = options.cache or options.data
    present = [name for name in available(options.data) if name in datasets]
    options.datasets = options.datasets or present
    if not options.datasets:
        parser.error(f"'{options.data}' holds none of {', '.join(datasets)}. See docs/paper.md.")
    return options


def parser_for(description, offers_tiny=False):
    """With the data folder and ``--out``, to which a benchmark adds options of its own."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, metavar="DATA", help="holds raw/ and embeddings/")
    parser.add_argument("--out", type=Path, default=RESULTS, help="for the CSV and the figure")
    parser.set_defaults(tiny=False)
    if offers_tiny:
        parser.add_argument("--tiny", action="store_true", help="a quick run that proves nothing")
    return parser


def parse_labelling(description, argv, model):
    """The options of a benchmark in which `model` labels a sample of the rows."""
    parser = parser_for(description)
    parser.add_argument("--model", default=model)
    parser.add_argument("--memory", type=Path, help="a folder that keeps the model's results")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(3))
    return parser.parse_args(argv)


def parse_with_cache(description, argv, jobs=()):
    """The options of a benchmark that extracts its own layers."""
    parser = parser_for(description)
    parser.add_argument("--cache", type=Path, required=True, help="a folder that keeps the layers")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(3))
    if jobs:
        parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    options = parser.parse_args(argv)
    options.cache.mkdir(parents=True, exist_ok=True)
    return options
