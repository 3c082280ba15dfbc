"""`teach`, with the data sets' labels standing in for the person.

Screens are drawn from training rows, and the reading is scored on test rows. The given columns are
those of `label_concepts`. The waiting time is that of the server, with 100,000 rows on disk.
"""

import json
import tempfile
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.common import command, phrases, report, token_rows
from benchmarks.common.cached import load_cebab, load_cub
from benchmarks.common.phrases import as_columns
from benchmarks.common.publishers import cebab
from benchmarks.common.timing import timed
from skanycbm import LayerStack, label_concepts, teach
from skanycbm._data.embeddings import Embeddings
from skanycbm._pages.teach.learner import Learner
from skanycbm._pages.teach.lessons import CONFIRMED, Lesson, Screen

SCREENS = 0, 1, 2, 4, 8
N_BIRDS, N_REVIEWS, GOOD, BAD = 1500, 400, 0.8, 0.6


def birds(options, split):
    """The rows to teach on with their given table and truth, and those to score on with theirs."""
    cached, paths = load_cub(options.data), token_rows.bird_files(options.data, options.cache)[1]
    X, truth = cached.stack["final"].astype(np.float32), cached.stack.concepts
    order = np.random.default_rng(0).permutation(np.flatnonzero(cached.samples["split"] == "train"))
    rows, new = np.sort(order[:N_BIRDS]), order[N_BIRDS:]
    if split == "test":
        new = np.flatnonzero(cached.samples["split"] == "test")
    given = phrases.score_pictures(
        [paths[row] for row in rows], phrases.birds(list(truth)), options.cache
    )
    return X[rows], given, truth.iloc[rows], X[new], truth.iloc[new]


def reviews(options, split):
    cached = load_cebab(options.data)
    texts = cebab.read_cebab(options.data).texts
    rows, new = (np.flatnonzero(cached.samples["split"] == name) for name in ("train", split))
    given = label_concepts(
        [texts[row] for row in rows],
        phrases.REVIEWS,
        model=phrases.ENTAILMENT_MODEL,
        max_rows=N_REVIEWS,
        memory=options.cache / "labels",
        random_state=0,
    )
    X, truth = cached.stack["cls"].astype(np.float32), as_columns(cached.stack.concepts)
    return X[rows], given, truth.iloc[rows], X[new], truth.iloc[new]


def taught(learner, lesson, truth):
    """Yield after each of `SCREENS`. A blank in the truth is "can't tell"."""
    for count in range(max(SCREENS) + 1):
        if count in SCREENS:
            yield count
        offer = learner.offer(lesson)
        tests = lesson.digest if offer.is_test else None
        lesson.screens.append(Screen(count, offer.rows, truth[offer.rows], offer.top, tests))


def auc(truth, scores):
    is_known = ~np.isnan(truth) & ~np.isnan(scores)
    return roc_auc_score(truth[is_known], scores[is_known])


def curves(X, given, truth, X_new, truth_new, seed):
    """Each concept's AUC on new rows as screens are answered, from its column and from nothing."""
    learner = Learner(Embeddings(X), given, seed)
    scaled = learner.scaled(X_new)
    for name in truth_new.columns[truth_new.nunique() > 1]:
        answers, new = truth[name].to_numpy(float), truth_new[name].to_numpy(float)
        lessons = {"phrases": Lesson(name, name, "digest"), "nothing": Lesson(name)}
        for start, lesson in lessons.items():
            read, line = learner.probe(lesson.column)(scaled), {"start": start, "seed": seed}
            for count in taught(learner, lesson, answers):
                line[f"after_{count}"] = auc(new, learner.posterior(lesson)(scaled, read))
            if start == "phrases":
                quality = auc(answers, given[name].to_numpy())
                is_confirmed = lesson.summary()["verdict"] == CONFIRMED
                line["good_confirmed"] = is_confirmed if quality > GOOD else np.nan
                line["bad_confirmed"] = is_confirmed if quality < BAD else np.nan
            yield line


def false_alarms(X, given, truth, seed):
    """Each column's rows are shuffled, so that it is unrelated to the answers."""
    shuffled = given.sample(frac=1, random_state=seed).reset_index(drop=True)
    learner, confirmed = Learner(Embeddings(X), shuffled, seed), []
    for name in given:
        list(taught(learner, lesson := Lesson(name, name, "digest"), truth[name].to_numpy(float)))
        confirmed.append(lesson.summary()["verdict"] == CONFIRMED)
    return np.mean(confirmed)


def waits(options):
    """The seconds from submitting a screen to having the next, and from opening a concept."""
    X, given, *_ = reviews(options, "test")
    rows, rng = np.arange(100_000) % len(X), np.random.default_rng(0)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with tempfile.TemporaryDirectory() as folder:
        LayerStack({"cls": X[rows]}, ids=range(len(rows))).save(Path(folder, "layers"))
        many, table = (
            LayerStack.open(Path(folder, "layers")),
            given.iloc[rows].reset_index(drop=True),
        )
        texts, path = [f"Review {row}" for row in rows], Path(folder, "teaching.db")
        with teach(many, table, texts=texts, path=path, open_browser=False) as page:

            def ask(address, body=None):
                data, kind = (
                    body and json.dumps(body).encode(),
                    {"Content-Type": "application/json"},
                )
                with opener.open(urllib.request.Request(page.url + address, data, kind)) as reply:
                    return json.load(reply)

            for name in given:
                seconds, lesson = timed(ask, f"lesson?name={name}")
                yield {"wait": "a concept opens", "seconds": seconds}
                for _ in range(max(SCREENS)):
                    shown = [case["row"] for case in lesson["cases"]]
                    answers = rng.integers(2, size=24).tolist()
                    body = {"name": name, "rows": shown, "answers": answers}
                    seconds, lesson = timed(ask, "submit", body)
                    yield {"wait": "the next screen", "seconds": seconds}


def main(argv=None):
    options, records = command.parse_with_cache(__doc__, argv, ["quality", "waits"]), []
    if "quality" in options.jobs:
        for title, load in ("CUB-100", birds), ("CEBaB", reviews):
            data = load(options, "test")
            for seed in options.seeds:
                means = pd.DataFrame(curves(*data, seed)).set_index("start").astype(float)
                means = means.groupby("start", sort=False).mean().drop(columns="seed")
                means.loc["phrases", "unrelated_confirmed"] = false_alarms(*data[:3], seed)
                records += means.reset_index().assign(data=title).to_dict("records")
        summary = report.summarise(records, ["data", "start"], list(means))
        report.publish("teaching", summary, None, options, digits=3)
    if "waits" in options.jobs:
        summary = pd.DataFrame(waits(options)).groupby("wait")["seconds"].agg(["median", "max"])
        report.publish("teaching_waits", summary.reset_index(), None, options, digits=3)


if __name__ == "__main__":
    main()
