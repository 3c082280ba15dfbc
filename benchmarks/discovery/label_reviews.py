"""Concepts from eight phrases on CEBaB, against the crowd workers' labels."""

from functools import partial

import numpy as np
from scipy.special import softmax

from benchmarks.common import command, phrases, report
from benchmarks.common.cached import load_cebab
from benchmarks.common.cebab_pairs import TITLES, Pairs
from benchmarks.common.phrases import as_columns
from benchmarks.common.publishers.cebab import read_cebab
from benchmarks.discovery.label_scores import aucs, read_from
from skanycbm import AnyCBMRegressor, label_concepts

N_LABELLED = 400
HUMAN_SIZES = 50, 100, 200, 400, 800, 1600


def icace_error(model, cebab, head, pairs, residual):
    model.set_params(head=lambda cls: softmax(cebab.heads[head](cls), axis=1))
    after = model.intervene(pairs.X, corrections=as_columns(pairs.edits), residual=residual)
    return pairs.errors(head, after - pairs.before[head])["l2"]


def effects(cebab, X, table, groups, seed):
    """Each head's error on the test pairs, with the residual kept or not as the dev pairs say."""
    model = AnyCBMRegressor(random_state=seed).fit(X, concepts=table, groups=groups)
    dev, test = Pairs(cebab, "dev", 1), Pairs(cebab, "test", 1)
    for head, title in TITLES.items():
        residual = min(["drop", "keep"], key=partial(icace_error, model, cebab, head, dev))
        yield title, icace_error(model, cebab, head, test, residual)


def measures(cebab, texts, options, seed):
    X, truth = cebab.stack["cls"].astype(np.float32), as_columns(cebab.stack.concepts)
    train, test = (np.flatnonzero(cebab.samples["split"] == name) for name in ("train", "test"))
    how = {"model": options.model, "memory": options.memory, "random_state": seed}
    table = label_concepts([texts[r] for r in train], phrases.REVIEWS, max_rows=N_LABELLED, **how)
    table = table.set_axis(train).dropna()
    rows, groups = table.index, cebab.samples["original_id"].to_numpy()
    yield "the labeler's AUC", aucs(table, truth.loc[rows]).mean()
    read = aucs(read_from(X[rows], table, X[test], seed), truth.loc[test]).mean()
    yield f"AUC on test rows, from {N_LABELLED} model-labelled rows", read

    order, curve = np.random.default_rng(seed).permutation(train), []
    for few in (order[:size] for size in HUMAN_SIZES):
        curve.append(aucs(read_from(X[few], truth.loc[few], X[test], seed), truth.loc[test]).mean())
        yield f"the same, from people's labels of {len(few)} rows", curve[-1]
    yield (
        "rows of people's labels that it is worth",
        np.exp(np.interp(read, curve, np.log(HUMAN_SIZES))),
    )

    for source, labels in ("model-labelled", table), ("people's labels", truth.loc[rows]):
        for head, error in effects(cebab, X[rows], labels, groups[rows], seed):
            yield f"ICaCE error, {head}, {source}", error


def main(argv=None):
    options = command.parse_labelling(__doc__, argv, phrases.ENTAILMENT_MODEL)
    cebab, texts = load_cebab(options.data), read_cebab(options.data).texts
    lines = [line for seed in options.seeds for line in measures(cebab, texts, options, seed)]
    summary = report.summarise_named(lines, "measure")
    report.publish("label_reviews", summary, None, options, digits=3)
    return summary


if __name__ == "__main__":
    main()
