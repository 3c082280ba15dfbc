"""`explain_model`: is a mark that goes with the class called a cause, if the model ignores it?

The model is a function of cheap features, from which the mark is cut, and the concepts come from a
pretrained reader that sees it. A few runs leave the mark in the features, to show that it can be a
cause. Each run has its own training inputs and explained inputs.
"""

from functools import cache, partial

import numpy as np
import pandas as pd
import transformers
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from benchmarks.common import command, finetuned, models, planted, report, watermark
from benchmarks.common.kept import kept
from benchmarks.common.token_rows import bird_files
from skanycbm import explain_model

N_RUNS = {"ignores the mark": 40, "sees the mark": 3}
N_INPUTS, N_TRAIN, BIRDS_A_CLASS = 200, 800, 700
SIDE, CELL = 128, 16

FIRST_SEED = 200
"""Lower seeds served to develop the method."""


@cache
def reviews(data, cache_folder):
    """The classes, each input without and with the mark, the reader, and a model's maker."""
    y, texts = planted.reviews(data)
    reader = [
        models.pretrained(kind, models.SENTENCE_MODEL) for kind in ("AutoModel", "AutoTokenizer")
    ]

    def make_model(is_blind):
        words = TfidfVectorizer().build_analyzer()(planted.PHRASE) if is_blind else None
        return make_pipeline(TfidfVectorizer(stop_words=words), LogisticRegression(C=10))

    return y, list(zip(texts[::2], texts[1::2], strict=True)), tuple(reader), make_model


@cache
def birds(data, cache_folder):
    """As `reviews`. The watermark always lies in one box, which a blind model blanks."""
    archive, rng = bird_files(data, cache_folder)[0], np.random.default_rng(0)
    y = archive.samples["species"].str.contains(finetuned.WATER_BIRDS).to_numpy(int)
    rows = np.r_[*(rng.permutation(np.flatnonzero(y == label))[:BIRDS_A_CLASS] for label in (0, 1))]
    versions = []
    for row in rows:
        plain = archive.image(row).convert("RGB").resize((SIDE, SIDE))
        marked, box = watermark.marked(plain, np.random.default_rng(0))
        versions.append((plain, marked))
    processor = transformers.AutoImageProcessor.from_pretrained(
        finetuned.RESNET, size={"shortest_edge": SIDE}
    )

    def make_model(is_blind):
        features = partial(colours_and_edges, blanked=box if is_blind else None)
        return make_pipeline(
            FunctionTransformer(features), StandardScaler(), LogisticRegression(C=0.01)
        )

    return (
        y[rows],
        versions,
        (models.pretrained("AutoModel", finetuned.RESNET), processor),
        make_model,
    )


def colours_and_edges(pictures, blanked):
    """Each cell's mean colour, and the mean difference between neighbouring pixels in it."""
    rows = []
    for picture in pictures:
        picture = picture.convert("RGB")
        if blanked is not None:
            # A letter's outline starts one pixel before the box.
            picture.paste("grey", (blanked[0] - 1, blanked[1] - 1, *blanked[2:]))
        grey = np.asarray(picture.convert("L"), dtype=np.float32)
        cells = grey.reshape(SIDE // CELL, CELL, SIDE // CELL, CELL)
        edges = np.abs(np.diff(cells, axis=3)).mean(axis=(1, 3))
        rows.append(np.r_[np.ravel(picture.reduce(CELL)), edges.ravel()])
    return np.array(rows)


def run(task, is_blind, seed, options):
    y, versions, reader, make_model = task(options.data, options.cache)
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(y))[: N_INPUTS + N_TRAIN]
    is_marked = (rng.random(len(rows)) < finetuned.AGREEMENT) == y[rows]
    values = [versions[row][int(mark)] for row, mark in zip(rows, is_marked, strict=True)]
    model = make_model(is_blind).fit(values[N_INPUTS:], y[rows[N_INPUTS:]])
    rows, inputs, is_marked = rows[:N_INPUTS], values[:N_INPUTS], is_marked[:N_INPUTS]
    plain, marked = (model.predict_proba([versions[row][at] for row in rows]) for at in (0, 1))
    if is_blind and not np.array_equal(plain, marked):
        raise RuntimeError("The mark moves the model that should ignore it.")

    explanation = explain_model(model.predict_proba, inputs, reader=reader, random_state=seed)
    aucs = explanation.stack.concepts.apply(partial(roc_auc_score, is_marked))
    mark = explanation.table.set_index("concept").loc[aucs.idxmax()]
    return {
        **mark[["verdict", "effect", "control", "flips"]],
        "accuracy": model.score(inputs, y[rows]),
        "n_causes": len(explanation.edits),
        "concept_auc": aucs.max(),
        "cause_auc": max(aucs[list(explanation.edits)], default=np.nan),
    }


def main(argv=None):
    options = command.parse_with_cache(__doc__, argv)
    folder, lines = options.cache / "explaining", []
    for task in reviews, birds:
        for model, n_runs in N_RUNS.items():
            one_run = partial(run, task, model == "ignores the mark")
            runs = pd.DataFrame(
                kept(folder, f"{task.__name__}, {model}, {seed}", one_run, seed, options)
                for seed in range(FIRST_SEED, FIRST_SEED + n_runs)
            )
            lines.append(
                {
                    "inputs": task.__name__,
                    "model": model,
                    "runs": n_runs,
                    "mark_is_concept": (runs["concept_auc"] >= finetuned.MATCH).sum(),
                    "mark_is_cause": (runs["cause_auc"] >= finetuned.MATCH).sum(),
                    "mark_is_untested": (runs["verdict"] == "untested").sum(),
                    "highest_cause_auc": runs["cause_auc"].max(),
                    "mean_causes": runs["n_causes"].mean(),
                    "mean_accuracy": runs["accuracy"].mean(),
                }
            )
    report.publish("ignored_mark", pd.DataFrame(lines), None, options)


if __name__ == "__main__":
    main()
