"""Labelling pictures by their likeness to each phrase, in an image-text model's shared space."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils import gen_batches
from torch import Tensor, nn

from skanycbm._hooks import huggingface
from skanycbm._hooks.pictures import PictureSource
from skanycbm._inputs.pictures import PictureList
from skanycbm._labelling.keys import key_of
from skanycbm._labelling.models import Pretrained, run_network
from skanycbm._labelling.running import Run, Task
from skanycbm._messages import brief


def picture_cosines(
    model: Pretrained, inputs: Any, rows: np.ndarray, phrases: list[str], run: Run
) -> np.ndarray:
    """Of shape ``(n_rows, n_phrases)``. A picture is embedded once, whatever the phrases."""
    pictures, tokens = PictureList(inputs, "inputs"), _tokens(model, phrases)
    pictures.check(rows)
    source = PictureSource(pictures, model.preprocessor, model.network, run.batch_size, False)

    def phrase_batches(places: np.ndarray) -> Iterator[Task]:
        for part in gen_batches(len(places), run.batch_size):
            yield places[part], {name: values[places[part]] for name, values in tokens.items()}

    def picture_batches(places: np.ndarray) -> Iterator[Task]:
        for batch in source.batches_of(rows[places].tolist()):
            yield np.searchsorted(rows, np.asarray(batch.samples)), batch.inputs

    directions: list[Any] = [None] * len(phrases)
    for place, embedding in _embeddings(model, run, "phrase", phrases, str, phrase_batches):
        directions[place] = embedding
    matrix, cosines = np.stack(directions), np.empty((len(rows), len(phrases)))
    content = partial(_content, pictures)
    for place, embedding in _embeddings(model, run, "picture", rows, content, picture_batches):
        cosines[place] = matrix @ embedding
    return cosines


def _embeddings(
    model: Pretrained,
    run: Run,
    unit: str,
    items: Any,
    content: Callable[[Any], Any],
    batches: Callable[[np.ndarray], Iterator[Task]],
) -> Iterator[tuple[int, np.ndarray]]:
    """Each item's place and unit vector: first those in memory, and then the others."""
    is_new, keys = np.ones(len(items), dtype=bool), []
    if run.memory is not None:
        keys = [key_of(model.key, unit, content(item)) for item in items]
        for place, key in enumerate(keys):
            if (known := run.memory.recall(key)) is not None:
                is_new[place] = False
                yield place, known
    embed, new = partial(run_network, _unit_vectors, model.network), np.flatnonzero(is_new)
    for places, embeddings in run.map(embed, batches(new), len(new), unit):
        if run.memory is not None:
            run.memory.keep((keys[place] for place in places), embeddings)
        yield from zip(places, embeddings, strict=True)


def _unit_vectors(network: Any, inputs: Any) -> Tensor:
    return nn.functional.normalize(huggingface.tower_output(network, inputs).float())


def _content(pictures: PictureList, row: int) -> bytes:
    if isinstance(source := pictures.source(row), Path):
        return source.read_bytes()
    picture = pictures.open(row).convert("RGBA")
    return key_of(str(picture.size), picture.tobytes())


def _tokens(model: Pretrained, phrases: list[str]) -> dict[str, Tensor]:
    length = huggingface.phrase_length(model.network)
    for phrase, ids in zip(
        phrases, model.tokenizer(phrases, verbose=False)["input_ids"], strict=True
    ):
        if len(ids) > length:
            raise ValueError(
                f"The phrase {brief(phrase, 60)} has {len(ids)} tokens, and the model takes "
                f"{length}. Shorten it."
            )
    options = {"padding": "max_length", "max_length": length, "return_tensors": "pt"}
    return dict(model.tokenizer(phrases, **options))
