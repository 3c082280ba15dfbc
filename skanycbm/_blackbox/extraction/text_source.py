"""Texts as batches of tokens: those of a length run together, and each keeps its own place."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array

from skanycbm._blackbox.extraction.sources import Batch, Source, TokenRows, positions_in
from skanycbm._blackbox.extraction.views import Pass
from skanycbm._blackbox.network import huggingface
from skanycbm._data.containers import plain
from skanycbm._data.files.contents import UNKNOWN
from skanycbm._data.inputs.texts import is_chat, is_pair
from skanycbm._messages.arguments import COUNT, check_value
from skanycbm._messages.wording import brief, parameter, warn

CHUNK = 256
"""Texts that are measured at a time. Only their lengths are kept."""


class Encoded(NamedTuple):
    """One text's tokens."""

    inputs: dict[str, list[int]]
    is_added: Sequence[int]
    """Which of them the tokenizer put around the text."""
    offsets: Sequence[tuple[int, int]] | None

    @property
    def ids(self) -> list[int]:
        return self.inputs["input_ids"]


@dataclass(frozen=True, kw_only=True)
class TextBatch(Batch):
    rows: TokenRows | None
    """Without their layers."""
    words: np.ndarray | None
    """For each real token, the row of the batch that it is a piece of, or -1."""

    def token_rows(self, recorded: Pass, counts: np.ndarray, module: torch.nn.Module) -> TokenRows:
        given = self.inputs["attention_mask"].sum(1).numpy()
        if self.rows is None or not np.array_equal(counts, given):
            raise ValueError(
                f"The layers have {counts.sum()} tokens for a batch in which the tokenizer made "
                f"{given.sum()}, so their rows cannot be named. Choose layers with one vector for "
                "each token, or pass batches without tokenizer=."
            )
        layers = recorded.layers if self.words is None else _by_word(recorded.layers, self.words)
        return self.rows._replace(layers=layers)


class TextSource(Source):
    """`counts` has each text's number of rows. For words, `firsts` has the first that has one."""

    n_samples: int

    def __init__(
        self,
        texts: Any,
        tokenizer: Any,
        module: torch.nn.Module,
        pools: Collection[Any],
        batch_size: Any,
        max_length: Any,
    ) -> None:
        huggingface.check_is_tokenizer(tokenizer)
        check_value("batch_size", batch_size, COUNT)
        check_value("max_length", max_length, COUNT.or_none())
        self.tokenizer, self.batch_size = tokenizer, batch_size
        self.by_word, self.by_token = "words" in pools, "tokens" in pools
        self.flattens = "flatten" in pools
        self.texts = _check_texts(texts, self.by_word)
        self.n_samples, self.limit = len(self.texts), max_length
        if max_length is None:
            self.limit = huggingface.most_tokens(module, tokenizer)
        self.padding_id = huggingface.padding_id(module, tokenizer)
        self.special_ids = huggingface.special_ids(tokenizer)
        self.lengths, self.counts = np.ones((2, self.n_samples), dtype=np.int64)
        self.firsts = np.zeros(self.n_samples, dtype=np.int64)
        self._measure()
        self._truncate()
        self._check_room(huggingface.learned_positions(module))
        if self.by_token:
            self.counts = self.lengths

    def __iter__(self) -> Iterator[TextBatch]:
        starts = self.counts.cumsum() - self.counts
        # The longest come first, so that a batch too large for memory fails at once.
        order = np.argsort(-self.lengths, kind="stable")
        for start in range(0, len(order), self.batch_size):
            samples = np.sort(order[start : start + self.batch_size])
            encoded, counts = self._encode(samples, truncate=True), self.counts[samples]
            rows = words = None
            if self.by_word or self.by_token:
                texts, spans = self._words(samples) if self.by_word else self._tokens(encoded)
                within = positions_in(counts)
                positions = np.repeat(self.firsts[samples], counts) + within
                places = np.repeat(starts[samples], counts) + within
                rows = TokenRows({}, counts, positions, spans, texts, places)
            if self.by_word:
                words = self._rows_of_pieces(samples, encoded)
            yield TextBatch(self._padded(encoded), samples, rows=rows, words=words)

    def without_truncated(self, values: Any) -> Any:
        """An array or table with an entry for each word, without the words that were cut off."""
        if not self.by_word or values is None:
            return values
        asked = np.array([*map(len, self.texts)])
        if len(values) != asked.sum():
            return values
        past_first = positions_in(asked) - np.repeat(self.firsts, asked)
        return values[(past_first >= 0) & (past_first < np.repeat(self.counts, asked))]

    def _measure(self) -> None:
        for start in range(0, self.n_samples, CHUNK):
            samples = range(self.n_samples)[start : start + CHUNK]
            for sample, encoded in zip(samples, self._encode(samples, truncate=False), strict=True):
                self.lengths[sample] = len(encoded.ids)
                if self.by_word:
                    self._check_words(sample, _words_of(self.texts[sample], encoded))
                    self.counts[sample] = len(self.texts[sample])
        if not self.lengths.all():
            raise ValueError(f"Text {self.lengths.argmin()} has no tokens. Leave out empty texts.")

    def _truncate(self) -> None:
        """The tokenizer decides at which end."""
        long, n_asked = np.flatnonzero(self.lengths > (self.limit or np.inf)), self.counts.sum()
        for sample in long:
            (encoded,) = self._encode([int(sample)], truncate=True)
            self.lengths[sample] = len(encoded.ids)
            if len(encoded.ids) > self.limit or all(encoded.is_added):
                raise ValueError(
                    parameter("max_length", self.limit)
                    + " leaves no room beside the tokenizer's own tokens. Pass a larger number."
                )
            if self.by_word:
                words = _words_of(self.texts[sample], encoded)
                self.firsts[sample] = words[words >= 0].min()
                self.counts[sample] = words.max() + 1 - self.firsts[sample]
        if long.size:
            lost = n_asked - self.counts.sum()
            warn(
                f"{len(long)} of {self.n_samples} texts were truncated to {self.limit} tokens, the "
                f"first being text {long[0]}{f', and {lost} words have no row' if lost else ''}. "
                "Split them, or raise " + parameter("max_length") + " if the model allows."
            )

    def _check_room(self, room: int | None) -> None:
        if room is not None and self.lengths.max() > room:
            raise ValueError(
                parameter("max_length", self.limit) + f" leaves text {self.lengths.argmax()} with "
                f"{self.lengths.max()} tokens, but the model has positions for {room}. Pass at "
                "most that."
            )

    def _encode(self, samples: Iterable[int], *, truncate: bool) -> list[Encoded]:
        options = {"return_special_tokens_mask": True, "verbose": False}
        if truncate and self.limit:
            options |= {"truncation": True, "max_length": self.limit}
        if self.by_word or (self.by_token and getattr(self.tokenizer, "is_fast", False)):
            options["return_offsets_mapping"] = True
        strings = {sample: self._string(sample) for sample in samples}
        encoded: dict[int, Encoded] = {}
        for is_rendered in False, True:
            alike = [sample for sample, (_, kind) in strings.items() if kind == is_rendered]
            if alike:
                texts = [strings[sample][0] for sample in alike]
                lists = self.tokenizer(texts, add_special_tokens=not is_rendered, **options)
                encoded.update(zip(alike, _each_text(lists, texts), strict=True))
        return [encoded[sample] for sample in strings]

    def _string(self, sample: int) -> tuple[Any, bool]:
        """The text or pair, and whether a chat template has put the special tokens in."""
        text = self.texts[sample]
        if self.by_word:
            # As running text: split into words, a byte-level tokenizer would lose the spaces.
            text = " ".join(text)
        elif is_pair(text):
            return text, False
        elif not isinstance(text, str):
            return huggingface.render_chat(self.tokenizer, text, sample), True
        return text, huggingface.is_rendered_chat(self.tokenizer, text)

    def _tokens(self, encoded: list[Encoded]) -> tuple[list[str], np.ndarray]:
        """Each token's text and `SPAN`."""
        ids = np.hstack([text.ids for text in encoded])
        is_added = np.hstack([text.is_added for text in encoded]).astype(bool)
        offsets = [text.offsets or np.full((len(text.ids), 2), UNKNOWN) for text in encoded]
        spans = np.vstack(offsets)
        spans[is_added] = UNKNOWN
        is_special = is_added | np.isin(ids, self.special_ids)
        texts = self.tokenizer.convert_ids_to_tokens(ids.tolist())
        return texts, np.column_stack([is_special, spans])

    def _words(self, samples: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Each word's text and `SPAN`, in the words joined by spaces."""
        texts, ends = [], []
        for sample in samples:
            kept = slice(self.firsts[sample], self.firsts[sample] + self.counts[sample])
            texts += list(self.texts[sample][kept])
            ends += list(_ends_of(self.texts[sample])[kept])
        starts = np.subtract(ends, [*map(len, texts)])
        return texts, np.column_stack([np.zeros_like(starts), starts, ends])

    def _rows_of_pieces(self, samples: np.ndarray, encoded: list[Encoded]) -> np.ndarray:
        rows, n_rows = [], 0
        for sample, text in zip(samples, encoded, strict=True):
            words = _words_of(self.texts[sample], text)
            rows.append(np.where(words < 0, -1, n_rows + words - self.firsts[sample]))
            n_rows += self.counts[sample]
        return np.hstack(rows)

    def _check_words(self, sample: int, pieces: np.ndarray) -> None:
        words = self.texts[sample]
        if (missing := np.setdiff1d(np.arange(len(words)), pieces)).size:
            raise ValueError(
                f"Word {missing[0]} of text {sample}, {brief(words[missing[0]])}, has no tokens, "
                "so it can have no row. Leave it out, or write tokenizer.unk_token in its place."
            )

    def _padded(self, encoded: list[Encoded]) -> dict[str, torch.Tensor]:
        """On the right, where it moves no position, and whether or not there is a pad token."""
        lists = {key: [text.inputs[key] for text in encoded] for key in encoded[0].inputs}
        lists["attention_mask"] = [[1] * len(text.ids) for text in encoded]
        length = max(len(text.ids) for text in encoded)
        if self.flattens:  # A flattened layer needs one length in all batches.
            length = self.lengths.max()
        padded = {}
        for key, rows in lists.items():
            filler = self.padding_id if key == "input_ids" else 0
            padded[key] = torch.tensor([[*row] + [filler] * (length - len(row)) for row in rows])
        return padded


def _each_text(lists: Any, texts: list[Any]) -> Iterator[Encoded]:
    """The offsets of a pair are those in its two texts joined by one character."""
    for row, values in enumerate(zip(*lists.values(), strict=True)):
        inputs = dict(zip(lists, values, strict=True))
        is_added, offsets = inputs.pop("special_tokens_mask"), inputs.pop("offset_mapping", None)
        if offsets is not None and is_pair(texts[row]):
            is_second = np.array([part == 1 for part in lists.sequence_ids(row)])
            offsets = (offsets + is_second[:, None] * (len(texts[row][0]) + 1)).tolist()
        yield Encoded(inputs, is_added, offsets)


def _ends_of(words: Sequence[str]) -> np.ndarray:
    return np.cumsum([len(word) + 1 for word in words]) - 1


def _words_of(words: Sequence[str], encoded: Encoded) -> np.ndarray:
    """Each token's word, or -1. A piece that starts at a space belongs to the word after it."""
    if encoded.offsets is None:
        raise ValueError(
            "pool='words' needs a tokenizer that says where its tokens are, and this one does not. "
            "Pass pool='tokens'."
        )
    owners = np.searchsorted(_ends_of(words), [start for start, _ in encoded.offsets], side="right")
    return np.where(np.array(encoded.is_added, dtype=bool), -1, owners.clip(max=len(words) - 1))


def _by_word(layers: Mapping[str, np.ndarray], words: np.ndarray) -> dict[str, np.ndarray]:
    pieces = np.flatnonzero(words >= 0)
    sizes = np.bincount(words[pieces])
    shares = (1 / sizes[words[pieces]], (words[pieces], pieces))
    mean = csr_array(shares, shape=(len(sizes), len(words)))
    return {name: mean.astype(rows.dtype) @ rows for name, rows in layers.items()}


def _check_texts(texts: Any, as_words: bool) -> list[Any]:
    texts, wanted = plain(texts), "lists of words" if as_words else "strings, pairs or chats"
    if isinstance(texts, str | Mapping | pd.DataFrame) or not isinstance(texts, Iterable):
        raise TypeError(
            f"With tokenizer=, batches must be a list of {wanted}, but is a {type(texts).__name__}."
            " Pass one column of a table, or [text] for a single text."
        )
    texts = list(texts)
    if not texts:
        raise ValueError("batches has no texts. A generator is empty once it has been used.")
    for index, text in enumerate(texts):
        if not (_is_words(text) if as_words else _is_text(text)):
            raise TypeError(
                f"Text {index} is {brief(text)}, but with tokenizer= and this pool, batches must "
                f"be a list of {wanted}. Leave out blank texts; pool='words' takes text.split(), "
                "and a single chat is [chat]."
            )
    return texts


def _is_text(text: Any) -> bool:
    return isinstance(text, str) or is_pair(text) or is_chat(text)


def _is_words(text: Any) -> bool:
    is_list = isinstance(text, list | tuple | np.ndarray) and len(text) > 0
    return is_list and all(isinstance(word, str) for word in text)
