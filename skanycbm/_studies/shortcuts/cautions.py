"""What a study of unedited rows says when its tests may not hold."""

import numpy as np
import pandas as pd

from skanycbm._data.embeddings import Embeddings
from skanycbm._messages import listing
from skanycbm._studies import copies
from skanycbm._studies.shortcuts.unedited import SELECTED

NO_CANDIDATE = (
    "No candidate was found, as happens when the model makes no mistakes on these rows. Pass rows "
    "that it was not trained on."
)


def units_without_copies(
    layer: Embeddings, groups: np.ndarray | None
) -> tuple[np.ndarray, list[str]]:
    """Groups or rows, joined wherever they share a copy of a row, and a caution if many do."""
    found = copies.find_copies([layer])
    given = np.arange(len(layer)) if groups is None else groups
    joined, _ = copies.related_rows(found, given, n_folds=1)
    units = given if joined is None else joined
    if (n_shared := copies.is_shared(found, given).sum()) <= copies.COMMON * len(layer):
        return units, []
    problem = f"{n_shared} of {len(layer)} rows equal another ({found.max() + 1} are distinct)"
    if copies.is_shared(found, units).any():
        return units, [
            f"{problem}, and some count separately. If they are copies of one sample, the tests "
            "find too much: drop them, or mark them with groups=."
        ]
    return units, [f"{problem}, so equal rows count as one. To say so yourself, pass groups=."]


def of_tests(table: pd.DataFrame, *, found_nothing: bool) -> list[str]:
    cautions = [NO_CANDIDATE] if found_nothing else []
    if len(selected := table.loc[table["note"] == SELECTED, "concept"]):
        cautions.append(
            f"The blanks of {listing(selected, 4)} go with the model's output, as when mistakes "
            "are labelled first. That alone can make a concept look relied on. Label a random "
            "sample of rows, and study only those."
        )
    if len(rough := table.loc[table["is_rough"].eq(True), "concept"]):
        cautions.append(
            f"The rows of {listing(rough, 4)} are too few to hold y fixed closely, so a concept "
            "that only follows y may pass. Label about 50 rows for each column of y, or more."
        )
    return cautions
