"""The command line that the paper's experiments share."""

import argparse
from pathlib import Path

from tqdm.auto import tqdm

from benchmarks import tasks

RESULTS = Path(__file__).parent / "results"
DATASETS = ("mnist", *tasks.CUB_TITLES)


def parse(description, argv, datasets=DATASETS):
    """The options of an experiment that can run on `datasets`."""
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="the folder that holds raw/ and embeddings/")
    add("--datasets", nargs="+", choices=datasets, help="default: all that DATA holds")
    add("--seeds", nargs="+", type=int, help="default: 0 1 2 3 4, or 0 with --tiny")
    add("--out", type=Path, default=RESULTS, help="for the CSV and the figure")
    add("--cache", type=Path, help="where embeddings that DATA lacks are kept; default: DATA")
    add("--tiny", action="store_true", help="few rows and steps, to check that the code runs")
    options = parser.parse_args(argv)
    options.seeds = options.seeds or ([0] if options.tiny else list(range(5)))
    options.cache = options.cache or options.data
    found = [name for name in tasks.available(options.data) if name in datasets]
    options.datasets = options.datasets or found
    if not options.datasets:
        parser.error(f"'{options.data}' holds none of {', '.join(datasets)}. See docs/paper.md.")
    return options


def parser_for(description):
    """With the data folder and ``--out``, for a benchmark that has options of its own."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, metavar="DATA", help="holds raw/ and embeddings/")
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.set_defaults(tiny=False)
    return parser


def runs(options):
    """Each data set's task for each seed, with a progress bar."""
    bar = tqdm([(name, seed) for name in options.datasets for seed in options.seeds], unit="run")
    for name, seed in bar:
        bar.set_description(f"{name}, seed {seed}")
        yield tasks.load(options, name, seed), seed
