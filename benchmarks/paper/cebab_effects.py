"""Corrections against people's real edits: CEBaB's ICaCE error on two heads.

A pair is a review and a person's rewrite of it that changes one aspect. Each method estimates the
change in the black box's class probabilities from the review, the aspect and its new value alone.
"""

from itertools import product

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from tqdm.auto import tqdm

from benchmarks.common import baselines, command, report
from benchmarks.common.cached import load_cebab
from benchmarks.common.cebab_pairs import MEASURES, TITLES, Pairs, one_hot
from skanycbm import AnyCBMRegressor, ConceptProbe

CANDIDATES = [
    {"training": "sequential", "decoder_hidden_layer_sizes": decoder, "intervention_prob": swap}
    | more
    for more, (decoder, swap) in product(
        [
            {"encoder_hidden_layer_sizes": (), "C": 0.1, "max_iter": 6},
            {"dropout": 0.0},
            {"dropout": 0.0, "max_iter": 25, "alpha": 0.5},
        ],
        [((16,), 0.0), ((64,), 0.25)],
    )
]


class Experiment:
    def __init__(self, options):
        cebab, self.tiny = load_cebab(options.data), options.tiny
        step = 20 if self.tiny else 1
        rows = np.flatnonzero(cebab.samples["split"] == "train")[::step]
        self.train, self.heads = cebab.stack[rows], cebab.heads
        self.groups = cebab.samples["original_id"].to_numpy()[rows]
        self.dev, self.test = Pairs(cebab, "dev", step), Pairs(cebab, "test", step)

    def fit(self, seed, parameters):
        """ψc and ψy never see the head, so one fit serves both; `ours` puts each in place."""
        parameters = parameters | ({"max_iter": 2} if self.tiny else {})
        model = AnyCBMRegressor(random_state=seed, **parameters)
        return model.fit(self.train, groups=self.groups)

    def ours(self, model, head, residual, pairs):
        model.set_params(head=lambda cls: softmax(self.heads[head](cls), axis=1))
        after = model.intervene(pairs.X, list(pairs.edits), pairs.edits, residual=residual)
        return pairs.errors(head, after - pairs.before[head])

    def choose(self, seed):
        """For each head, the candidate and residual with the least error on the dev pairs."""
        trials = []
        for index, parameters in enumerate(tqdm(CANDIDATES[:: 8 if self.tiny else 1], desc="dev")):
            model = self.fit(seed, parameters)
            for head, residual in product(self.heads, ["drop", "keep"]):
                trials.append(
                    (self.ours(model, head, residual, self.dev)["l2"], head, index, residual)
                )
        return {head: min(t for t in trials if t[1] == head)[2:] for head in self.heads}

    def others(self, seed):
        """Each baseline's estimate on the test pairs."""
        X, cells, test = (
            self.train["cls"].astype(np.float32),
            one_hot(self.train.concepts),
            self.test,
        )
        probe = ConceptProbe(random_state=seed).fit(self.train, groups=self.groups)
        aspects = one_hot(pd.DataFrame(probe.predict(test.X)))
        # The plain torch baselines take no blanks, so the probe fills them in.
        filled = np.where(np.isnan(cells), probe.transform(X), cells)
        epochs = 1 if self.tiny else 15
        recipe = baselines.Recipe(epochs, 0.1, seed).fit(X, filled)
        decoded = recipe.decode(test.edit(recipe.transform(test.X)))
        for name, head in self.heads.items():
            classes, before = head(X).argmax(axis=1), test.before[name]
            yield name, "No effect", np.zeros_like(before)
            learner = LogisticRegression().fit(np.nan_to_num(cells), classes).predict_proba
            yield name, "S-Learner", learner(test.edit(aspects)) - learner(aspects)
            cbm = baselines.CBM(epochs, 128, before.shape[1], seed).fit(X, filled, classes)
            yield (
                name,
                "CBM",
                softmax(cbm.logits(test.edit(cbm.transform(test.X))), axis=1) - before,
            )
            yield name, "AnyCBM, authors' recipe", softmax(head(decoded), axis=1) - before

    def records(self, seed, chosen):
        for head, method, estimate in self.others(seed):
            yield head, method, self.test.errors(head, estimate)
        default = self.fit(seed, {})
        for head, (index, residual) in chosen.items():
            yield head, "AnyCBM, defaults", self.ours(default, head, "drop", self.test)
            yield (
                head,
                "AnyCBM, defaults, residual kept",
                self.ours(default, head, "keep", self.test),
            )
            tuned = self.fit(seed, CANDIDATES[index])
            yield head, "AnyCBM, chosen on dev", self.ours(tuned, head, residual, self.test)


def main(argv=None):
    parser = command.parser_for(__doc__, offers_tiny=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    options = parser.parse_args(argv)
    experiment = Experiment(options)
    chosen = experiment.choose(options.seeds[0])
    for head, (index, residual) in chosen.items():
        print(f"{TITLES[head]}: chose {CANDIDATES[index]} with residual={residual!r}")
    records = [
        {"head": TITLES[head], "method": method} | errors
        for seed in tqdm(options.seeds, unit="seed")
        for head, method, errors in experiment.records(seed, chosen)
    ]
    summary = report.summarise(
        sorted(records, key=lambda r: r["head"]), ["head", "method"], MEASURES
    )
    report.publish(
        "cebab_effects", summary, report.dots(summary, "head", ["l2"]), options, digits=3
    )
    return summary


if __name__ == "__main__":
    main()
