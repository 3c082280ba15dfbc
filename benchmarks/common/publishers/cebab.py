"""CEBaB (Abraham et al. 2022), from its zip archive."""

import json
import zipfile

import pandas as pd
from sklearn.utils import Bunch

from benchmarks.common.publishers import raw_file

ARCHIVE = "CEBaB-v1.1.zip"
SPLITS = {"train": "train_inclusive", "dev": "dev", "test": "test"}
ASPECTS = ["food", "service", "ambiance", "noise"]
UNLABELLED = ["", "no majority"]


def read_cebab(data):
    """`texts`, `samples` and `concepts` share one row order, and `pairs` refers to its rows."""
    with zipfile.ZipFile(raw_file(data, ARCHIVE)) as files:
        splits = [
            pd.DataFrame(json.loads(files.read(f"CEBaB-v1.1/{name}.json"))).assign(split=split)
            for split, name in SPLITS.items()
        ]
    reviews = pd.concat(splits, ignore_index=True)
    concepts = reviews[[f"{aspect}_aspect_majority" for aspect in ASPECTS]].set_axis(
        ASPECTS, axis=1
    )
    concepts = concepts.mask(concepts.isin(UNLABELLED))
    stars = pd.to_numeric(reviews["review_majority"], errors="coerce").astype("Int8")
    return Bunch(
        texts=reviews["description"].to_list(),
        samples=reviews[["id", "original_id", "split"]].assign(stars=stars),
        concepts=concepts,
        pairs=_pairs(reviews[reviews["split"] != "train"], concepts),
    )


def _pairs(reviews, concepts):
    """Ordered pairs of versions of one review that were written to differ in one aspect, and do.

    Such versions are the original and its edits of that aspect.
    """
    by_aspect = []
    for aspect in ASPECTS:
        versions = reviews[reviews["is_original"] | (reviews["edit_type"] == aspect)]
        versions = versions[["split", "original_id"]].assign(value=concepts[aspect]).dropna()
        before = versions.rename(columns={"value": "before"}).reset_index(names="row")
        pairs = before.merge(versions.reset_index(names="edited_row"), on=["split", "original_id"])
        by_aspect.append(pairs[pairs["before"] != pairs["value"]].assign(concept=aspect))
    pairs = pd.concat(by_aspect).sort_values(["row", "edited_row"], ignore_index=True)
    return pairs[["split", "row", "edited_row", "concept", "value"]]
