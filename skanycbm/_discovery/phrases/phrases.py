"""The concepts that a user asks for: a name and a phrase each, from Python or from a file."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Set
from typing import Any

import pandas as pd

from skanycbm._data.concepts.detection import infer_schema
from skanycbm._data.files.sheets.grids import NOT_TEXT, SheetError, read_text
from skanycbm._data.files.sheets.reader import reading
from skanycbm._messages.wording import brief

AFTER_NAME = re.compile(r"(?<!:):(?![:/\d])")
"""A colon that is no part of ``group::value``, a web address or a time of day."""

COMMENT = re.compile(r"(?<!\S)#+(\s.*)?$")
"""Its mark stands apart, unlike that of a hashtag or of C#."""


def check_phrases(concepts: Any) -> dict[str, str]:
    """Each concept's phrase, by its name."""
    if isinstance(concepts, pd.Series):
        is_named = not pd.api.types.is_integer_dtype(concepts.index)
        return _checked(concepts.items() if is_named else zip(concepts, concepts, strict=True))
    if isinstance(concepts, Mapping):
        return _checked(concepts.items())
    if isinstance(concepts, str | Set | pd.DataFrame) or not isinstance(concepts, Iterable):
        raise TypeError(
            f"concepts={brief(concepts)} is not valid. Pass a list of phrases, such as "
            "['The food was bad.'], or a dict from each name to its phrase."
        )
    return _checked((phrase, phrase) for phrase in concepts)


def read_phrases(path: str, encoding: str) -> dict[str, str]:
    """From a file with ``phrase`` or ``name: phrase`` on each line, and ``# comments``."""
    lines = (AFTER_NAME.split(line, maxsplit=1) for line in read_lines(path, encoding))
    return _checked(((parts[0].strip(), parts[-1].strip()) for parts in lines), f"'{path}'")


def read_lines(path: str, encoding: str) -> list[str]:
    """A list as a person types it, without its comments and blank lines."""
    with reading(path) as file:
        if file.suffix.lower() in (*NOT_TEXT, ".csv", ".tsv"):
            raise SheetError("it is a table. Save a .txt file with one phrase on each line.")
        lines = []
        for number, line in enumerate(read_text(file, encoding).split("\n"), start=1):
            typed = " ".join(COMMENT.sub("", unicodedata.normalize("NFC", line)).split())
            if typed.startswith("#"):
                raise SheetError(
                    f"line {number}, {brief(typed, 60)}, may be a comment or a phrase. Begin a "
                    "comment with '# ', and a phrase with '\\#'."
                )
            if typed:
                lines.append(typed.replace("\\#", "#"))
    return lines


def _checked(pairs: Iterable[tuple[Any, Any]], argument: str = "concepts") -> dict[str, str]:
    phrases: dict[str, str] = {}
    wordings = set()
    for name, phrase in pairs:
        if not isinstance(name, str) or not isinstance(phrase, str):
            wrong = phrase if isinstance(name, str) else name
            raise TypeError(
                f"{argument} has {brief(wrong)}. Give each name and phrase as a string."
            )
        if not phrase.strip():
            owner = f" for {brief(name)}" if name.strip() else ""
            raise ValueError(f"{argument} has an empty phrase{owner}. Write one, or leave it out.")
        if not name.strip():
            raise ValueError(f"{argument} has an empty name for {brief(phrase)}. Give it one.")
        wording = " ".join(phrase.split())
        if wording in wordings:
            raise ValueError(f"{argument} repeats the phrase {brief(phrase)}. Keep one copy.")
        if name in phrases:
            raise ValueError(
                f"{argument} repeats the name {brief(name)}. Give each phrase its own, such as "
                f"'{name}::good' and '{name}::bad'."
            )
        phrases[str(name)] = str(phrase)
        wordings.add(wording)
    if not phrases:
        raise ValueError(f"{argument} has no phrases. Give at least one.")
    # Names that no estimator would take are refused now, and not after the long run.
    concept_groups(phrases, argument)
    return phrases


def concept_groups(names: Iterable[str], argument: str = "concepts") -> list[list[int]]:
    """Each concept group's columns, as an estimator will find them."""
    table = pd.DataFrame(columns=list(names), dtype=float)
    return list(infer_schema(table, False, None, argument).groups.values())
