"""Corrections inside the SST-2 DistilBERT itself, against people's real edits of CEBaB's reviews.

An AnyCBM without a head is attached after each block in turn. Block and strength are chosen on dev
pairs, and the error is that of `benchmarks.paper.cebab_effects`.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import softmax
from tqdm.auto import tqdm

from benchmarks.common import command, report
from benchmarks.common.cached import load_cebab
from benchmarks.common.models import TEXT_MODEL, pretrained
from benchmarks.common.publishers.cebab import read_cebab
from benchmarks.common.token_rows import BLOCKS, block_means
from skanycbm import AnyCBMRegressor, extract_layers

SETTINGS = {"training": "sequential", "dropout": 0.0, "decoder_hidden_layer_sizes": (16,)}
"""Those that `benchmarks.paper.cebab_effects` chose on dev pairs for this model's head."""

STRENGTHS = 1, 2
N_DEV_PAIRS = 500


class Experiment:
    def __init__(self, options):
        self.options, self.cebab = options, load_cebab(options.data)
        self.texts = np.array(read_cebab(options.data).texts, dtype=object)
        self.net = pretrained("AutoModelForSequenceClassification", TEXT_MODEL)
        self.tokenizer = pretrained("AutoTokenizer", TEXT_MODEL)
        cls = self.cebab.stack["cls"].astype(np.float32)
        self.before = softmax(self.cebab.heads["sst2"](cls), axis=1)
        self.train = np.flatnonzero(self.cebab.samples["split"] == "train")[
            :: 200 if options.tiny else 1
        ]

    def layers(self):
        """Each block's mean over tokens, and the last block's first token, which the head takes."""
        cache_folder = None if self.options.tiny else self.options.cache
        means = block_means(self.texts[self.train], cache_folder)
        for block, name in list(enumerate(means.names, 1))[4 * self.options.tiny :]:
            yield block, "mean", means[name]
        yield len(means.names), "first", self.cebab.stack["cls"][self.train]

    def fit(self, X):
        groups = self.cebab.samples["original_id"].to_numpy()[self.train]
        concepts = self.cebab.stack[self.train].concepts
        return AnyCBMRegressor(random_state=0, **SETTINGS).fit(X, concepts=concepts, groups=groups)

    def error(self, pairs, model=None, block=None, pool=None, strength=0):
        after = self.before[pairs["row"]]
        if model is not None:
            edits = {a: pairs["value"].where(pairs["concept"] == a) for a in model.concept_groups_}
            where = {"layer": f"{BLOCKS}.{block - 1}", "pool": pool}
            with model.attach(self.net, edits, strength=strength, **where):
                logits = extract_layers(
                    self.net, self.texts[pairs["row"]], "classifier", tokenizer=self.tokenizer
                )
            after = softmax(logits["classifier"], axis=1)
        return np.linalg.norm(after - self.before[pairs["edited_row"]], axis=1).mean()


def draw(table):
    figure = Figure(figsize=(5.5, 3.2), layout="constrained")
    ax, dev = figure.subplots(), table[table["pairs"] == "dev"]
    for strength, rows in dev[dev["pool"] == "mean"].groupby("strength"):
        (line,) = ax.plot(rows["block"], rows["error"], "o-", label=f"mean, strength {strength}")
        first = dev[(dev["pool"] == "first") & (dev["strength"] == strength)]
        ax.plot(
            first["block"],
            first["error"],
            "D",
            color=line.get_color(),
            mfc="white",
            label=f"first token, strength {strength}",
        )
    ax.axhline(dev["error"].iloc[0], color="black", linestyle=":", label="no effect")
    ax.set(xlabel="block that the edit follows", ylabel="ICaCE error (L2) on dev pairs")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, fontsize=8)
    return figure


def main(argv=None):
    parser = command.parser_for(__doc__, offers_tiny=True)
    parser.add_argument("--cache", type=Path, default=Path(), help="for the blocks' embeddings")
    options = parser.parse_args(argv)
    run, trials = Experiment(options), []
    dev, test = (run.cebab.pairs[run.cebab.pairs["split"] == split] for split in ("dev", "test"))
    dev, test = (
        (dev[:4], test[:4]) if options.tiny else (dev.sample(N_DEV_PAIRS, random_state=0), test)
    )
    for block, pool, X in tqdm(list(run.layers()), unit="layer", disable=None):
        model = run.fit(X)
        trials += [
            (run.error(dev, model, block, pool, s), model, block, pool, s) for s in STRENGTHS
        ]
    lines = [("dev", 0, "none", 0, run.error(dev)), ("test", 0, "none", 0, run.error(test))]
    lines += [("dev", *setting, error) for error, _, *setting in trials]
    inner = [trial for trial in trials if trial[2] < trials[-1][2]]
    for _, model, *setting in {min(some, key=lambda trial: trial[0]) for some in (trials, inner)}:
        lines.append(("test", *setting, run.error(test, model, *setting)))
    table = pd.DataFrame(lines, columns=["pairs", "block", "pool", "strength", "error"])
    report.publish("edits_by_depth", table, draw(table), options, digits=3)
    return table


if __name__ == "__main__":
    main()
