"""Texts, pairs of texts and chats, and the words by which they are named, marked and hidden."""

import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import regex
from icu4py.breakers import WordBreaker

_LETTERS = r"[^\s\p{Punctuation}\p{Sm}\p{Sc}\p{Bidi_Control}\p{Surrogate}^`\u200b]+"

WORD = regex.compile(rf"{_LETTERS}(?:['\u2019]{_LETTERS})*")
"""What lies between spaces, punctuation and signs: a word, or several in an unspaced script.

The class of word characters will not do, since it lacks emoji.
"""

UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]")
"""Chinese, Japanese, Thai, Lao, Khmer and Burmese, whose words ICU finds with its dictionaries."""

LONGEST_WORD = 100
"""In characters. WordPiece takes a longer one for unknown."""

_MARKER = regex.compile("^(##(?=.)|[\u0120\u010a\u2581]+)")
"""How WordPiece continues a word, and how byte-level BPE and SentencePiece begin one."""


def is_chat(value: Any) -> bool:
    is_list = isinstance(value, list | tuple | np.ndarray) and len(value) > 0
    return is_list and all(isinstance(part, Mapping) and "role" in part for part in value)


def well_formed(text: str) -> str:
    """With the replacement character for half an emoji, which no tokenizer or file takes."""
    return text if text.isascii() else regex.sub(r"\p{Surrogate}", "\ufffd", text)


def as_prose(text: Any) -> str:
    """A text as it is, or a chat with a paragraph for each message."""
    if not is_chat(text):
        return well_formed(str(text))
    paragraphs = (f"{message['role']}: {message.get('content')}" for message in text)
    return well_formed("\n\n".join(paragraphs))


def is_pair(text: Any) -> bool:
    """Two texts that a model takes together. A list of two strings would be words."""
    return (
        isinstance(text, tuple) and len(text) == 2 and all(isinstance(part, str) for part in text)
    )


def word_spans(text: str) -> np.ndarray:
    """Each word's start and end, ``(n_words, 2)``."""
    return np.array(list(_spans(text)), dtype=int).reshape(-1, 2)


def words_in(text: str) -> list[str]:
    return [text[start:end] for start, end in _spans(text)]


def _spans(text: str) -> Iterator[tuple[int, int]]:
    for match in WORD.finditer(text):
        start, letters = match.start(), match.group()
        for word in WordBreaker(letters, "und") if UNSPACED.search(letters) else [letters]:
            yield start, start + len(word)
            start += len(word)


def bare(piece: str) -> str:
    """A token's text without its tokenizer's marker."""
    return _MARKER.sub("", piece)


def normalised(text: str) -> str:
    """Without what tokenizers normalise: case, accents, width and spaces."""
    decomposed = unicodedata.normalize("NFKD", text.casefold())
    return "".join(c for c in decomposed if not unicodedata.combining(c) and not c.isspace())


def words_at(text: str, spans: np.ndarray) -> np.ndarray:
    """For each of `spans`, the span of the whole words that it touches, or else itself."""
    # The rest of a long text, which the model did not read, would take most of the time.
    known = spans[spans >= 0]
    start = max(known.min(initial=len(text)) - LONGEST_WORD, 0)
    words = start + word_spans(text[start : known.max(initial=0) + LONGEST_WORD])
    first = np.searchsorted(words[:, 1], spans[:, 0], side="right")
    last = np.searchsorted(words[:, 0], spans[:, 1]) - 1
    touches, widened = first <= last, spans.copy()
    widened[touches] = np.column_stack([words[first[touches], 0], words[last[touches], 1]])
    return widened
