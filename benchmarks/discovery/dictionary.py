"""A dictionary of 256 concepts beside Overcomplete's and random directions: quality and time.

"Best unit" is the ROC AUC of the one concept that best matches a true concept on the training
samples. Every setting of a peer is scored on dev samples, and the best ones are then run with
each seed and reported on test samples.
"""

import time
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from benchmarks.common import command, report, token_rows
from benchmarks.common.timing import timed
from skanycbm import ConceptDictionary

N_CONCEPTS = 256
EQUAL = 0.005
"""A peer whose best unit is within this of ours on the dev samples is of equal quality."""


def auc_matrix(scores, truth):
    """Of each column of scores, for each true concept, ``(n_true, n_columns)``."""
    aucs, all_ranks = [], rankdata(scores, axis=0)
    for column in truth.T:
        is_known = ~np.isnan(column)
        ranks = all_ranks if is_known.all() else rankdata(scores[is_known], axis=0)
        has = column[is_known] == 1
        aucs.append((ranks[has].mean(axis=0) - (has.sum() + 1) / 2) / (~has).sum())
    return np.array(aucs)


class Task:
    def __init__(self, data):
        self.stack, self.layer = data.tokens, data.tokens[data.tokens.names[0]]
        self.split, self.truth = data.samples["split"].to_numpy(), data.truth.to_numpy(float)
        self.real, self.samples = np.flatnonzero(~self.stack.tokens["special"]), self.stack.groups
        related = pd.factorize(data.samples.get("original_id", data.samples.index))[0]
        self.train = self.real[self.split[self.samples[self.real]] == "train"]
        self.groups = related[self.samples[self.train]]

    def strongest(self, score):
        """Each sample's highest score for each concept."""
        bounds = np.r_[0, np.bincount(self.samples[self.real]).cumsum()]
        highest = []
        for start in range(0, len(bounds) - 1, 64):
            edges = bounds[start : start + 65]
            scores = score(self.layer[self.real[edges[0] : edges[-1]]])
            highest += [
                scores[first:last].max(axis=0) for first, last in pairwise(edges - edges[0])
            ]
        return np.array(highest)

    def best_unit(self, score):
        scores = self.strongest(score)
        aucs = {
            name: auc_matrix(scores[self.split == name], self.truth[self.split == name])
            for name in ("train", "dev", "test")
        }
        chosen = aucs.pop("train").argmax(axis=1)
        return {
            name: matrix[np.arange(len(matrix)), chosen].mean() for name, matrix in aucs.items()
        }

    def stability(self, fit, scoring, seed):
        """As `stability_`, but with a peer's own scores."""
        is_first = np.random.default_rng(seed).permutation(self.groups.max() + 1)[self.groups] % 2
        rows = self.layer[self.train[:: len(self.train) // 8192]]
        first, second = (
            fit(self.layer, self.train[is_first == half], N_CONCEPTS, 2 * seed + half)[scoring](
                rows
            )
            for half in (0, 1)
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            correlations = np.corrcoef(first.T, second.T)[:N_CONCEPTS, N_CONCEPTS:]
        return np.nan_to_num(correlations).max(axis=1).mean()


def ours(task, seed):
    rows = task.stack[task.train]
    time.sleep(0.3)
    dictionary = ConceptDictionary(N_CONCEPTS, random_state=seed)
    seconds, _ = timed(partial(dictionary.fit, groups=task.groups), rows)
    measures = {"seconds": seconds, "stability": dictionary.stability_.mean()}
    return measures | task.best_unit(dictionary.transform)


def peer(task, fit, seed, only=None):
    time.sleep(0.3)
    seconds, scorings = timed(fit, task.layer, task.train, N_CONCEPTS, seed)
    return [
        {"scoring": name, "seconds": seconds} | task.best_unit(score)
        for name, score in scorings.items()
        if only in (None, name)
    ]


def chosen_settings(task, level):
    """Of each peer: its best, its best with its own sparse codes, and its fastest at `level`."""
    from benchmarks.discovery.dictionary_peers import SETTINGS

    tried = pd.DataFrame(
        {"method": fit.__name__, "settings": settings} | measures
        for fit, settings in SETTINGS
        for measures in peer(task, partial(fit, **settings), 0)
    )
    print(tried.drop(columns="test").round(3).to_string(), flush=True)
    fits = {fit.__name__: fit for fit, _ in SETTINGS}
    for method, trials in tried.groupby("method", sort=False):
        choices = {
            "best": trials.nlargest(1, "dev"),
            "best with sparse codes": trials[trials["scoring"] == "codes"].nlargest(1, "dev"),
            "fastest of equal quality": trials[trials["dev"] >= level].nsmallest(1, "seconds"),
        }
        for choice, lines in choices.items():
            for line in lines.itertuples():
                name = {"method": method, "choice": choice, "settings": f"{line.settings}"}
                yield name, partial(fits[method], **line.settings), line.scoring


def compare(task, seeds):
    ours(task, 0)
    named = {"method": "ConceptDictionary", "choice": "default", "settings": "", "scoring": ""}
    records = [named | ours(task, seed) for seed in seeds]
    level = np.mean([record["dev"] for record in records]) - EQUAL
    for name, fit, scoring in chosen_settings(task, level):
        for seed in seeds:
            (measures,) = peer(task, fit, seed, scoring)
            stability = task.stability(fit, scoring, seed) if seed == seeds[0] else np.nan
            records.append(name | measures | {"stability": stability})
    return records


def main(argv=None):
    options, records = command.parse_with_cache(__doc__, argv), []
    for title, load in ("CUB-100", token_rows.load_birds), ("CEBaB", token_rows.load_reviews):
        task = Task(load(options.data, options.cache))
        records += [{"data": title} | record for record in compare(task, options.seeds)]
    keys = ["data", "method", "choice", "settings", "scoring"]
    summary = report.summarise(records, keys, ["dev", "test", "stability", "seconds"])
    report.publish("dictionary", summary, None, options, digits=3)
    return summary


if __name__ == "__main__":
    main()
