"""Texts as batches of tokens: those of a length run together, and each keeps its own place."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from skanycbm._containers import plain
from skanycbm._hooks import huggingface
from skanycbm._messages import brief, parameter, warn

CHUNK = 256
"""Texts that are measured at a time. Only their lengths are kept."""


class TextBatch(NamedTuple):
    samples: np.ndarray
    inputs: dict[str, torch.Tensor]
    places: np.ndarray
    """Where in the stack its rows go."""
    counts: np.ndarray
    """Each sample's number of rows."""
    texts: list[str]
    """Those of token rows."""
    words: np.ndarray | None
    """For each real token, the row of the batch that it is a piece of, or -1."""


class Texts:
    """`counts` has each text's number of rows, and `asked` what it would be without truncation."""

    def __init__(
        self,
        texts: Any,
        tokenizer: Any,
        module: torch.nn.Module,
        pool: Any,
        batch_size: Any,
        max_length: Any,
    ) -> None:
        if not huggingface.is_tokenizer(tokenizer):
            raise TypeError(
                f"tokenizer={brief(tokenizer)} is not a Hugging Face tokenizer. Pass "
                "AutoTokenizer.from_pretrained(name)."
            )
        sizes = {"batch_size": batch_size, "max_length": 1 if max_length is None else max_length}
        for name, value in sizes.items():
            if not isinstance(value, Integral) or value < 1:
                raise ValueError(parameter(name, value) + " is not valid. Pass a number from 1.")
        self.tokenizer, self.pool, self.batch_size = tokenizer, pool, batch_size
        self.texts = _check_texts(texts, pool == "words")
        self.limit = max_length or huggingface.most_tokens(module, tokenizer)
        self.padding_id = huggingface.padding_id(module, tokenizer)
        self.lengths, self.counts, self.asked = self._measure()

    def __len__(self) -> int:
        return -(-len(self.texts) // self.batch_size)

    def __iter__(self) -> Iterator[TextBatch]:
        starts = self.counts.cumsum() - self.counts
        # The longest come first, so that a batch too large for memory fails at once.
        order = np.argsort(-self.lengths, kind="stable")
        for start in range(0, len(order), self.batch_size):
            samples = np.sort(order[start : start + self.batch_size])
            encoded, words = self._encode(samples, truncate=True)
            counts, texts = self.counts[samples], []
            if words:
                firsts = counts.cumsum() - counts
                words = [
                    np.where(own < 0, -1, own + n) for own, n in zip(words, firsts, strict=True)
                ]
                texts = [word for i in samples for word in self.texts[i][: self.counts[i]]]
            elif self.pool == "tokens":
                texts = self.tokenizer.convert_ids_to_tokens(
                    np.hstack(encoded["input_ids"]).tolist()
                )
            places = np.repeat(starts[samples], counts) + positions_in(counts)
            pieces = np.hstack(words) if words else None
            yield TextBatch(samples, self._padded(encoded), places, counts, texts, pieces)

    def without_truncated(self, values: Any) -> Any:
        """An array or table with an entry for each word, without the words that were cut off."""
        if self.pool != "words" or values is None or len(values) != self.asked.sum():
            return values
        return values[positions_in(self.asked) < np.repeat(self.counts, self.asked)]

    def _measure(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        lengths, counts, asked = np.ones((3, len(self.texts)), dtype=np.int64)
        for start in range(0, len(self.texts), CHUNK):
            samples = list(range(len(self.texts))[start : start + CHUNK])
            encoded, words = self._encode(samples, truncate=False)
            lengths[samples] = list(map(len, encoded["input_ids"]))
            for sample, pieces in zip(samples, words, strict=False):
                self._check_words(sample, pieces)
                counts[sample] = asked[sample] = len(self.texts[sample])
        if not lengths.all():
            raise ValueError(f"Text {lengths.argmin()} has no tokens. Leave out empty texts.")
        long = np.flatnonzero(lengths > (self.limit or np.inf)).tolist()
        for sample in long:
            encoded, words = self._encode([sample], truncate=True)
            lengths[sample] = len(encoded["input_ids"][0])
            counts[sample] = words[0].max() + 1 if words else 1
        if long:
            lost = (asked - counts).sum()
            warn(
                f"{len(long)} of {len(lengths)} texts were truncated to {self.limit} tokens, the "
                f"first being text {long[0]}{f', and {lost} words have no row' if lost else ''}. "
                "Split them, or raise " + parameter("max_length") + " if the model allows."
            )
        return lengths, lengths if self.pool == "tokens" else counts, asked

    def _encode(self, samples: Iterable[int], *, truncate: bool) -> tuple[Any, list[np.ndarray]]:
        """The tokenizer's lists and, for words, the one that each token is a piece of."""
        texts = [self.texts[sample] for sample in samples]
        cut = {"truncation": True, "max_length": self.limit} if truncate and self.limit else {}
        if self.pool != "words":
            return self.tokenizer(texts, verbose=False, **cut), []
        # As running text: split into words, a byte-level tokenizer would lose the spaces.
        encoded = self.tokenizer(
            [" ".join(words) for words in texts],
            return_offsets_mapping=True,
            return_special_tokens_mask=True,
            verbose=False,
            **cut,
        )
        offsets, special = encoded.pop("offset_mapping"), encoded.pop("special_tokens_mask")
        return encoded, list(map(_words_of, texts, offsets, special))

    def _check_words(self, sample: int, pieces: np.ndarray) -> None:
        words = self.texts[sample]
        if (missing := np.setdiff1d(np.arange(len(words)), pieces)).size:
            raise ValueError(
                f"Word {missing[0]} of text {sample}, {brief(words[missing[0]])}, has no tokens, "
                "so it can have no row. Leave it out, or write tokenizer.unk_token in its place."
            )

    def _padded(self, encoded: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """On the right, where it moves no position, and whether or not there is a pad token."""
        lists = {**encoded, "attention_mask": [[1] * len(ids) for ids in encoded["input_ids"]]}
        length = max(map(len, encoded["input_ids"]))
        if self.pool == "flatten":  # A flattened layer needs one length in all batches.
            length = self.lengths.max()
        padded = {}
        for key, rows in lists.items():
            filler = self.padding_id if key == "input_ids" else 0
            padded[key] = torch.tensor([[*row] + [filler] * (length - len(row)) for row in rows])
        return padded


def positions_in(counts: np.ndarray) -> np.ndarray:
    """0, 1, 2, … afresh for each count."""
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


def _words_of(words: Sequence[str], offsets: Any, special: Any) -> np.ndarray:
    """A piece that starts at a space belongs to the word after it."""
    ends = np.cumsum([len(word) + 1 for word in words]) - 1
    owners = np.searchsorted(ends, [start for start, _ in offsets], side="right")
    return np.where(np.array(special, dtype=bool), -1, owners.clip(max=len(words) - 1))


def _check_texts(texts: Any, as_words: bool) -> list[Any]:
    texts, wanted = plain(texts), "lists of words" if as_words else "strings"
    if isinstance(texts, str | Mapping | pd.DataFrame) or not isinstance(texts, Iterable):
        raise TypeError(
            f"With tokenizer=, batches must be a list of {wanted}, but is a {type(texts).__name__}."
            " Pass one column of a table, or [text] for a single text."
        )
    texts = list(texts)
    if not texts:
        raise ValueError("batches has no texts. A generator is empty once it has been used.")
    for index, text in enumerate(texts):
        if not (_is_words(text) if as_words else isinstance(text, str)):
            raise TypeError(
                f"Text {index} is {brief(text)}, but with tokenizer= and this pool, batches must "
                f"be a list of {wanted}. Leave out blank texts; pool='words' takes text.split()."
            )
    return texts


def _is_words(text: Any) -> bool:
    is_list = isinstance(text, list | tuple | np.ndarray) and len(text) > 0
    return is_list and all(isinstance(word, str) for word in text)
