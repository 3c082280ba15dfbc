"""Studying and erasing from edited inputs: repainted MNIST, and reviews with a planted phrase."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import torch
from tqdm.auto import tqdm

from benchmarks.common import command, planted, report
from benchmarks.shortcuts import coloured
from skanycbm import ConceptEraser, find_shortcuts

N_TRIALS = 1000
"""In all, over the seeds."""


def as_pairs(versions):
    """``(n_inputs, n_versions, n_features)`` embeddings as X, and the arguments that go with it."""
    inputs, version = np.divmod(np.arange(versions[..., 0].size), versions.shape[1])
    concept = version if versions.shape[1] == 2 else pd.Categorical(version)
    return versions.reshape(len(inputs), -1), {"concepts": {"edit": concept}, "pairs": inputs}


def study(head, versions):
    X, arguments = as_pairs(versions)
    return find_shortcuts(head, X, task="classification", **arguments).table.iloc[0]


def eraser_of(versions, seed):
    X, arguments = as_pairs(versions)
    with warnings.catch_warnings():
        # What remains is measured on the head, below.
        warnings.filterwarnings("ignore", "On held-out rows")
        return ConceptEraser(random_state=seed).fit(X, **arguments)


def draws(versions, n_inputs, n_trials, rng):
    return (versions[rng.integers(len(versions), size=n_inputs)] for _ in range(n_trials))


def repainting(task, n_trials, seed):
    rng, grey, body = np.random.default_rng(seed), task.fit.grey, task.net[0]
    painted = [coloured.paint(grey, [colour] * len(grey), 2) for colour in (0, 1)]
    versions = np.stack([body(images).numpy() for images in painted], axis=1)
    red, green = (task.net(images).softmax(1)[:, 0] for images in painted)
    truth = (red - green).abs().mean().item()
    yield "the effect of repainting", truth
    yield (
        "its distance from reliance, × 1e6",
        1e6 * abs(study(task.head, versions).reliance - truth),
    )
    for n_pairs in 20, 100:
        estimates = pd.DataFrame(
            study(task.head, v) for v in draws(versions, n_pairs, n_trials, rng)
        )
        covered = (estimates["low"] <= truth) & (truth <= estimates["high"])
        yield f"coverage, {n_pairs} pairs (%)", 100 * covered.mean()

    # A null edit adds noise to the pixels, as every other version does too.
    images = task.fit.images[:, None]
    noisy = images + 0.05 * torch.randn(len(images), 5, *images.shape[2:])
    nulls = body(noisy.flatten(0, 1)).numpy().reshape(len(images), 5, -1)
    for n_sets, n_versions in (20, 2), (100, 2), (30, 5):
        trials = draws(nulls[:, :n_versions], n_sets, n_trials, rng)
        alarms = [study(task.head, drawn).p_value < 0.05 for drawn in trials]
        yield f"null edits with p < 0.05, {n_sets} sets of {n_versions} (%)", 100 * np.mean(alarms)

    worst_group = partial(coloured.worst_group, task.head, part=task.test)
    yield "worst group before (%)", worst_group(task.test.X)
    erasers = (eraser_of(drawn, seed) for drawn in draws(versions, 20, n_trials // 10, rng))
    after = [worst_group(eraser.transform(task.test.X)) for eraser in erasers]
    yield "worst group after erasing from 20 pairs (%)", np.mean(after)
    yield "the same, for the worst draw of pairs (%)", np.min(after)


def phrase(task, seed):
    test = task.test
    with warnings.catch_warnings(action="ignore"):
        unedited = ConceptEraser(random_state=seed)
        unedited.fit(task.fit.X[:350], task.fit.y[:350], concepts=task.fit.colours[:350])
    methods = {
        "before": np.asarray,
        "after erasing from 350 labels": unedited.transform,
        "after erasing from 50 pairs": eraser_of(task.fit.versions[:50], seed).transform,
    }
    for name, erase in methods.items():
        without, with_it = (
            coloured.predict(task.head, erase(test.versions[:, version])) for version in (0, 1)
        )
        yield f"answers that the phrase flips, {name} (%)", 100 * np.mean(without != with_it)
        yield f"accuracy without the phrase, {name} (%)", 100 * np.mean(without == test.y)


def main(argv=None):
    options, checks = command.parse(__doc__, argv, ["mnist"]), []
    n_trials = 10 if options.tiny else N_TRIALS // len(options.seeds)
    for seed in tqdm(options.seeds, disable=None):
        checks += repainting(coloured.load(options.data, seed), n_trials, seed)
        if not options.tiny:
            checks += phrase(planted.load(options.data, options.cache, seed), seed)
    summary = report.summarise_named(checks, "check")
    report.publish("edited_inputs", summary, None, options, digits=2)
    return summary


if __name__ == "__main__":
    main()
