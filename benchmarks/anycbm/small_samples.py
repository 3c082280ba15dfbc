"""The default encoder beside a linear probe, on few labelled rows.

Run as ``python -m benchmarks.anycbm.small_samples DATA``.
"""

import warnings
from itertools import product

import numpy as np
from tqdm.auto import tqdm

from benchmarks.common import command, report
from benchmarks.common.cached import load_cebab, load_cub
from skanycbm import AnyCBMRegressor, ConceptProbe, concept_scorer

SIZES = 100, 300, 1000
MEASURES = ["linear", "encoder", "gain"]


def splits(data):
    """Each data set's training and test rows."""
    cebab = load_cebab(data)
    split = cebab.samples["split"].to_numpy()
    species, per_image = (load_cub(data, table) for table in ("concepts", "concepts_per_image"))
    return {
        "CEBaB": (cebab.stack[split == "train"], cebab.stack[split == "test"]),
        "CUB-100, species": (species.train, species.test),
        "CUB-100, per image": (per_image.train, per_image.test),
    }


def compare(train, test, n_labelled, seed):
    """Concept ROC AUCs in percent, from the same random rows."""
    rows = train[np.sort(np.random.default_rng(seed).permutation(len(train))[:n_labelled])]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*one observed value")
        models = ConceptProbe(random_state=seed), AnyCBMRegressor(random_state=seed)
        linear, encoder = (100 * concept_scorer(model.fit(rows), test) for model in models)
    return {"linear": linear, "encoder": encoder, "gain": encoder - linear}


def main(argv=None):
    options = command.parse(__doc__, argv, ["cub100"])
    runs = product(
        splits(options.data).items(), SIZES[: 1 if options.tiny else None], options.seeds
    )
    records = [
        {"dataset": name, "n_labelled": size} | compare(*split, size, seed)
        for (name, split), size, seed in tqdm(list(runs), disable=None)
    ]
    summary = report.summarise(records, ["dataset", "n_labelled"], MEASURES)
    report.publish("small_samples", summary, None, options)
    return summary


if __name__ == "__main__":
    main()
