"""The checkout beside an earlier commit: the same jobs, in two processes that take turns.

Run as ``python -m benchmarks.speed.regressions DATA``. It needs the git history.
"""

import time
from functools import lru_cache, partial
from itertools import product

import numpy as np
import pandas as pd

from benchmarks.common.command import ROOT, parser_for
from benchmarks.common.earlier import RELEASE, process_at, process_for
from benchmarks.common.timing import made_up, timed

TABLES = "concepts", "concepts_per_image"
USES = "rules", "additive effects", "corrections", "shortcuts", "eraser", "dictionary"

# The jobs import the package themselves, since each process first chooses which copy it gets.


def default_fit(data, table, seed):
    """The seconds, the concept ROC AUC and the accuracy on CUB-100's test rows."""
    from benchmarks.common.cached import load_cub
    from skanycbm import AnyCBMClassifier, concept_scorer

    cub = load_cub(data, table)
    seconds, model = timed(AnyCBMClassifier(cub.head, random_state=seed).fit, cub.train)
    return seconds, concept_scorer(model, cub.test), model.score(cub.test, cub.y_test)


def study_of_cub(data, table, seed):
    from benchmarks.common.cached import load_cub

    return _study(load_cub(data, table).train, None, "auto", seed)


def study_of_cebab(data, seed):
    """Categories with blanks."""
    from benchmarks.common.cached import load_cebab

    return _study(load_cebab(data).stack[:6000], None, "auto", seed)


def study_of_shape(n_samples, n_features, n_concepts, C, blanks, seed):
    X, labels = _made_up(n_samples, n_features)
    labels = labels[:, :n_concepts]
    is_blank = np.random.default_rng(0).random(labels.shape) < blanks
    return _study(X, np.where(is_blank, np.nan, labels), C, seed)


def probe_of_shape(n_samples, n_features, n_concepts, C, seed):
    from skanycbm import ConceptProbe

    X, labels = _made_up(n_samples, n_features)
    probe = ConceptProbe(C=C, random_state=seed)
    seconds, _ = timed(probe.fit, X, labels[:, :n_concepts])
    return seconds, probe.score(X, labels[:, :n_concepts]), np.nan


def use_of_cub(data, use, seed):
    """The seconds of something that users do with a fitted AnyCBM, or with its rows."""
    import skanycbm

    cub, model = _fitted(data)
    X, y, table = cub.test["final"], cub.y_test, cub.test.concepts
    calls = {
        "rules": lambda: skanycbm.class_rules(model, X, random_state=seed),
        "additive effects": lambda: [model.explain(X[[row]], additive=True) for row in range(20)],
        "corrections": lambda: model.intervene(X, corrections=table, residual="keep"),
        "shortcuts": lambda: skanycbm.find_shortcuts(cub.head, X, y, concepts=table.iloc[:, :10]),
        "eraser": lambda: skanycbm.ConceptEraser().fit(X, y, concepts=table.iloc[:, :3]),
        "dictionary": lambda: skanycbm.ConceptDictionary(64, random_state=seed).fit(X).label(X),
    }
    return timed(calls[use])[0], np.nan, np.nan


@lru_cache(maxsize=1)
def _fitted(data):
    from benchmarks.common.cached import load_cub
    from skanycbm import AnyCBMClassifier

    cub = load_cub(data, "concepts_per_image")
    model = AnyCBMClassifier(cub.head, random_state=0)
    return cub, model.fit(cub.train["final"], concepts=cub.train.concepts)


@lru_cache(maxsize=1)
def _made_up(n_samples, n_features):
    return made_up(np.random.default_rng(0), n_samples, n_features, 100)


def _study(X, labels, C, seed):
    from skanycbm import ConceptProbe, probe_layers

    study = partial(probe_layers, X, labels, probe=ConceptProbe(C=C), random_state=seed)
    seconds, result = timed(study)
    return seconds, result.table["score"].mean(), np.nan


def fits(data):
    return {f"AnyCBM, CUB-100, {table}": partial(default_fit, data, table) for table in TABLES}


def probes(data):
    jobs = {f"study, CUB-100, {table}": partial(study_of_cub, data, table) for table in TABLES}
    jobs["study, CEBaB"] = partial(study_of_cebab, data)
    for n, d in product([500, 3000, 20_000], [384, 4096]):
        for k in 1, 5, 20, 100:
            jobs[f"study, {n} × {d}, {k}"] = partial(study_of_shape, n, d, k, 0.01, 0)
        for k in 1, 20, 100:
            jobs[f"probe, {n} × {d}, {k}"] = partial(probe_of_shape, n, d, k, 0.1)
    jobs["study, 6000 × 4096, 1, auto"] = partial(study_of_shape, 6000, 4096, 1, "auto", 0)
    jobs["study, 3000 × 384, 100, blanks"] = partial(study_of_shape, 3000, 384, 100, 0.01, 0.3)
    return jobs


def uses(data):
    return {f"{use}, CUB-100": partial(use_of_cub, data, use) for use in USES}


JOBS = {job.__name__: job for job in (fits, probes, uses)}


def compare(job, processes, repeats):
    """Each side's median seconds and mean scores, after one run that warms it up."""
    runs = [[], []]
    for seed in [0, *range(repeats)]:
        for side, process in zip(runs, processes, strict=True):
            # Idle BLAS and OpenMP threads spin for a moment, and would be charged to the next side.
            time.sleep(0.15)
            side.append(process.submit(job, seed).result())
    runs = np.array(runs)[:, 1:]
    (now, before), scores = np.median(runs[..., 0], axis=1), runs[..., 1:].mean(axis=1)
    return {
        "seconds": now,
        "seconds_before": before,
        "ratio": before / now,
        "auc": scores[0, 0],
        "auc_before": scores[1, 0],
        "accuracy": scores[0, 1],
        "accuracy_before": scores[1, 1],
    }


def main(argv=None):
    parser = parser_for(__doc__)
    parser.add_argument("--commit", default=RELEASE, help="default: the last release")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args(argv)
    options.out.mkdir(parents=True, exist_ok=True)
    with process_for(ROOT) as now, process_at(options.commit) as before:
        for name in options.jobs:
            rows = []
            for case, job in JOBS[name](options.data).items():
                rows.append({"case": case} | compare(job, (now, before), options.repeats))
                print(f"{case}: {rows[-1]['ratio']:.2f}×", flush=True)
            table = pd.DataFrame(rows).round(4)
            table.to_csv(options.out / f"regressions_{name}.csv", index=False)
            print(table.to_string(index=False))


if __name__ == "__main__":
    main()
