"""Labelling texts: the probability that a text entails a phrase (Yin, Hay and Roth 2019)."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches
from torch import Tensor

from skanycbm._hooks import huggingface
from skanycbm._inputs.chats import as_prose, is_chat
from skanycbm._labelling.cells import Cells
from skanycbm._labelling.keys import key_of
from skanycbm._labelling.models import Pretrained, run_network
from skanycbm._labelling.running import Run, Task
from skanycbm._messages import brief, warn

MEASURED_AT_ONCE = 256


def label_texts(
    model: Pretrained, inputs: Any, rows: np.ndarray, phrases: list[str], run: Run
) -> np.ndarray:
    """Each distinct text is judged once. Pairs of one length run together, without padding."""
    copies, texts = pd.factorize(np.array([_text(inputs, row) for row in rows], dtype=object))
    limit = huggingface.most_tokens(model.network, model.tokenizer)
    lengths = _pair_lengths(model.tokenizer, texts.tolist(), phrases, limit)
    if limit is not None and len(cut := rows[(lengths.max(axis=1) > limit)[copies]]):
        warn(
            f"{len(cut)} of {len(rows)} texts were truncated to fit the model's {limit} tokens, "
            f"the first being text {cut[0]}. What was cut off is not judged: split them."
        )
    cells = Cells(len(texts), phrases, run.memory, lambda: (key_of(model.key, t) for t in texts))
    unknown = np.argwhere(np.isnan(cells.values))
    # The longest come first, so that a batch too large for memory fails at once.
    unknown = unknown[np.argsort(-lengths[tuple(unknown.T)], kind="stable")]
    options = {"truncation": "only_first", "max_length": limit} if limit else {}
    encode = partial(model.tokenizer, padding=True, padding_side="right", return_tensors="pt")

    def tasks() -> Iterator[Task]:
        for part in gen_batches(len(unknown), run.batch_size):
            premises = [texts[row] for row in unknown[part, 0]]
            hypotheses = [phrases[column] for column in unknown[part, 1]]
            yield unknown[part], dict(encode(premises, hypotheses, **options))

    judge = partial(run_network, _entailment, model.network)
    for pairs, values in run.map(judge, tasks(), len(unknown), "pair"):
        cells.fill(pairs[:, 0], pairs[:, 1], values)
    return cells.values[copies]


def _entailment(network: Any, inputs: Any) -> Tensor:
    """Against its opposite alone, as in transformers' pipeline: a neutral label is left out."""
    labels = huggingface.entailment_labels(network.config)
    return huggingface.logits_in(network(**inputs))[:, labels].cpu().double().softmax(dim=1)[:, 0]


def _text(inputs: Any, row: int) -> str:
    text = inputs[int(row)]
    if not is_chat(text) and not (isinstance(text, str) and text.strip()):
        raise ValueError(
            f"inputs has {brief(text, 60)} in row {row}, where an entailment model needs a text. "
            "Leave out blank rows."
        )
    return as_prose(text)


def _pair_lengths(
    tokenizer: Any, texts: list[str], phrases: list[str], limit: int | None
) -> np.ndarray:
    """The tokens of each text with each phrase, before any is cut."""
    of_phrases = _lengths(tokenizer, phrases) + tokenizer.num_special_tokens_to_add(pair=True)
    if limit is not None and of_phrases.max() >= limit:
        raise ValueError(
            f"The phrase {brief(phrases[of_phrases.argmax()], 60)} leaves no room for a text in "
            f"the model's {limit} tokens. Shorten it."
        )
    return _lengths(tokenizer, texts)[:, None] + of_phrases


def _lengths(tokenizer: Any, texts: list[str]) -> np.ndarray:
    parts = (texts[part] for part in gen_batches(len(texts), MEASURED_AT_ONCE))
    encoded = (tokenizer(part, add_special_tokens=False, verbose=False) for part in parts)
    return np.array([len(ids) for part in encoded for ids in part["input_ids"]])
