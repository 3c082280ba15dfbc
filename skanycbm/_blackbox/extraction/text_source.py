"""The texts of an extraction: those of a length run together, and each keeps its own place."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from sklearn.utils import gen_batches

from skanycbm._blackbox.extraction.sources import Batch, Source, TokenRows, positions_in
from skanycbm._blackbox.extraction.views import Pass
from skanycbm._blackbox.network import huggingface
from skanycbm._blackbox.network.tokenising import CHUNK, Encoded, Tokenising, check_texts
from skanycbm._data.files.contents import UNKNOWN
from skanycbm._messages.wording import brief, parameter, warn


@dataclass(frozen=True, kw_only=True)
class TextBatch(Batch):
    lengths: np.ndarray
    rows: TokenRows
    """Without their layers."""
    words: np.ndarray | None
    """For each real token, the row of the batch that it is a piece of, or -1."""

    def token_rows(self, recorded: Pass, counts: np.ndarray, module: torch.nn.Module) -> TokenRows:
        if not np.array_equal(counts, self.lengths):
            raise ValueError(
                f"The layers have {counts.sum()} tokens for a batch in which the tokenizer made "
                f"{self.lengths.sum()}, so their rows cannot be named. Choose layers with one "
                "vector for each token, or pass batches without tokenizer=."
            )
        layers = recorded.layers if self.words is None else _by_word(recorded.layers, self.words)
        return self.rows._replace(layers=layers)


class TextSource(Source):
    """`counts` has each text's number of rows. For words, `firsts` has the first that has one.

    Only the texts' lengths are kept, so they are tokenised again when they run.
    """

    feed: Tokenising

    def __init__(
        self,
        texts: Any,
        tokenizer: Any,
        module: torch.nn.Module,
        pools: Collection[Any],
        batch_size: Any,
        max_length: Any,
    ) -> None:
        tokenising = Tokenising(tokenizer, module, max_length)
        self.by_word, self.by_token = "words" in pools, "tokens" in pools
        self.texts = check_texts(texts, "batches", as_words=self.by_word)
        super().__init__(tokenising, len(self.texts), batch_size)
        self.special_ids = huggingface.special_ids(tokenizer)
        self.lengths, self.counts = np.ones((2, self.n_samples), dtype=np.int64)
        self.firsts = np.zeros(self.n_samples, dtype=np.int64)
        self._measure()
        if self.by_token:
            self.counts = self.lengths
        self.starts = self.counts.cumsum() - self.counts
        if "flatten" in pools:  # A flattened layer needs one length in all batches.
            tokenising.width = int(self.lengths.max())

    def order(self) -> np.ndarray:
        """The longest come first, so that a batch too large for memory fails at once."""
        return np.argsort(-self.lengths, kind="stable")

    def members(self, samples: list[int]) -> list[Encoded]:
        return self.feed.encode(self._texts(samples), with_offsets=self.by_word or self.by_token)

    def describe(self, members: list[Encoded]) -> Batch:
        samples = np.array([text.sample for text in members])
        if not self.by_word and not self.by_token:
            return Batch(samples)
        texts, spans = self._words(samples) if self.by_word else self._tokens(members)
        counts = self.counts[samples]
        within = positions_in(counts)
        positions = np.repeat(self.firsts[samples], counts) + within
        places = np.repeat(self.starts[samples], counts) + within
        return TextBatch(
            samples,
            lengths=self.lengths[samples],
            rows=TokenRows({}, counts, positions, spans, texts, places),
            words=self._rows_of_pieces(samples, members) if self.by_word else None,
        )

    def without_truncated(self, values: Any) -> Any:
        """An array or table with an entry for each word, without the words that were cut off."""
        if not self.by_word or values is None:
            return values
        asked = np.array([*map(len, self.texts)])
        if len(values) != asked.sum():
            return values
        past_first = positions_in(asked) - np.repeat(self.firsts, asked)
        return values[(past_first >= 0) & (past_first < np.repeat(self.counts, asked))]

    def _texts(self, samples: Iterable[int]) -> dict[int, Any]:
        """Words go as running text, or a byte-level tokenizer would lose their spaces."""
        return {s: " ".join(self.texts[s]) if self.by_word else self.texts[s] for s in samples}

    def _measure(self) -> None:
        cut = []
        for part in gen_batches(self.n_samples, CHUNK):
            texts = self._texts(range(self.n_samples)[part])
            for encoded in self.feed.encode(texts, with_offsets=self.by_word):
                self.lengths[encoded.sample] = len(encoded.ids)
                if is_cut := self.feed.is_cut(texts[encoded.sample], encoded):
                    cut.append(encoded.sample)
                if self.by_word:
                    self._count_words(encoded, is_cut)
        if cut:
            lost = sum(map(len, self.texts)) - self.counts.sum() if self.by_word else 0
            warn(
                f"{len(cut)} of {self.n_samples} texts were truncated to {self.feed.limit} tokens, "
                f"the first being text {cut[0]}{f', and {lost} words have no row' if lost else ''}"
                ". Split them, or raise " + parameter("max_length") + " if the model allows."
            )

    def _count_words(self, encoded: Encoded, is_cut: bool) -> None:
        sample, words = encoded.sample, self.texts[encoded.sample]
        pieces = _words_of(words, encoded)
        first, stop = (pieces[pieces >= 0].min(), pieces.max() + 1) if is_cut else (0, len(words))
        if (missing := np.setdiff1d(np.arange(first, stop), pieces)).size:
            raise ValueError(
                f"Word {missing[0]} of text {sample}, {brief(words[missing[0]])}, has no tokens, "
                "so it can have no row. Leave it out, or write tokenizer.unk_token in its place."
            )
        self.firsts[sample], self.counts[sample] = first, stop - first

    def _tokens(self, encoded: list[Encoded]) -> tuple[list[str], np.ndarray]:
        """Each token's text and `SPAN`."""
        ids = np.hstack([text.ids for text in encoded])
        is_added = np.hstack([text.is_added for text in encoded]).astype(bool)
        spans = np.vstack([text.offsets for text in encoded])
        spans[is_added] = UNKNOWN
        is_special = is_added | np.isin(ids, self.special_ids)
        texts = self.feed.tokenizer.convert_ids_to_tokens(ids.tolist())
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


def _ends_of(words: Sequence[str]) -> np.ndarray:
    return np.cumsum([len(word) + 1 for word in words]) - 1


def _words_of(words: Sequence[str], encoded: Encoded) -> np.ndarray:
    """Each token's word, or -1. A piece that starts at a space belongs to the word after it."""
    is_added, starts = np.array(encoded.is_added, dtype=bool), encoded.offsets[:, 0]
    if (starts[~is_added] == UNKNOWN).any():
        raise ValueError(
            "pool='words' needs a tokenizer that says where its tokens are, and this one does not. "
            "Pass pool='tokens'."
        )
    owners = np.searchsorted(_ends_of(words), starts, side="right")
    return np.where(is_added, -1, owners.clip(max=len(words) - 1))


def _by_word(layers: Mapping[str, np.ndarray], words: np.ndarray) -> dict[str, np.ndarray]:
    pieces = np.flatnonzero(words >= 0)
    sizes = np.bincount(words[pieces])
    shares = (1 / sizes[words[pieces]], (words[pieces], pieces))
    mean = csr_array(shares, shape=(len(sizes), len(words)))
    return {name: mean.astype(rows.dtype) @ rows for name, rows in layers.items()}
