"""Finding, removing, inserting and exchanging words: in a text, a pair, a chat or a table's row."""

import unicodedata
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import regex

from skanycbm._data.inputs.texts import UNSPACED, is_chat, is_pair
from skanycbm._messages.wording import brief, choices

_LETTER = rf"(?-i:[\w--{UNSPACED.pattern}])"
"""Of a script that puts spaces between its words. Elsewhere, a word may start at any letter.

Both cases are in it already, and folding them again would make each pattern slow to compile.
"""

_OPTIONS = regex.VERSION1 | regex.IGNORECASE | regex.FULLCASE
_IS_LETTER = regex.compile(_LETTER, _OPTIONS).match
_NEEDS_NO_SPACE = regex.compile(rf"{UNSPACED.pattern}|[\u3000-\u303f\u30fc\uff01-\uff1f]").match
_GAP = regex.compile(rf"\s+|(?<={UNSPACED.pattern})\p{{Po}}")


class Words:
    """Words or phrases, which match whole and in any case. The longest wins where two overlap."""

    def __init__(self, words: Sequence[str]) -> None:
        self._listed = {folded(word): word for word in words}

    def _either(self, text: str) -> str:
        """A pattern of the few that may be in this text, so that a long list costs little."""
        plain = folded(text)
        return _any_of(tuple(word for key, word in self._listed.items() if key in plain))

    def first_in(self, texts: Mapping[Hashable, str]) -> str | None:
        """The first that occurs, as it was listed."""
        for text in texts.values():
            for match in regex.finditer(self._either(text), text, _OPTIONS):
                if listed := self._listed.get(folded(match[0])):
                    return listed
        return None

    def removed(self, text: str) -> str:
        """Each takes one space with it."""
        either = self._either(text)
        return regex.sub(rf" (?:{either})(?!\w)|(?:{either}) ?", "", text, flags=_OPTIONS)

    def spans_in(self, text: str) -> list[tuple[int, int]]:
        return [match.span() for match in regex.finditer(self._either(text), text, _OPTIONS)]

    def replaced(self, text: str, other: str) -> str:
        return regex.sub(self._either(text), lambda _: other, text, flags=_OPTIONS)

    def exchanged(self, text: str, one: str, others: Sequence[str]) -> Iterator[str]:
        """With `one` and each other word in each other's place, so that two words stay two."""
        pieces = regex.split(f"({self._either(text)})", text, flags=_OPTIONS)
        matches = [(at, self._listed.get(folded(pieces[at]))) for at in range(1, len(pieces), 2)]
        for other in others:
            partner, edited = {one: other, other: one}, pieces.copy()
            for at, listed in matches:
                if listed in partner and one != other:
                    edited[at] = _in_case_of(pieces[at], listed, partner[listed])
            yield "".join(edited)


def folded(word: str) -> str:
    """Equal for all spellings that match each other."""
    return " ".join(unicodedata.normalize("NFC", word.casefold()).replace("\u2019", "'").split())


@lru_cache(maxsize=1024)
def _any_of(words: tuple[str, ...]) -> str:
    forms = {unicodedata.normalize(form, word) for word in words for form in ("NFC", "NFD")}
    longest_first = sorted(forms, key=lambda form: (-len(form), form))
    return "|".join(map(_whole, longest_first)) or "(?!)"


def _whole(word: str) -> str:
    """The word in "France's" matches, and the first half of "can't" does not."""
    pieces = [regex.sub("['\u2019]", "['\u2019]", regex.escape(piece)) for piece in word.split()]
    start = rf"(?<!{_LETTER})" if _IS_LETTER(word[0]) else ""
    end = rf"(?!{_LETTER}|['\u2019](?!s\b){_LETTER})" if _IS_LETTER(word[-1]) else ""
    return start + r"\s+".join(pieces) + end


def _in_case_of(written: str, listed: str, word: str) -> str:
    """`word`, in the case in which a text has `written` what was `listed`."""
    if written == listed:
        return word
    if written.isupper() and len(written) > 1:
        return word.upper()
    if written.islower():
        return word.lower()
    return word[0].upper() + word[1:] if written[0].isupper() else word


def inserted(text: str, phrase: str, where: str, rng: np.random.Generator) -> str:
    place = 0 if where == "start" else len(text)
    if where == "anywhere":
        place = rng.choice(sorted({0, len(text), *(gap.end() for gap in _GAP.finditer(text))}))
    return _joined(_joined(text[:place], phrase), text[place:])


def _joined(left: str, right: str) -> str:
    has_gap = not left or not right or left[-1].isspace() or right[0].isspace()
    if has_gap or (_NEEDS_NO_SPACE(left[-1]) and _NEEDS_NO_SPACE(right[0])):
        return left + right
    return f"{left} {right}"


def texts_in(value: Any, column: Hashable | None) -> dict[Hashable, str]:
    """What may be edited, by its place: a text, a pair's two, a chat's user's turns, or cells."""
    if isinstance(value, str):
        texts: dict[Hashable, Any] = {0: value}
    elif is_pair(value):
        texts = dict(enumerate(value))
    elif is_chat(value):
        turns = enumerate(value)
        texts = {place: turn.get("content") for place, turn in turns if turn["role"] == "user"}
    elif isinstance(value, pd.Series):
        texts = dict(value.items())
    else:
        raise TypeError(
            f"it is {brief(value, 40)}, and has no words. Pass texts, pairs of texts as tuples, "
            "chats or a DataFrame; for pictures use Paste, and for anything else Custom."
        )
    if column is not None:
        check_column(column, list(texts))
        texts = {column: texts[column]}
    return {place: text for place, text in texts.items() if isinstance(text, str)}


def check_column(column: Hashable, columns: Sequence[Hashable]) -> None:
    if column not in columns:
        raise ValueError(f"it has no column={brief(column)}. {choices(column, columns)}")


def place_to_add(value: Any, texts: Mapping[Hashable, str]) -> Hashable:
    """The last text, which is a pair's second or the user's last turn. A table must say which."""
    if isinstance(value, pd.Series) and len(texts) > 1:
        raise ValueError(f"it has several texts, so pass column=. {choices('', texts)}")
    return list(texts)[-1]


def with_texts(value: Any, texts: Mapping[Hashable, Any]) -> Any:
    """A copy of an input, with these texts in their places."""
    if isinstance(value, str):
        return texts[0]
    if isinstance(value, pd.Series):
        return pd.Series(
            [texts.get(name, cell) for name, cell in value.items()], value.index, object
        )
    if is_pair(value):
        return tuple(texts.get(place, text) for place, text in enumerate(value))
    turns = enumerate(value)
    return [{**turn, "content": texts[at]} if at in texts else turn for at, turn in turns]
