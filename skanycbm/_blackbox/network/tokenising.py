"""How texts become a network's inputs: where they are cut, and what they are padded with."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.utils import gen_batches

from skanycbm._blackbox.network import huggingface
from skanycbm._blackbox.running.outputs import RowsError
from skanycbm._data.containers import plain
from skanycbm._data.files.contents import UNKNOWN
from skanycbm._data.inputs.texts import (
    LONGEST_WORD,
    bare,
    is_chat,
    is_pair,
    normalised,
    well_formed,
)
from skanycbm._messages.arguments import COUNT, check_value
from skanycbm._messages.wording import brief, parameter

CHUNK = 256
"""Texts that go to the tokenizer at a time."""

MARGIN = 128
"""Tokens beyond the limit that a clipped text keeps, since its last word may be split otherwise."""

NO_OFFSETS = np.empty((0, 2), dtype=int)


class Encoded(NamedTuple):
    """One text's tokens."""

    sample: int
    inputs: dict[str, list[int]]
    is_added: Sequence[int]
    """Which of them the tokenizer put around the text."""
    offsets: np.ndarray
    """If asked for, each token's characters. A pair counts as joined by one character."""

    @property
    def ids(self) -> list[int]:
        return self.inputs["input_ids"]


class Tokenising:
    """Texts are cut to `limit` tokens. With a `width`, every batch is padded to that."""

    def __init__(
        self,
        tokenizer: Any,
        network: torch.nn.Module,
        max_length: Any = None,
        *,
        truncation: str = "longest_first",
    ) -> None:
        huggingface.check_is_tokenizer(tokenizer)
        check_value("max_length", max_length, COUNT.or_none())
        self.tokenizer = tokenizer
        self.limit = max_length or huggingface.most_tokens(network, tokenizer)
        self.room = huggingface.learned_positions(network)
        self.padding_id = huggingface.padding_id(network, tokenizer)
        self.skipped_id = huggingface.skipped_at_the_end(network)
        self.truncation, self.width = truncation, 0

    def encode_all(self, texts: Sequence[Any]) -> Iterator[Encoded]:
        for part in gen_batches(len(texts), CHUNK):
            yield from self.encode({row: texts[row] for row in range(len(texts))[part]})

    def encode(self, texts: Mapping[int, Any], *, with_offsets: bool = False) -> list[Encoded]:
        """`texts` are by sample. The tokenizer decides at which end they are cut."""
        encoded = self.encode_to(self.limit, texts, with_offsets=with_offsets)
        for text in encoded:
            self._check(text)
        return encoded

    def encode_to(
        self, limit: int | None, texts: Mapping[int, Any], *, with_offsets: bool = False
    ) -> list[Encoded]:
        options: dict[str, Any] = {"return_special_tokens_mask": True, "verbose": False}
        if limit:
            options |= {"truncation": self.truncation, "max_length": limit}
        if with_offsets and getattr(self.tokenizer, "is_fast", False):
            options["return_offsets_mapping"] = True
        # A chat's template has put the special tokens in, and a tokenizer takes one kind at a time.
        kinds: dict[tuple[int, bool], dict[int, list[_Clip]]] = {}
        for sample, text in texts.items():
            parts, is_rendered = self._parts(text, sample)
            parts = [well_formed(part) for part in parts]
            kinds.setdefault((len(parts), is_rendered), {})[sample] = self._clipped(parts, limit)
        encoded = {}
        for (_, is_rendered), clipped in kinds.items():
            sides = [[clip.text for clip in side] for side in zip(*clipped.values(), strict=True)]
            lists = self.tokenizer(*sides, add_special_tokens=not is_rendered, **options)
            for row, (sample, clips) in enumerate(clipped.items()):
                offsets = self._offsets(lists, row, clips) if with_offsets else NO_OFFSETS
                encoded[sample] = self._encoded(sample, lists, row, offsets)
        return [encoded[sample] for sample in texts]

    def is_cut(self, text: Any, encoded: Encoded) -> bool:
        if self.limit is None or len(encoded.ids) < self.limit:
            return False
        return len(self.encode_to(self.limit + 1, {encoded.sample: text})[0].ids) > self.limit

    def reach(self, text: str) -> tuple[int, int]:
        """The start and end of what the network reads of a text."""
        (encoded,) = self.encode_to(self.limit, {0: text}, with_offsets=True)
        spans = [span for span in encoded.offsets.tolist() if span[1] > span[0]]
        is_partly_read = bool(spans) and self.is_cut(text, encoded)
        return (spans[0][0], spans[-1][1]) if is_partly_read else (0, len(text))

    def clipped(self, text: Any) -> Any:
        """A text or pair that gives the same tokens, and is not much longer than those."""
        if is_chat(text):
            return text
        parts = [clip.text for clip in self._clipped(text if is_pair(text) else [text], self.limit)]
        return tuple(parts) if is_pair(text) else parts[0]

    def together(self, members: Sequence[Encoded], *, is_plain: bool) -> list[Encoded]:
        return [text for text in members if not is_plain or len(text.ids) == len(members[0].ids)]

    def collate(self, members: Sequence[Encoded], *, is_plain: bool) -> dict[str, torch.Tensor]:
        """Padded on the right, where it moves no position, whether or not there is a pad token."""
        lengths = np.array([len(text.ids) for text in members])
        is_real = np.arange(max(lengths.max(), self.width)) < lengths[:, None]
        padded = {}
        for name in members[0].inputs:
            values = np.full(is_real.shape, self.padding_id if name == "input_ids" else 0, np.int64)
            values[is_real] = np.concatenate([text.inputs[name] for text in members])
            padded[name] = torch.from_numpy(values)
        return padded | {"attention_mask": torch.from_numpy(is_real).long()}

    def _parts(self, text: Any, sample: int) -> tuple[Sequence[str], bool]:
        """The text or the pair's two, and whether it has been through a chat template."""
        if is_pair(text):
            return text, False
        if is_chat(text):
            return [huggingface.render_chat(self.tokenizer, text, sample)], True
        return [str(text)], huggingface.is_rendered_chat(self.tokenizer, text)

    def _clipped(self, parts: Sequence[str], limit: int | None) -> list["_Clip"]:
        """Of a very long text, a piece that gives the same tokens, so that the rest costs nothing.

        The longer text of a pair stays the longer, since that decides which is cut.
        """
        clips = [_Clip(parts[0], 0), *(_Clip(part, len(parts[0]) + 1) for part in parts[1:])]
        longest = max(clips, key=lambda clip: len(clip.text))
        # A token has about four characters.
        n_characters = 8 * ((limit or np.inf) + MARGIN)
        while limit and 2 * n_characters < len(longest.text):
            keeps_end = self.tokenizer.truncation_side == "left"
            start = len(longest.text) - int(n_characters) if keeps_end else 0
            piece = _Clip(longest.text[start : start + int(n_characters)], longest.start + start)
            others = [self.count(clip.text) for clip in clips if clip is not longest]
            if self.count(piece.text) > max([limit, *others]) + MARGIN:
                return [piece if clip is longest else clip for clip in clips]
            n_characters *= 2
        return clips

    def count(self, text: str) -> int:
        return len(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _offsets(self, lists: Any, row: int, clips: list["_Clip"]) -> np.ndarray:
        if "offset_mapping" in lists:
            starts = [0 if part is None else clips[part].start for part in lists.sequence_ids(row)]
            in_clips = np.reshape(lists["offset_mapping"][row], (-1, 2))
            return in_clips + np.array(starts, int)[:, None]
        is_added = np.array(lists["special_tokens_mask"][row], dtype=bool)
        spans = [_spans_of_pieces(self.tokenizer, *clip) for clip in clips]
        kept = [len(list(run)) for added, run in groupby(is_added) if not added]
        if len(kept) != len(spans):
            spans, kept = [np.vstack(spans)], [sum(kept)]
        keeps_end = self.tokenizer.truncation_side == "left"
        spans = [s[len(s) - n :] if keeps_end else s[:n] for s, n in zip(spans, kept, strict=True)]
        offsets = np.full((len(is_added), 2), UNKNOWN)
        if sum(map(len, spans)) == sum(kept):
            offsets[~is_added] = np.vstack(spans)
        return offsets

    def _encoded(self, sample: int, lists: Any, row: int, offsets: np.ndarray) -> Encoded:
        ids = lists["input_ids"][row]
        end = len(ids)
        while end > 1 and ids[end - 1] == self.skipped_id:
            end -= 1
        unwanted = "attention_mask", "special_tokens_mask", "offset_mapping"
        inputs = {name: values[row][:end] for name, values in lists.items() if name not in unwanted}
        return Encoded(sample, inputs, lists["special_tokens_mask"][row][:end], offsets[:end])

    def _check(self, text: Encoded) -> None:
        length = len(text.ids)
        if length == 0:
            raise RowsError([text.sample], "the text has no tokens. Leave out empty texts.")
        if self.limit and length >= self.limit and (length > self.limit or all(text.is_added)):
            raise ValueError(
                parameter("max_length", self.limit)
                + " leaves no room beside the tokenizer's own tokens. Pass a larger number."
            )
        if self.room is not None and length > self.room:
            raise ValueError(
                parameter("max_length", self.limit) + f" leaves text {text.sample} with {length} "
                f"tokens, but the model has positions for {self.room}. Pass at most that."
            )


class _Clip(NamedTuple):
    text: str
    start: int


def _spans_of_pieces(tokenizer: Any, text: str, start: int) -> np.ndarray:
    """A slow tokenizer does not say where its tokens are, so each is looked for after the last."""
    folded = [normalised(character) for character in text]
    places = start + np.repeat(np.arange(len(text)), [*map(len, folded)])
    pieces, letters = tokenizer.tokenize(text), "".join(folded)
    spans, cursor, leeway = np.full((len(pieces), 2), UNKNOWN), 0, 1
    for index, piece in enumerate(pieces):
        word = tokenizer.convert_tokens_to_string([piece])
        word = normalised(re.sub("@@$", "", bare(word.strip())))
        place = letters.find(word, cursor, cursor + len(word) + leeway * LONGEST_WORD)
        if word and place >= 0:
            cursor, leeway = place + len(word), 1
            spans[index] = places[place], places[cursor - 1] + 1
        else:
            leeway += 1
    return spans


def check_texts(texts: Any, argument: str, *, as_words: bool = False) -> list[Any]:
    texts, wanted = plain(texts), "lists of words" if as_words else "strings, pairs or chats"
    if isinstance(texts, str | Mapping | pd.DataFrame) or not (
        isinstance(texts, Iterable) or hasattr(texts, "__getitem__")
    ):
        raise TypeError(
            f"With tokenizer=, {argument} must be a list of {wanted}, but is a "
            f"{type(texts).__name__}. Pass one column of a table, or [text] for a single text."
        )
    texts = list(texts)
    if not texts:
        raise ValueError(f"{argument} has no texts. A generator is empty once it has been used.")
    for index, text in enumerate(texts):
        if not (_is_words(text) if as_words else _is_text(text)):
            raise TypeError(
                f"Text {index} is {brief(text)}, but with tokenizer= and this pool, {argument} "
                f"must be a list of {wanted}. Leave out blank texts; pool='words' takes "
                "text.split(), and a single chat is [chat]."
            )
    return texts


def _is_text(text: Any) -> bool:
    return isinstance(text, str) or is_pair(text) or is_chat(text)


def _is_words(text: Any) -> bool:
    is_list = isinstance(text, list | tuple | np.ndarray) and len(text) > 0
    return is_list and all(isinstance(word, str) for word in text)
