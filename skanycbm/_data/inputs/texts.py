"""Texts, pairs of texts and chats, and the words by which they are named, marked and hidden."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

_GAP = (
    r"\s!-/:-@\[-`{-~\u00a1\u00ab\u00bb\u00bf\u2010-\u206f\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f"
)
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
_LETTERS = f"[^{_GAP}{_UNSPACED}]+"

WORD = re.compile(rf"[{_UNSPACED}]|{_LETTERS}(?:['\u2019]{_LETTERS})*")
"""What lies between spaces and punctuation. Chinese and Japanese go character by character.

The class of word characters will not do: it lacks Indic vowels, accents on their own and emoji.
"""

_MARKER = re.compile("^(##(?=.)|[\u0120\u010a\u2581]+)")
"""How WordPiece continues a word, and how byte-level BPE and SentencePiece begin one."""


def is_chat(value: Any) -> bool:
    is_list = isinstance(value, list | tuple | np.ndarray) and len(value) > 0
    return is_list and all(isinstance(part, Mapping) and "role" in part for part in value)


def as_prose(text: Any) -> str:
    """A text as it is, or a chat with a paragraph for each message."""
    if not is_chat(text):
        return str(text)
    return "\n\n".join(f"{message['role']}: {message.get('content')}" for message in text)


def is_pair(text: Any) -> bool:
    """Two texts that a model takes together. A list of two strings would be words."""
    return (
        isinstance(text, tuple) and len(text) == 2 and all(isinstance(part, str) for part in text)
    )


def word_spans(text: str) -> np.ndarray:
    """Each word's start and end, ``(n_words, 2)``."""
    return np.array([word.span() for word in WORD.finditer(text)], dtype=int).reshape(-1, 2)


def bare(piece: str) -> str:
    """A token's text without its tokenizer's marker."""
    return _MARKER.sub("", piece)


def words_at(text: str, spans: np.ndarray) -> np.ndarray:
    """The span of the word in which each of `spans` ends, or else that span itself."""
    words = np.vstack([word_spans(text), [len(text) + 1] * 2])
    ending = words[np.searchsorted(words[:, 1], spans[:, 1])]
    return np.where(ending[:, :1] < spans[:, 1:], ending, spans)
