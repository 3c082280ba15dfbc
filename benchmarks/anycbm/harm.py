"""Do exact corrections lower accuracy, with any pair of maps and any training mode?

The residual is kept. Each row's concept groups are corrected in a random order, and not realigned.
"""

from itertools import product

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from benchmarks.common import command, report
from benchmarks.common.cached import load_cebab, load_cub
from skanycbm import AnyCBMClassifier, intervention_curve
from skanycbm.datasets import load_even_odd

MAPS = {"MLP": (256,), "linear": ()}
TRAINING = "independent", "sequential", "joint"


def tasks(folder):
    """Each data set's name, head, training rows and their groups, and test rows and classes."""
    cub = load_cub(folder)
    yield "CUB-100", cub.head, cub.train, None, cub.test, cub.y_test
    cebab = load_cebab(folder)
    samples = cebab.samples
    train, test = (np.flatnonzero(samples["split"] == split) for split in ("train", "test"))
    groups, stars = samples["original_id"].to_numpy()[train], samples["stars"].to_numpy()[test]
    yield "CEBaB", cebab.heads["stars"], cebab.stack[train], groups, cebab.stack[test], stars - 1
    digits = load_even_odd()
    y = pd.Index(digits.classes).get_indexer(digits.y_test)
    yield "even or odd", digits.head, digits.train, None, digits.test, y


def run(options):
    for name, head, train, groups, test, y in tasks(options.data):
        settings = list(product(TRAINING, MAPS, MAPS, options.seeds))
        for training, encoder, decoder, seed in tqdm(settings, desc=name, unit="fit"):
            model = AnyCBMClassifier(
                head,
                training=training,
                encoder_hidden_layer_sizes=MAPS[encoder],
                decoder_hidden_layer_sizes=MAPS[decoder],
                random_state=seed,
            ).fit(train, groups=groups)
            curve = intervention_curve(model, test, None, y, policy="random", residual="keep")
            scores = 100 * curve.table["score"].to_numpy()
            setting = {"data": name, "training": training, "encoder": encoder, "decoder": decoder}
            yield setting | {"black_box": scores[0], "lowest": scores[1:].min(), "all": scores[-1]}


def main(argv=None):
    parser = command.parser_for(__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options = parser.parse_args(argv)
    keys = ["data", "training", "encoder", "decoder"]
    summary = report.summarise(list(run(options)), keys, ["black_box", "lowest", "all"])
    report.publish("harm", summary, None, options)
    return summary


if __name__ == "__main__":
    main()
