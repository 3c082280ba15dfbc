"""Five concepts a class: agreement with the black box, beside random directions and L1 regression.

An AnyCBM is fitted on the training rows, and `class_rules` gets the test rows. The peers get the
same standardised concepts and rows, and the largest C that leaves five concepts a class on
average. Only their last fit is timed, and not the search for C.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import scale

from benchmarks.common import command, phrases, report, token_rows
from benchmarks.common.cached import load_cebab, load_cub
from benchmarks.common.timing import timed
from skanycbm import AnyCBMClassifier, ConceptDictionary, class_rules
from skanycbm._anycbm.rules.study import split_rows

MOST_CONCEPTS, N_CONCEPTS, N_LABELLED = 5, 256, 1500


def dictionary_table(tokens, samples, seed):
    chosen = token_rows.of_samples(tokens, samples)
    return ConceptDictionary(N_CONCEPTS, random_state=seed).fit(chosen).label(chosen)


def bird_cases(options, seed):
    """Each case's name, head, training rows, table, test rows and their groups."""
    cached, birds = load_cub(options.data), token_rows.load_birds(options.data, options.cache)
    X, train = cached.stack["final"], np.flatnonzero(cached.samples["split"] == "train")
    few = np.sort(np.random.default_rng(0).permutation(train)[:N_LABELLED])
    from_phrases = phrases.score_pictures(
        [birds.inputs[row] for row in few], phrases.birds(list(birds.truth)), options.cache
    )
    tables = {
        "true concepts": (train, cached.train.concepts),
        "phrases": (few, from_phrases),
        "patch concepts": (train, dictionary_table(birds.tokens, train, seed)),
    }
    for name, (rows, table) in tables.items():
        yield f"CUB-100, {name}", cached.head, X[rows], table, cached.test["final"], None


def review_cases(options, seed):
    cached, reviews = load_cebab(options.data), token_rows.load_reviews(options.data, options.cache)
    train = np.flatnonzero(reviews.samples["split"] == "train")
    rows, is_test = reviews.samples["row"].to_numpy()[train], cached.samples["split"] == "test"
    tables = {
        "true concepts": cached.stack[rows].concepts,
        "token concepts": dictionary_table(reviews.tokens, train, seed),
    }
    X, groups = cached.stack["cls"], cached.samples["original_id"][is_test].to_numpy()
    for head in "sst2", "stars":
        for name, table in tables.items():
            yield f"CEBaB {head}, {name}", cached.heads[head], X[rows], table, X[is_test], groups


def l1_fit(solver, C, features, answers):
    """The model, and its number of concepts for each class."""
    model = LogisticRegression(C=C, l1_ratio=1, solver=solver, random_state=0)
    if solver == "liblinear":
        model = OneVsRestClassifier(model)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        parts = getattr(model.fit(features, answers), "estimators_", [model])
    return model, sum(np.count_nonzero(part.coef_) for part in parts) / len(model.classes_)


def l1_peers(model, X, groups, seed):
    features, answers = scale(model.transform(X)), model.intervene(X, {}, residual="keep")
    codes = None if groups is None else pd.factorize(groups)[0]
    fit, held = split_rows(len(X), codes, np.random.default_rng(seed), "X")
    measures = {}
    for solver in "liblinear", "saga":
        low, high = 1e-3, 1.0
        for _ in range(7):
            C = (low * high) ** 0.5
            seconds, (peer, size) = timed(l1_fit, solver, C, features[fit], answers[fit])
            if size <= MOST_CONCEPTS:
                measures[solver] = peer.score(features[held], answers[held])
                measures[f"{solver}_s"] = seconds
            low, high = (C, high) if size <= MOST_CONCEPTS else (low, C)
    return measures


def main(argv=None):
    options, records = command.parse_with_cache(__doc__, argv), []
    for seed in options.seeds:
        for name, head, X, table, new, groups in (
            *bird_cases(options, seed),
            *review_cases(options, seed),
        ):
            model = AnyCBMClassifier(head, random_state=seed).fit(X, concepts=table)
            seconds, rules = timed(
                partial(class_rules, groups=groups, random_state=seed), model, new
            )
            explain = partial(model.explain, additive=True)
            line = {"case": name, "fidelity": rules.fidelity, "random": rules.random_fidelity}
            line |= {"seconds": seconds, "additive_s": timed(explain, new[:1])[0]}
            if seed == options.seeds[0]:
                line |= {"first_fidelity": rules.fidelity} | l1_peers(model, new, groups, seed)
            records.append(line)
    summary = report.summarise(records, ["case"], list(pd.DataFrame(records))[1:])
    report.publish("rules", summary.dropna(axis=1, how="all"), None, options, digits=3)
    return summary


if __name__ == "__main__":
    main()
