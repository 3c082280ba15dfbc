"""What `check_model` adds to the bare passes, and how its memory and a fix's grow.

Run as ``python -m benchmarks.editing.costs DATA``. The bare passes get every version ready-made,
tokenised and sorted by length. Giskard 2 is timed if it is installed.
"""

import os
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from benchmarks.common import command, memory, report, timing
from benchmarks.common.models import TEXT_MODEL, pretrained
from benchmarks.common.publishers.cebab import read_cebab
from skanycbm import check_model, fix_model
from skanycbm.edits import Add, Paste

PHRASE, BATCH_SIZE = "Posted via Yelp.", 32
JOBS = ["speed", "memory"]


def bare_passes(net, batches):
    with torch.inference_mode():
        for batch in batches:
            net(**batch)


def with_giskard(classify, texts):
    """Its invariance test on the same edit, with the model and the data wrapped beforehand."""
    os.environ.update(GSK_DISABLE_ANALYTICS="1", GSK_DISABLE_SENTRY="1")
    import giskard
    from giskard.testing import test_metamorphic_invariance

    labels = list(classify.model.config.label2id)

    def predict(table):
        answers = classify(table["text"].tolist(), batch_size=BATCH_SIZE, top_k=None)
        rows = [{answer["label"]: answer["score"] for answer in row} for row in answers]
        return pd.DataFrame(rows)[labels].to_numpy()

    @giskard.transformation_function(row_level=False)
    def add_phrase(table):
        return table.assign(text=table["text"] + f" {PHRASE}")

    model = giskard.Model(predict, "classification", classification_labels=labels)
    data = giskard.Dataset(
        pd.DataFrame({"text": texts}, dtype=object), column_types={"text": "text"}
    )

    def run():
        # Otherwise a repeat would recall the first run's predictions.
        with giskard.models.cache.no_cache():
            test_metamorphic_invariance(model, data, add_phrase).execute()

    return run


def speed(data, n_texts, repeats):
    import transformers

    texts = list(dict.fromkeys(read_cebab(data).texts))
    texts = np.random.default_rng(0).choice(texts, n_texts, replace=False).tolist()
    net = pretrained("AutoModelForSequenceClassification", TEXT_MODEL)
    tokenizer = pretrained("AutoTokenizer", TEXT_MODEL)
    ours = partial(check_model, net, texts, Add(PHRASE), tokenizer=tokenizer, verbose=False)
    versions = ours().versions["input"].tolist()
    in_order = sorted(versions, key=lambda text: len(tokenizer(text)["input_ids"]))
    batches = [
        tokenizer(in_order[start : start + BATCH_SIZE], padding=True, return_tensors="pt")
        for start in range(0, len(in_order), BATCH_SIZE)
    ]
    classify = transformers.pipeline("text-classification", model=net, tokenizer=tokenizer)
    peers = {
        "bare, length-sorted passes": partial(bare_passes, net, batches),
        "pipeline, on sorted texts": partial(classify, in_order, batch_size=BATCH_SIZE),
    }
    if find_spec("giskard"):
        by_length = sorted(texts, key=lambda text: len(tokenizer(text)["input_ids"]))
        peers["Giskard 2, on sorted texts"] = with_giskard(classify, by_length)
    return [
        timing.record("check", f"{n_texts} reviews", name, timing.race(ours, peer, repeats), "")
        for name, peer in peers.items()
    ]


def brightness(pictures):
    return [np.asarray(picture.reduce(8)).mean() for picture in pictures]


def check_memory(files):
    edit = Paste(Image.new("RGB", (64, 64), "white"))
    check = partial(check_model, brightness, files, edit, task="regression", max_rows=None)
    return memory.watched(lambda: check().table["n"].item())


def small_pixels(picture):
    return np.asarray(picture.resize((32, 32)), np.float32) / 255


def fix_memory(files):
    """The last layer gets no plain rows, so that the fix must train the whole network."""
    torch.manual_seed(0)
    nn, edit = torch.nn, Paste(Image.new("RGB", (160, 160), "white"))
    net = nn.Sequential(
        nn.Flatten(),
        nn.Linear(3072, 400),
        nn.Unflatten(1, (1, 400)),
        nn.Linear(400, 1),
        nn.Flatten(),
    )
    how = {"processor": small_pixels, "task": "regression", "max_rows": None}
    return memory.watched(lambda: fix_model(net, files, edit, **how).tuned)


def growth(counts):
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{n}.jpg") for n in range(max(counts))]
        for file in files:
            pixels = rng.integers(256, size=(8, 8, 3), dtype="u1")
            Image.fromarray(pixels).resize((500, 375)).save(file)
        lines = [
            {"job": job.__name__, "pictures": count} | memory.in_fresh_process(job, files[:count])
            for job in (check_memory, fix_memory)
            for count in counts
        ]
    return pd.DataFrame(lines).rename(columns={"score": "result"})


def main(argv=None):
    parser = command.parser_for(__doc__)
    parser.add_argument("--texts", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--pictures", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    options = parser.parse_args(argv)
    if "speed" in options.jobs:
        table = pd.DataFrame(speed(options.data, options.texts, options.repeats))
        report.publish("check_speed", table.drop(columns="quality"), None, options)
    if "memory" in options.jobs:
        report.publish("check_memory", growth(options.pictures), None, options)


if __name__ == "__main__":
    main()
