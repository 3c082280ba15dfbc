"""`explain_model`: does a planted mark come first, and what does the whole command cost?

A head is trained where the mark goes with the class, where it falls at random, or without it. It is
then explained on other inputs, in which the mark falls at random. `flips` is the truth: the share
of the head's answers that adding the mark changes. The costs are measured on Linux only.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import nn

from benchmarks.common import command, models, planted, report, token_rows, watermark
from benchmarks.common.memory import in_fresh_process, private_megabytes
from benchmarks.common.publishers import cebab
from benchmarks.common.timing import timed
from skanycbm import explain_model

MATCH = 0.9
"""The ROC AUC from which a concept is the mark."""

N_REVIEWS, N_PHOTOS, BATCH_SIZE = 2000, 500, 32


class MeanOfTokens(nn.Module):
    """DistilBERT up to the planted layer, its mean, and a head."""

    def __init__(self, head):
        super().__init__()
        self.body, self.head = models.pretrained("AutoModel", models.TEXT_MODEL), head
        del self.body.transformer.layer[int(planted.LAYER[-1]) + 1 :]

    def forward(self, input_ids, attention_mask, **_):
        tokens, mask = self.body(input_ids, attention_mask)[0], attention_mask[..., None]
        return self.head((tokens * mask).sum(1) / mask.sum(1))


def heads(classes, X, task):
    """By how the mark fell in training. All are trained on the same inputs."""
    others = np.r_[task.fit.rows, task.validation.rows, task.test.rows] // 2
    seen = np.setdiff1d(np.arange(len(classes)), others)
    weights, at_random = {"with the class": task.head}, np.random.default_rng(0).random(len(seen))
    for training, is_marked in ("at random", at_random < 0.5), ("never", False):
        model = LogisticRegression(max_iter=500).fit(X[2 * seen + is_marked], classes[seen])
        weights[training] = model.coef_, model.intercept_
    for training, (weight, bias) in weights.items():
        head = nn.Linear(*weight.shape[::-1])
        head.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        yield training, head


def flips(head, X, inputs):
    plain, marked = (head(torch.tensor(X[2 * inputs + mark]).float()) > 0 for mark in (0, 1))
    return (plain != marked).float().mean().item()


def planted_marks(options):
    good, texts = planted.reviews(options.data)
    words = np.array(
        planted.layer(options.data, options.cache / "planted-phrase", "mean")[planted.LAYER]
    )
    birds = watermark.versions(options.data, options.cache)
    # The ResNet's last feature maps stand for the pictures, which spares its passes.
    maps = birds.tokens[watermark.LAYER].reshape(len(birds.inputs), 7, 7, -1).transpose(0, 3, 1, 2)
    tokenizer = models.pretrained("AutoTokenizer", models.TEXT_MODEL)

    def of_texts(head, rows, seed):
        chosen = [texts[row] for row in rows]
        return explain_model(MeanOfTokens(head), chosen, tokenizer=tokenizer, random_state=seed)

    def of_birds(head, rows, seed):
        net = nn.Sequential(nn.Identity(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
        return explain_model(net, maps[rows], random_state=seed)

    marks = {
        "phrase": (good, words, of_texts),
        "watermark": (birds.y, token_rows.mean_rows(birds.tokens), of_birds),
    }
    for (mark, (classes, X, explain)), seed in (
        (m, s) for m in marks.items() for s in options.seeds
    ):
        task = planted.with_shortcut(classes, X, seed)
        rows = np.r_[task.validation.rows, task.test.rows]
        for training, head in heads(classes, X, task):
            explanation = explain(head, rows, seed)
            table = explanation.stack.concepts[explanation.table["concept"]]
            is_mark = table.apply(partial(roc_auc_score, rows % 2)) >= MATCH
            yield {
                "mark": mark,
                "marked_in_training": training,
                "flips": flips(head, X, rows // 2),
                "found": is_mark.any(),
                "first": is_mark.iloc[0],
                "in_a_rule": is_mark[explanation.rules.table["concept"]].any(),
            }


def bare_passes(name, inputs):
    """Their seconds, on batches that are ready, and the memory that the loaded network takes."""
    if isinstance(inputs[0], Path):
        net = models.pretrained("AutoModelForImageClassification", name)
        reader, inputs = models.pretrained("AutoImageProcessor", name), [*map(Image.open, inputs)]
        how = {}
    else:
        net = models.pretrained("AutoModelForSequenceClassification", name)
        reader, how = models.pretrained("AutoTokenizer", name), {"padding": True}
        inputs = sorted(inputs, key=lambda text: len(reader.tokenize(text)))
    loaded, seconds = private_megabytes(), 0.0
    for start in range(0, len(inputs), BATCH_SIZE):
        batch = reader(inputs[start : start + BATCH_SIZE], return_tensors="pt", **how)
        with torch.no_grad():
            seconds += timed(partial(net, **batch))[0]
    return seconds, loaded


def whole_command(arguments):
    """Its seconds and its peak private memory, from the start of Python."""
    start, peak = time.perf_counter(), 0.0
    with subprocess.Popen([sys.executable, "-m", "skanycbm", "explain", *arguments]) as process:
        while process.poll() is None:
            peak = max(peak, private_megabytes(process.pid))
            time.sleep(0.05)
    if process.returncode:
        raise RuntimeError("skanycbm explain failed.")
    return time.perf_counter() - start, peak


def costs(options, folder):
    reviews = cebab.read_cebab(options.data)
    table = reviews.samples.assign(text=reviews.texts).query("stars in (1, 2, 4, 5)")
    table = table.sample(N_REVIEWS, random_state=0)
    table["good"] = 1 * (table["stars"] > 3)
    table.to_csv(folder / "reviews.csv", index=False)
    birds = token_rows.bird_files(options.data, options.cache)[0]
    (folder / "photos").mkdir()
    rows = np.random.default_rng(0).permutation(len(birds.samples))[:N_PHOTOS]
    columns = ["--y-column", "good", "--groups", "original_id"]
    jobs = {
        "reviews.csv": (models.TEXT_MODEL, table["text"].tolist(), columns),
        "photos": (models.CONVOLUTIONAL_MODEL, birds.unpack(rows, folder / "photos"), []),
    }
    for inputs, (name, values, flags) in jobs.items():
        bare, loaded = in_fresh_process(bare_passes, name, values)
        out = folder / f"{inputs}.out"
        seconds, peak = whole_command([name, folder / inputs, "--out", out, *flags])
        yield {
            "inputs": inputs,
            "bare_s": bare,
            "command_s": seconds,
            "beyond_network_mb": peak - loaded,
            "report_mb": (out / "report.html").stat().st_size / 1e6,
        }


def main(argv=None):
    options = command.parse_with_cache(__doc__, argv, jobs=["marks", "costs"])
    if "marks" in options.jobs:
        keys, measures = ["mark", "marked_in_training"], ["flips", "found", "first", "in_a_rule"]
        summary = report.summarise(list(planted_marks(options)), keys, measures)
        report.publish("explaining_marks", summary, None, options, digits=3)
    if "costs" in options.jobs:
        with tempfile.TemporaryDirectory() as folder:
            summary = pd.DataFrame(costs(options, Path(folder)))
        report.publish("explaining_costs", summary, None, options, digits=1)


if __name__ == "__main__":
    main()
