"""Picture models on CUB's JPEG files, beside a plain loop that opens, processes and runs them.

Run as ``python -m benchmarks.blackbox.pictures DATA``. On a CPU, the target is to be 1.3 times as
fast as that loop in batches of 32, with outputs that are equal to 1e-4.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.utils import gen_batches

from benchmarks.common import command, report
from benchmarks.common.memory import in_fresh_process, watched
from benchmarks.common.models import CONVOLUTIONAL_MODEL, IMAGE_MODEL, pretrained
from benchmarks.common.publishers.cub import read_cub
from benchmarks.common.timing import race, timed
from skanycbm import extract_layers
from skanycbm._blackbox.model import as_model

LAYERS = {CONVOLUTIONAL_MODEL: "encoder.stages.2", IMAGE_MODEL: "encoder.layer.9"}
HUGE_PHOTO = 8000, 6000
N_TIMED, BATCH_SIZE = 128, 32


def load(name):
    return pretrained("AutoModel", name), pretrained("AutoImageProcessor", name)


@torch.no_grad()
def bare(net, processor, paths):
    outputs = []
    for rows in gen_batches(len(paths), BATCH_SIZE):
        pictures = [Image.open(path).convert("RGB") for path in paths[rows]]
        outputs.append(net(**processor(pictures, return_tensors="pt"))[0])
    return torch.cat(outputs)


def extract(net, processor, paths, layer, pool):
    with tempfile.TemporaryDirectory() as folder:
        options = {"processor": processor, "pool": pool, "verbose": False}
        return len(extract_layers(net, paths, layer, path=Path(folder, "layers"), **options))


def peak_megabytes(name, paths):
    return watched(partial(extract, *load(name), paths, LAYERS[name], "tokens"))["peak_mb"]


def outputs(paths, repeats):
    net = pretrained("AutoModelForImageClassification", CONVOLUTIONAL_MODEL)
    processor = pretrained("AutoImageProcessor", CONVOLUTIONAL_MODEL)
    model = as_model(net, processor=processor, task="regression", verbose=False)
    error = np.abs(model.run(paths).outputs - bare(net, processor, paths).numpy()).max()
    yield "largest difference from the plain loop's logits, in millionths", 1e6 * error
    ours, loop = race(partial(model.run, paths), partial(bare, net, processor, paths), repeats)
    yield f"times as fast as the plain loop, {CONVOLUTIONAL_MODEL}, outputs alone", loop / ours
    huge = paths[0].with_name("huge.jpg")
    Image.open(paths[0]).resize(HUGE_PHOTO).save(huge)
    yield "seconds for a photo of 48 million pixels", timed(model.run, [huge])[0]
    yield "seconds for it in the plain loop", timed(bare, net, processor, [huge])[0]


def layers(paths, repeats):
    for name, layer in LAYERS.items():
        job = *load(name), paths
        for pool in "mean", "tokens":
            ours, loop = race(partial(extract, *job, layer, pool), partial(bare, *job), repeats)
            yield f"times as fast as the plain loop, {name}, pool={pool}", loop / ours


def peaks(paths):
    for n_pictures in N_TIMED, 10 * N_TIMED:
        peak = in_fresh_process(peak_megabytes, IMAGE_MODEL, paths[:n_pictures])
        yield f"peak private MB for the patches of {n_pictures} pictures", peak


def main(argv=None):
    parser = command.parser_for(__doc__, offers_tiny=True)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args(argv)
    birds = read_cub(options.data)
    with tempfile.TemporaryDirectory() as folder:
        paths = birds.unpack(range(BATCH_SIZE if options.tiny else 10 * N_TIMED), Path(folder))
        lines = list(outputs(paths[:N_TIMED], 1 if options.tiny else options.repeats))
        if not options.tiny:
            lines += [*layers(paths[:N_TIMED], options.repeats), *peaks(paths)]
    table = pd.DataFrame(lines, columns=["measure", "value"])
    report.publish("pictures", table, None, options)
    return table


if __name__ == "__main__":
    main()
