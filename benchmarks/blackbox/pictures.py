"""`extract_layers` on CUB's JPEG files, beside a bare loop that opens, processes and runs them.

Run as ``python -m benchmarks.blackbox.pictures DATA``. The target is at most 1.15 times the loop's
time.
"""

import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from PIL import Image
from sklearn.utils import gen_batches

from benchmarks.common import command, report
from benchmarks.common.memory import in_fresh_process, watched
from benchmarks.common.models import CONVOLUTIONAL_MODEL, IMAGE_MODEL, pretrained
from benchmarks.common.publishers.cub import read_cub
from benchmarks.common.timing import race
from skanycbm import extract_layers

LAYERS = {CONVOLUTIONAL_MODEL: "encoder.stages.2", IMAGE_MODEL: "encoder.layer.9"}
N_TIMED, BATCH_SIZE = 128, 32


def load(name):
    return pretrained("AutoModel", name), pretrained("AutoImageProcessor", name)


@torch.no_grad()
def bare(net, processor, paths):
    for rows in gen_batches(len(paths), BATCH_SIZE):
        pictures = [Image.open(path).convert("RGB") for path in paths[rows]]
        net(**processor(pictures, return_tensors="pt"))


def extract(net, processor, paths, layer, pool):
    with tempfile.TemporaryDirectory() as folder:
        options = {"processor": processor, "pool": pool, "verbose": False}
        return len(extract_layers(net, paths, layer, path=Path(folder, "layers"), **options))


def peak_megabytes(name, paths):
    return watched(partial(extract, *load(name), paths, LAYERS[name], "tokens"))["peak_mb"]


def measures(paths, repeats):
    for name, layer in LAYERS.items():
        job = *load(name), paths[:N_TIMED]
        for pool in "mean", "tokens":
            ours, loop = race(partial(extract, *job, layer, pool), partial(bare, *job), repeats)
            yield f"time over the bare loop's, {name}, pool={pool}", ours / loop
    for n_pictures in N_TIMED, 10 * N_TIMED:
        peak = in_fresh_process(peak_megabytes, IMAGE_MODEL, paths[:n_pictures])
        yield f"peak private MB for the patches of {n_pictures} pictures", peak


def main(argv=None):
    parser = command.parser_for(__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args(argv)
    birds = read_cub(options.data)
    with tempfile.TemporaryDirectory() as folder:
        paths = birds.unpack(range(10 * N_TIMED), Path(folder))
        table = pd.DataFrame(measures(paths, options.repeats), columns=["measure", "value"])
    report.publish("pictures", table, None, options)
    return table


if __name__ == "__main__":
    main()
