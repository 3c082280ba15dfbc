"""Do the studies' p-values and intervals mean what they say?

Run as ``python -m benchmarks.probing.calibration DATA``, where DATA holds ``embeddings/cub100``.
``--tiny`` runs the same code on a few concepts and features; its rates mean little, so they are
neither judged nor saved.
"""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import kendalltau, rankdata
from sklearn.model_selection import GroupKFold, KFold
from tqdm.auto import tqdm

from benchmarks.common import command
from benchmarks.common.cached import load_cub, shrink
from benchmarks.shortcuts.regimes import REGIMES, shortcuts
from skanycbm import ConceptProbe, LayerStack, probe_layers, probe_transfer
from skanycbm._numerics.stats.significance import adjust

FALSE_POSITIVES, COVERAGE = (0.03, 0.075), (0.92, 0.98)


def study(*args, **kwargs):
    """The table, and whether the study asked for groups."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        result = probe_layers(*args, random_state=0, **kwargs)
    return result.table, any("groups=" in caution for caution in result.cautions)


def covers(table, truth, prefix=""):
    return (table[f"{prefix}low"] <= truth) & (truth <= table[f"{prefix}high"])


def fake_concepts(kind, species, n_concepts, rng):
    """Labels that have nothing to do with the embeddings, and the study's other arguments."""
    shape, rates = (len(species), n_concepts), rng.uniform(0.1, 0.5, n_concepts)
    if kind == "continuous":
        return rng.lognormal(size=shape), {"probe": ConceptProbe(concept_types="continuous")}
    if kind == "ten positives":
        return rng.random(shape).argsort(axis=0) < 10, {}
    if "group" in kind:
        return (rng.random((species.max() + 1, n_concepts)) < rates)[species], {"groups": species}
    labels = (rng.random(shape) < rates).astype(float)
    if kind == "30% blanks":
        labels[rng.random(shape) < 0.3] = np.nan
    return labels, {}


def null(kind, cub, n_concepts, rng):
    """Fake concepts on the real final layer, whose true score is 0.5."""
    X, species = cub.train["final"], cub.y_train
    if kind == "unequal groups":
        kept = rng.random(len(species)) < np.geomspace(0.05, 1, species.max() + 1)[species]
        X, species = X[kept], species[kept]
    labels, options = fake_concepts(kind, species, n_concepts, rng)
    table = study(X, labels, **options)[0].dropna(subset="score")
    rare = kind == "ten positives"
    yield "p < 0.05", table["p_value"] < 0.05, (0, 0.075) if rare else FALSE_POSITIVES
    yield "interval covers 0.5", covers(table, 0.5), COVERAGE


def true_scores(scores, labels, continuous):
    """Concordance or ROC AUC by SciPy alone."""
    if continuous:
        return [(kendalltau(*pair).statistic + 1) / 2 for pair in zip(scores, labels, strict=True)]
    n_positive = labels.sum(axis=1)
    mean_rank = (rankdata(scores, axis=1) * labels).sum(axis=1) / n_positive
    return (mean_rank - (n_positive + 1) / 2) / (labels.shape[1] - n_positive)


def signal(kind, cub, n_concepts, rng):
    """Planted concepts, from faint to clear, in a population that can be sampled without end.

    The truth is what a separate ConceptProbe, fitted on each fold's training rows, scores on a
    large fresh sample. The baseline is a quarter of the features.
    """
    pool = cub.stack["final"][:, :96].astype(np.float32)
    pool = (pool - pool.mean(axis=0)) / pool.std(axis=0)
    directions = rng.normal(size=(pool.shape[1], n_concepts))
    directions *= np.geomspace(0.2, 6, n_concepts) / (pool @ directions).std(axis=0)
    grouped, continuous = kind == "unequal groups", kind == "continuous"

    def sample(sizes):
        centres = pool[rng.integers(len(pool), size=len(sizes))]
        groups, logits = np.repeat(np.arange(len(sizes)), sizes), centres @ directions
        if continuous:
            labels = logits + 2 * rng.normal(size=logits.shape)
        else:
            labels = rng.random(logits.shape) < expit(logits - 1)
        scatter = 0.5 * grouped * pool[rng.integers(len(pool), size=len(groups))]
        return centres[groups] + scatter.astype(np.float32), labels[groups].astype(float), groups

    X, labels, groups = sample(rng.integers(1, 12, size=200) if grouped else np.ones(1000, int))
    fresh, answers, _ = sample(np.ones(10 * len(np.unique(groups)) + 4000, int))
    splits = list(GroupKFold(5).split(X, groups=groups))
    # A fixed C makes the separate probes the very ones that the study fits.
    probe = ConceptProbe(C=0.01, concept_types="continuous" if continuous else None)
    narrow = slice(pool.shape[1] // 4)
    table, _ = study(X, labels, probe=probe, cv=splits, groups=groups, baseline=X[:, narrow])

    def truth(columns):
        fits = (probe.fit(X[train, columns], labels[train]) for train, _ in splits)
        scores = (fit.decision_function(fresh[:, columns]).T for fit in fits)
        return np.mean([true_scores(part, answers.T, continuous) for part in scores], axis=0)

    true = truth(slice(None))
    covered = covers(table, true)
    yield "interval covers the true score", covered, COVERAGE
    for name, part in ("below 0.6", true < 0.6), ("above 0.8", true > 0.8):
        yield f"the same, true score {name}", covered[part], None
    yield "interval covers the true gain", covers(table, true - truth(narrow), "gain_"), COVERAGE


def power(kind, cub, n_concepts, rng):
    concepts = cub.stack.concepts.iloc[:, :n_concepts]
    table, _ = study(cub.stack, concepts, layers="final", groups=cub.y)
    yield "p < 0.05 in final", table["p_value"] < 0.05, (0.85, 1)


def planted(kind, cub, n_concepts, rng):
    """Each fake concept shifts one layer, by one standard deviation along a random direction."""
    names, n_concepts = cub.train.names, min(n_concepts, 40)
    layers = {name: cub.train[name].astype(np.float32) for name in names}
    labels = rng.random((len(cub.train), n_concepts)) < 0.3
    homes = np.resize(names, n_concepts)
    for column, home in zip(labels.T, homes, strict=True):
        direction = rng.normal(size=layers[home].shape[1])
        direction /= np.linalg.norm(direction)
        layers[home][column] += (layers[home] @ direction).std() * direction
    table, _ = study(LayerStack(layers), labels, correction="holm")
    at_home = (table["layer"] == np.tile(homes, len(names))).to_numpy()
    by_default = adjust(table["p_value"].to_numpy(), "fdr_bh") < 0.05
    yield "found in its layer", by_default[at_home], (1, 1)
    yield "false share of findings, fdr_bh", ~at_home[by_default], (0, 0.075)
    yield "found in its layer, holm", table["encoded"][at_home], (1, 1)
    yield "found in another layer, holm", table["encoded"][~at_home], (0, 0)


def trap(kind, cub, n_concepts, rng):
    """Concepts dealt to species, studied as if the rows were unrelated."""
    X, quick = cub.train["final"], ConceptProbe(C=0.01)
    labels, _ = fake_concepts("by group", cub.y_train, min(n_concepts, 50), rng)
    yield "fake species concepts, p < 0.05", study(X, labels)[0]["p_value"] < 0.05, None
    yield "warns on CUB-100", [study(X[:, :8], cub.train.concepts, probe=quick)[1]], (1, 1)
    warned = []
    for n_columns in range(1, 21):
        shared = rng.uniform(0, 2) * rng.normal(size=(len(X), 1))
        labels = shared + rng.normal(size=(len(X), n_columns)) > rng.uniform(0, 1.5, n_columns)
        warned.append(study(X[:, :8], labels, probe=quick)[1])
    yield "warns on independent rows, 1 to 20 correlated concepts", warned, (0, 0)


def transfer(kind, cub, n_concepts, rng):
    """Fake concepts in the real final layer, cut into two domains at random."""
    X, domains = cub.train["final"], rng.integers(2, size=len(cub.train))
    labels, options = fake_concepts(kind, cub.y_train, n_concepts, rng)
    table = probe_transfer(X, labels, domains=domains, random_state=0, **options).table
    between = table[table["source"] != table["target"]].dropna(subset="score")
    yield "p < 0.05 between domains", between["p_value"] < 0.05, FALSE_POSITIVES
    yield "interval covers 0.5", covers(between, 0.5), COVERAGE


def transferred_signal(kind, cub, n_concepts, rng):
    """Planted concepts, whose direction in the target is anything from opposite to the same."""
    pool = cub.stack["final"][:, :96].astype(np.float32)
    pool = (pool - pool.mean(axis=0)) / pool.std(axis=0)
    in_source, other = rng.normal(size=(2, pool.shape[1], n_concepts)) * 2 / pool.shape[1] ** 0.5
    angle = rng.uniform(0, np.pi, n_concepts)

    def sample(n_rows, directions):
        X = pool[rng.integers(len(pool), size=n_rows)]
        return X, (rng.random((n_rows, n_concepts)) < expit(X @ directions - 1)).astype(float)

    turned = np.cos(angle) * in_source + np.sin(angle) * other
    X, labels = map(np.vstack, zip(sample(600, in_source), sample(600, turned), strict=True))
    fresh, answers = sample(14_000, turned)
    splits, probe = list(KFold(5, shuffle=True, random_state=0).split(X)), ConceptProbe(C=0.01)
    table = probe_transfer(X, labels, domains=np.arange(1200) // 600, probe=probe, cv=splits).table
    fits = (probe.fit(X[train[train < 600]], labels[train[train < 600]]) for train, _ in splits)
    true = np.mean([true_scores(f.decision_function(fresh).T, answers.T, False) for f in fits], 0)
    between = table.query("source == 0 and target == 1")
    yield "interval covers the true score", covers(between, true), COVERAGE


NULLS = "by row", "by group", "unequal groups", "30% blanks", "continuous", "ten positives"
SCENARIOS = [
    *((null, kind) for kind in NULLS),
    *((signal, kind) for kind in ("by row", "unequal groups", "continuous")),
    (power, "species as groups"),
    (planted, "one layer of four"),
    (trap, "no groups"),
    *((transfer, kind) for kind in ("by row", "by group")),
    (transferred_signal, "by row"),
    *((shortcuts, kind) for kind in REGIMES),
]


def save(table, path):
    """The recorded lines of the scenarios that did not run stay."""
    if path.exists():
        recorded = pd.read_csv(path)
        table = pd.concat([recorded[~recorded["scenario"].isin(table["scenario"])], table])
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False)


def main(argv=None):
    parser = command.parser_for(__doc__, offers_tiny=True)
    parser.add_argument("--only", default="", help="run scenarios with this in their name")
    options = parser.parse_args(argv)
    cub, n_concepts, rows = load_cub(options.data), 12 if options.tiny else 1000, []
    if options.tiny:
        shrink(cub)
    for seed, (scenario, kind) in enumerate(tqdm(SCENARIOS, unit="scenario")):
        if options.only not in (name := f"{scenario.__name__}: {kind}"):
            continue
        for measure, cases, target in scenario(kind, cub, n_concepts, np.random.default_rng(seed)):
            rate = np.mean(cases) if len(cases) else np.nan
            judged = target is not None and not options.tiny
            met = ("yes" if target[0] <= rate <= target[1] else "NO") if judged else ""
            wanted = "" if target is None else f"{target[0]:g} to {target[1]:g}"
            rows.append((name, measure, len(cases), round(rate, 4), wanted, met))
            tqdm.write(f"{name}: {measure}: {rate:.3f}")
    table = pd.DataFrame(rows, columns=["scenario", "measure", "n", "rate", "target", "met"])
    print(table.to_string(index=False))
    if not options.tiny:
        save(table, options.out / "calibration.csv")
    return table


if __name__ == "__main__":
    main()
