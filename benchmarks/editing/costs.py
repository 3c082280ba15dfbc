"""What `check_model` adds to the bare passes, and how its memory grows with the pictures.

Run as ``python -m benchmarks.editing.costs DATA``. The bare passes get every version ready-made,
tokenised and sorted by length. CheckList is timed if it is installed.
"""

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
from skanycbm import check_model
from skanycbm.edits import Add, Paste

PHRASE, BATCH_SIZE = "Posted via Yelp.", 32


def bare_passes(net, batches):
    with torch.inference_mode():
        for batch in batches:
            net(**batch)


def with_checklist(classify, texts):
    from checklist.test_types import INV

    def predict(versions):
        answers = classify(list(versions), batch_size=BATCH_SIZE, top_k=None)
        chances = np.array(
            [[a["score"] for a in sorted(row, key=lambda a: a["label"])] for row in answers]
        )
        return chances.argmax(axis=1), chances

    INV([[text, f"{text} {PHRASE}"] for text in texts]).run(predict, verbose=False)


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
    if find_spec("checklist"):
        peers["CheckList"] = partial(with_checklist, classify, sorted(texts, key=len))
    return [
        timing.record("check", f"{n_texts} reviews", name, timing.race(ours, peer, repeats), "")
        for name, peer in peers.items()
    ]


def brightness(pictures):
    return [np.asarray(picture.reduce(8)).mean() for picture in pictures]


def pictures_memory(files):
    edit = Paste(Image.new("RGB", (64, 64), "white"))
    check = partial(check_model, brightness, files, edit, task="regression", max_rows=None)
    return memory.watched(lambda: check().table["n"].item())


def growth(counts):
    with tempfile.TemporaryDirectory() as folder:
        rng, files = (
            np.random.default_rng(0),
            [Path(folder, f"{n}.jpg") for n in range(max(counts))],
        )
        for file in files:
            Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype="u1")).resize((500, 375)).save(
                file
            )
        lines = [memory.in_fresh_process(pictures_memory, files[:count]) for count in counts]
    return pd.DataFrame(lines).rename(columns={"score": "pictures"})


def main(argv=None):
    parser = command.parser_for(__doc__)
    parser.add_argument("--texts", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--pictures", type=int, nargs="+", default=[200, 2000])
    options = parser.parse_args(argv)
    table = pd.DataFrame(speed(options.data, options.texts, options.repeats))
    report.publish("check_speed", table.drop(columns="quality"), None, options)
    report.publish("check_memory", growth(options.pictures), None, options)


if __name__ == "__main__":
    main()
