"""How much each concept group adds to each row's output."""

from typing import Any

import numpy as np
import pandas as pd

from skanycbm._concepts.answers import describe
from skanycbm._concepts.corrections import Corrections
from skanycbm._detour.detour import Inputs


def explain(inputs: Inputs, corrections: Corrections, output: Any, realign: bool) -> pd.DataFrame:
    schema, head, means = inputs.detour.schema, inputs.detour.head, inputs.detour.profile.mean
    values = np.empty((len(inputs), len(schema.groups)), dtype=object)
    effects = np.empty(values.shape)
    for block in inputs.blocks():
        concepts = block.correct(corrections.given(block.rows), realign)
        outputs = head.outputs(embeddings := block.embed(concepts))
        picked = np.arange(len(block)), head.column(output, embeddings, outputs)
        for index, (group, members) in enumerate(schema.groups.items()):
            typical = concepts.copy()
            typical[:, members] = means[members]
            effects[block.rows, index] = outputs[picked] - block.outputs(typical)[picked]
            values[block.rows, index] = describe(schema, group, concepts)
    table = {
        "row": np.repeat(np.arange(len(inputs)), len(schema.groups)),
        "concept_group": np.tile(np.array(list(schema.groups), dtype=object), len(inputs)),
        "value": values.ravel(),
        "effect": effects.ravel(),
    }
    return with_ids(pd.DataFrame(table).infer_objects(), inputs.ids)


def with_ids(table: pd.DataFrame, ids: Any) -> pd.DataFrame:
    """Add the `id` of each line's `row`, if the rows have any."""
    if ids is None:
        return table
    return table.assign(id=pd.Index(ids).to_flat_index().take(table["row"]))
