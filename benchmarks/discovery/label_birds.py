"""Concepts from 108 phrases on CUB-100, against people's labels and Label-free CBM's projection."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtr
from torch import nn

from benchmarks.common import command, phrases, report
from benchmarks.common.cached import load_cub
from benchmarks.common.publishers import cub
from benchmarks.discovery.label_scores import aucs, read_from
from skanycbm import label_concepts
from skanycbm._discovery.phrases.memory import open_memory
from skanycbm._discovery.phrases.phrases import concept_groups
from skanycbm._discovery.phrases.presence import standard_scores
from skanycbm._discovery.phrases.pretrained import picture_cosines, pretrained_for
from skanycbm._discovery.phrases.running import Run

N_LABELLED = 1500
CONTRAST = "a photo of a bird."
WEAK = 0.6


def cubed_cosine(first, second):
    """The mean over concepts, as in equation 1 of Oikarinen et al. (2023)."""
    cubes = [((part - part.mean(0)) / part.std(0)) ** 3 for part in (first, second)]
    return nn.functional.cosine_similarity(*cubes, dim=0).mean()


def label_free_projection(X, scores, X_new, seed, n_steps=1000):
    """A linear map trained by Adam, and stopped where a tenth of the rows is matched best."""
    torch.manual_seed(seed)
    X, target = torch.tensor(X), torch.tensor(scores.to_numpy(), dtype=torch.float32)
    is_held = torch.randperm(len(X)) < len(X) // 10
    projection = nn.Linear(X.shape[1], target.shape[1], bias=False)
    optimiser, best = torch.optim.Adam(projection.parameters(), lr=1e-3), -1.0
    for _ in range(n_steps):
        optimiser.zero_grad()
        (-cubed_cosine(projection(X[~is_held]), target[~is_held])).backward()
        optimiser.step()
        with torch.no_grad():
            if (match := cubed_cosine(projection(X[is_held]), target[is_held])) > best:
                best, weight = match, projection.weight.numpy().copy()
    return pd.DataFrame(X_new @ weight.T, columns=scores.columns)


def cosines_by_wording(paths, names, options):
    """A table for each of the wordings, and one column for the contrast phrase."""
    asked = [
        phrase for wording in phrases.WORDINGS for phrase in phrases.birds(names, wording).values()
    ]
    model, rows = pretrained_for(paths[0], options.model, None), np.arange(len(paths))
    with open_memory(options.memory) as memory:
        cosines, _ = picture_cosines(
            model, paths, rows, [*asked, CONTRAST], Run(32, memory, None, None)
        )
    return np.split(cosines[:, :-1], len(phrases.WORDINGS), axis=1), cosines[:, -1:]


def tables(paths, names, species, options):
    """Each way to score the pictures: its name, its table, and what the projection gets, if any."""
    ours = label_concepts(paths, phrases.birds(names), model=options.model, memory=options.memory)
    wordings, contrast = cosines_by_wording(paths, names, options)

    def scaled(cosines, groups=()):
        return pd.DataFrame(ndtr(standard_scores(cosines, groups)), columns=names)

    yield "label_concepts", ours, ours
    yield "each phrase alone", scaled(wordings[0]), pd.DataFrame(wordings[0], columns=names)
    yield "less a contrast phrase", scaled(wordings[0] - contrast), None
    yield "three wordings", scaled(np.mean(wordings, axis=0), concept_groups(names)), None
    yield "the mean of each species", ours.groupby(species).transform("mean"), None


def measures(birds, options, seed):
    cached = load_cub(options.data)
    X, truth = cached.stack["final"].astype(np.float32), cached.stack.concepts
    per_image = load_cub(options.data, "concepts_per_image").stack.concepts.filter(truth.columns)
    train, test = (np.flatnonzero(cached.samples["split"] == name) for name in ("train", "test"))
    order = np.random.default_rng(seed).permutation(train)
    rows, validation = np.sort(order[:N_LABELLED]), order[N_LABELLED:]

    def record(scores, reader, read):
        on_test = aucs(read.loc[test], truth.loc[test])
        return {
            "scores": scores,
            "reader": reader,
            "validation": aucs(read.loc[validation], truth.loc[validation]).mean(),
            "test": on_test.mean(),
            "share_weak": (on_test < WEAK).mean(),
            "test_per_image": aucs(read.loc[test], per_image.loc[test]).mean(),
        }

    with tempfile.TemporaryDirectory() as folder:
        paths = birds.unpack(rows, Path(folder))
        for name, table, projected in tables(paths, list(truth), cached.y[rows], options):
            labeler = {"labeler": aucs(table, truth.loc[rows]).mean()}
            yield record(name, "ConceptProbe", read_from(X[rows], table, X, seed)) | labeler
            if projected is not None:
                read = label_free_projection(X[rows], projected, X, seed)
                yield record(name, "Label-free CBM", read) | labeler
    yield record("people's labels", "ConceptProbe", read_from(X[rows], truth.loc[rows], X, seed))


def main(argv=None):
    options = command.parse_labelling(__doc__, argv, phrases.IMAGE_TEXT_MODEL)
    birds = cub.read_cub(options.data)
    with tempfile.TemporaryDirectory() as scratch:
        options.memory = options.memory or scratch
        records = [record for seed in options.seeds for record in measures(birds, options, seed)]
    columns = ["labeler", "validation", "test", "share_weak", "test_per_image"]
    summary = report.summarise(records, ["scores", "reader"], columns)
    report.publish("label_birds", summary, None, options, digits=3)
    return summary


if __name__ == "__main__":
    main()
