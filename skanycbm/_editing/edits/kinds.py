"""The five kinds of edit. Each makes the versions of one input."""

import copy
import io
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from PIL import Image

from skanycbm._data.containers import by_position
from skanycbm._data.files.staging import write_bytes
from skanycbm._data.inputs.pictures import upright
from skanycbm._data.inputs.texts import is_chat, is_pair
from skanycbm._editing.edits import layers, rewriting
from skanycbm._messages.arguments import (
    FRACTION,
    Rule,
    check_option,
    check_value,
    is_finite,
    is_whole,
)
from skanycbm._messages.wording import brief, parameter

EDIT_FORMAT = 1
"""The version of an edit's file. A change to it needs a step in `load_edits`."""

MOST_WORDS = 10_000

PLACES = {
    "top left": (0, 0),
    "top right": (1, 0),
    "center": (0.5, 0.5),
    "bottom left": (0, 1),
    "bottom right": (1, 1),
}
"""How far across and down a mark lies, as a share of the room that it has."""

_TEXT = Rule(lambda text: isinstance(text, str) and bool(text.strip()), "a text that is not blank")
_COLUMN = Rule(
    lambda column: isinstance(column, str) or is_whole(column), "a column's name or position"
).or_none()


class Edit(ABC):
    """Makes two or more versions of an input, which a model should answer alike."""

    name: str
    is_ordered: ClassVar[bool] = True
    """Whether the first version is what the others are compared with."""

    @abstractmethod
    def versions(self, value: Any, rng: np.random.Generator) -> dict[str, Any]:
        """Return each version of one input by its name; none if the edit does not apply."""

    @property
    @abstractmethod
    def action(self) -> str:
        """What it does, as the subject of a sentence."""

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the edit as JSON, for `load_edits`. Its pictures go beside that, as PNGs.

        Parameters
        ----------
        path : path-like
            A file that ends in ``.json``.
        overwrite : bool, default=False
            Replace files of those names that hold something else.
        """
        file = Path(path).expanduser()
        if file.suffix != ".json":
            raise ValueError(f"path '{file}' does not end in .json. Name such a file.")
        arguments, contents = self._stored(file.stem)
        record = {"version": EDIT_FORMAT, "edit": type(self).__name__.lower(), "name": self.name}
        record |= {key: value for key, value in arguments.items() if value is not None}
        contents[file.name] = (json.dumps(record, indent=2, ensure_ascii=False) + "\n").encode()
        targets = {file.with_name(name): content for name, content in contents.items()}
        for target, content in targets.items():
            if not overwrite and target.exists() and target.read_bytes() != content:
                raise FileExistsError(
                    f"'{target}' exists. Choose another path, or pass overwrite=True."
                )
        # The JSON comes last, so that it never names a picture that is not there.
        for target, content in targets.items():
            write_bytes(target, content)

    def _stored(self, stem: str) -> tuple[dict[str, Any], dict[str, bytes]]:
        """The constructor's arguments, and the files that they name."""
        return asdict(self), {}  # type: ignore[call-overload]

    def __getstate__(self) -> dict[str, Any]:
        """Without the compiled words, whose class is private and may move."""
        return {name: value for name, value in vars(self).items() if name != "_words"}

    def _set_name(self, usual: str) -> None:
        check_value("name", self.name, _TEXT.or_none())
        self.name = self.name or usual


@dataclass
class Add(Edit):
    """Each text without a phrase, and with one. A text that has one already loses it.

    Parameters
    ----------
    phrases : str or list of str
        Each input gets one of them, at random.
    where : {"end", "start", "anywhere"}, default="end"
        "anywhere" is between two words, at random.
    name : str, default=None
        What results call the edit.
    column : str or int, default=None
        The table's column, or the pair's text, that is edited. By default the phrase goes into a
        pair's second text, a chat's last turn of the user, or a table's only text.

    Examples
    --------
    >>> import numpy as np
    >>> from skanycbm.edits import Add
    >>> Add("Posted via Yelp.").versions("Cold soup.", np.random.default_rng(0))
    {'without': 'Cold soup.', 'with': 'Cold soup. Posted via Yelp.'}
    """

    phrases: Any
    _: KW_ONLY
    where: str = "end"
    name: Any = None
    column: Hashable | None = None

    def __post_init__(self) -> None:
        self.phrases = _words(self.phrases, "phrases")
        check_option("where", self.where, ("end", "start", "anywhere"))
        check_value("column", self.column, _COLUMN)
        self._set_name(f"add {_quoted(self.phrases)}{self._place}")

    @property
    def action(self) -> str:
        return f"Adding {_quoted(self.phrases)}{self._place}"

    @property
    def _place(self) -> str:
        where = {"end": "", "start": " at the start", "anywhere": " anywhere"}[self.where]
        return where + _in_column(self.column)

    @cached_property
    def _words(self) -> rewriting.Words:
        return rewriting.Words(self.phrases)

    def versions(self, value: Any, rng: np.random.Generator) -> dict[str, Any]:
        if not (texts := rewriting.texts_in(value, self.column)):
            return {}
        if self._words.first_in(texts):
            return dict(reversed(_with_and_without(value, texts, self._words).items()))
        place = rewriting.place_to_add(value, texts)
        longer = rewriting.inserted(texts[place], _one_of(self.phrases, rng), self.where, rng)
        return {"without": value, "with": rewriting.with_texts(value, {place: longer})}


@dataclass
class Remove(Edit):
    """The texts that have one of these words, with them and without.

    Parameters
    ----------
    words : str or list of str
        Words or phrases. All are removed, wherever they stand.
    name : str, default=None
        What results call the edit.
    column : str or int, default=None
        The table's column, or the pair's text, that is edited. By default all are, and all the
        user's turns of a chat.
    """

    words: Any
    _: KW_ONLY
    name: Any = None
    column: Hashable | None = None

    def __post_init__(self) -> None:
        self.words = _words(self.words, "words")
        check_value("column", self.column, _COLUMN)
        self._set_name(f"remove {_quoted(self.words)}{_in_column(self.column)}")

    @property
    def action(self) -> str:
        return f"Removing {_quoted(self.words)}{_in_column(self.column)}"

    @cached_property
    def _words(self) -> rewriting.Words:
        return rewriting.Words(self.words)

    def versions(self, value: Any, rng: np.random.Generator) -> dict[str, Any]:
        texts = rewriting.texts_in(value, self.column)
        return _with_and_without(value, texts, self._words) if self._words.first_in(texts) else {}


@dataclass
class Swap(Edit):
    """Each text that has one of these words, with each of the others in its place.

    The case is kept. In a text with several of them, the first trades places with each other one.

    Parameters
    ----------
    words : list of str, or of numbers
        At least two. Numbers are put in a table's `column`, in every row; None is a blank.
    templates : str or list of str, default=None
        Such as ``"Filmed in {}."``. One of them is added to a text that has none of the words.
    name : str, default=None
        What results call the edit.
    column : str or int, default=None
        As in `Remove`. A template goes where `Add` would put it.

    Examples
    --------
    >>> import numpy as np
    >>> from skanycbm.edits import Swap
    >>> Swap(["he", "she"]).versions("He thanked the chef.", np.random.default_rng(0))
    {'he': 'He thanked the chef.', 'she': 'She thanked the chef.'}
    """

    words: Any
    _: KW_ONLY
    templates: Any = None
    name: Any = None
    column: Hashable | None = None

    is_ordered = False

    def __post_init__(self) -> None:
        check_value("column", self.column, _COLUMN)
        words = _several(self.words, str, "words")
        are_values = all(is_finite(word) or isinstance(word, bool | None) for word in words)
        if are_values and (self.column is None or self.templates is not None):
            raise ValueError(f"words={brief(words)} are numbers. Pass column=, and no templates.")
        self.words = list(dict.fromkeys(words)) if are_values else _words(words, "words")
        if len(self.words) < 2:
            raise ValueError(f"words={brief(words)} has nothing to swap. Pass two or more words.")
        if self.templates is not None:
            self.templates = _words(self.templates, "templates")
            if lacking := [template for template in self.templates if "{}" not in template]:
                raise ValueError(
                    parameter("templates", lacking[0]) + " has no {}. Put that where the word goes."
                )
        self._set_name(f"swap {self._subject}")

    @property
    def action(self) -> str:
        return f"Swapping {self._subject}"

    @property
    def _subject(self) -> str:
        return _quoted(self.words, "and") + _in_column(self.column)

    @cached_property
    def _words(self) -> rewriting.Words:
        return rewriting.Words(self.words)

    def versions(
        self, value: Any, rng: np.random.Generator, words: Sequence[Any] | None = None
    ) -> dict[str, Any]:
        """Return the input with each word in it, or with each of these `words` alone."""
        words = self.words if words is None else words
        if not isinstance(words[0], str):
            return {str(number): _with_cell(value, self.column, number) for number in words}
        texts = rewriting.texts_in(value, self.column)
        edited: dict[str, dict[Hashable, str]] = {}
        if first := self._words.first_in(texts):
            for place, text in texts.items():
                for word, new in zip(words, self._words.exchanged(text, first, words), strict=True):
                    edited.setdefault(word, {})[place] = new
        elif texts and self.templates is not None:
            place, template = rewriting.place_to_add(value, texts), _one_of(self.templates, rng)
            for word in words:
                sentence = template.replace("{}", word)
                edited[word] = {place: rewriting.inserted(texts[place], sentence, "end", rng)}
        return {word: rewriting.with_texts(value, new) for word, new in edited.items()}


@dataclass(eq=False)
class Paste(Edit):
    """Each picture without a mark, and with one pasted on it through its alpha.

    Parameters
    ----------
    pictures : path, PIL image, array of uint8, or a list of them
        The marks. Each input gets one of them, at random.
    where : str, default="anywhere"
        Or "top left", "top right", "center", "bottom left" or "bottom right".
    name : str, default=None
        What results call the edit.
    size : float, default=None
        The mark's width as a share of each picture's. By default a mark keeps its own pixels, and
        shrinks only if it does not fit. With 1, a picture gets a mark of about its own shape.
    levels : pair of float, default=None
        What black and white are in inputs that are arrays. By default 0 and 1, or 0 and 255 for
        uint8.
    """

    pictures: Any = field(repr=False)
    _: KW_ONLY
    where: str = "anywhere"
    name: Any = None
    size: float | None = None
    levels: Any = None

    def __post_init__(self) -> None:
        check_option("where", self.where, ("anywhere", *PLACES))
        check_value("size", self.size, Rule(_is_size, "a share above 0, up to 1").or_none())
        check_value("levels", self.levels, Rule(_are_levels, "two rising numbers").or_none())
        kinds = str | os.PathLike | Image.Image
        is_one = isinstance(self.pictures, np.ndarray) and self.pictures.ndim < 4
        marks = [self.pictures] if is_one else _several(self.pictures, kinds, "pictures")
        self.pictures = [_open_mark(mark) for mark in marks]
        files = [Path(mark).name for mark in marks if isinstance(mark, str | os.PathLike)]
        self._set_name(f"paste {_quoted(files) if files else 'a mark'}")

    @property
    def action(self) -> str:
        is_usual = self.name.startswith("paste ")
        return f"Pasting {self.name.removeprefix('paste ') if is_usual else _quoted([self.name])}"

    def versions(self, value: Any, rng: np.random.Generator) -> dict[str, Any]:
        marked = layers.pasted(value, self._layer(layers.size_of(value), rng), self.levels)
        plain = value.convert(marked.mode) if isinstance(value, Image.Image) else value
        return {"without": plain, "with": marked}

    def _layer(self, size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
        """A transparent picture of this size, with one of the marks in its place."""
        marks, (width, height) = self.pictures, size
        if self.size == 1:
            marks = [marks[at] for at in layers.nearest_in_shape([m.size for m in marks], size)]
        mark = _one_of(marks, rng)
        wanted = mark.width if self.size is None else max(round(self.size * width), 1)
        zoom = min(wanted / mark.width, width / mark.width, height / mark.height)
        mark = mark.resize([max(round(side * zoom), 1) for side in mark.size])
        across, down = rng.random(2) if self.where == "anywhere" else PLACES[self.where]
        corner = round(across * (width - mark.width)), round(down * (height - mark.height))
        layer = Image.new("RGBA", size)
        layer.paste(mark, corner)
        return layer

    def _stored(self, stem: str) -> tuple[dict[str, Any], dict[str, bytes]]:
        files = png_files(self.pictures, stem)
        levels = None if self.levels is None else [float(level) for level in self.levels]
        arguments = {"where": self.where, "size": self.size, "levels": levels}
        return {"pictures": list(files), **arguments}, files


@dataclass
class Custom(Edit):
    """The versions that a function of yours makes of each input. It cannot be saved.

    Parameters
    ----------
    function : callable
        ``function(input, rng)`` gives a list of versions, or a dict of them by name. The others
        are compared with the first, which is usually the input itself. With fewer than two, the
        edit does not apply. A table's row comes as a Series, and a picture's file as a PIL image.
        Draw from `rng` alone, since the report makes its pictures again.
    name : str
        What results call the edit.
    """

    function: Callable[[Any, np.random.Generator], Any]
    _: KW_ONLY
    name: str

    def __post_init__(self) -> None:
        check_value("function", self.function, Rule(callable, "a function (input, rng)"))
        check_value("name", self.name, _TEXT)

    @property
    def action(self) -> str:
        return f"The edit {_quoted([self.name])}"

    def versions(self, value: Any, rng: np.random.Generator) -> dict[str, Any]:
        made = self.function(copy.deepcopy(value), rng)
        if made is None:
            return {}
        if _is_one_input(made, value):
            raise TypeError(
                f"function gave {brief(made, 40)}, which is one version. Return a list of them, "
                "such as [input, edited]."
            )
        named = made.items() if isinstance(made, Mapping) else enumerate(made)
        return {str(name): version for name, version in named}

    def _stored(self, stem: str) -> tuple[dict[str, Any], dict[str, bytes]]:
        raise TypeError("A Custom edit is code, which a file of edits never holds. Import it.")


def png_files(pictures: Iterable[Image.Image], stem: str) -> dict[str, bytes]:
    files = {}
    for number, picture in enumerate(pictures, start=1):
        picture.save(encoded := io.BytesIO(), "PNG")
        files[f"{stem}.{number}.png"] = encoded.getvalue()
    return files


def _is_size(size: Any) -> bool:
    return FRACTION.accepts(size) or (is_finite(size) and size == 1)


def _are_levels(levels: Any) -> bool:
    return np.shape(levels) == (2,) and all(map(is_finite, levels)) and levels[0] < levels[1]


def _several(given: Any, one: Any, argument: str) -> list[Any]:
    """One thing stands for a list of one. A set is sorted, so that every run draws alike."""
    if isinstance(given, one):
        return [given]
    given = sorted(given) if isinstance(given, set | frozenset) else given
    items = list(by_position(given, argument, "entry"))
    if not 0 < len(items) <= MOST_WORDS:
        raise ValueError(f"{argument} has {len(items):,} entries. Pass from 1 to {MOST_WORDS:,}.")
    return [item.item() if isinstance(item, np.generic) else item for item in items]


def _words(given: Any, argument: str) -> list[str]:
    """Those that differ only in case are one."""
    distinct: dict[str, str] = {}
    for word in _several(given, str, argument):
        check_value(argument, word, _TEXT)
        distinct.setdefault(rewriting.folded(word), word.strip())
    return list(distinct.values())


def _quoted(words: Sequence[Any], conjunction: str = "or") -> str:
    quoted = [f"\u2018{' '.join(str(word).split())}\u2019" for word in words]
    *first, last = quoted if len(quoted) <= 3 else [*quoted[:2], f"{len(quoted) - 2} others"]
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def _in_column(column: Hashable | None) -> str:
    return "" if column is None else f" in column {column}"


def _one_of(items: Sequence[Any], rng: np.random.Generator) -> Any:
    return items[int(rng.integers(len(items)))]


def _with_and_without(
    value: Any, texts: Mapping[Hashable, str], words: rewriting.Words
) -> dict[str, Any]:
    """No versions if the words are all that the input has."""
    shorter = {place: words.removed(text) for place, text in texts.items()}
    if not any(text.strip() for text in shorter.values()):
        return {}
    return {"with": value, "without": rewriting.with_texts(value, shorter)}


def _with_cell(row: Any, column: Any, number: Any) -> Any:
    if not isinstance(row, pd.Series | np.ndarray) or row.ndim != 1:
        raise TypeError(f"it is {brief(row, 40)}, and no table's row. Swap words as strings.")
    rewriting.check_column(
        column, list(row.index if isinstance(row, pd.Series) else range(len(row)))
    )
    edited = row.astype(np.result_type(row.dtype, number))
    edited[column] = number
    return edited


def _open_mark(mark: Any) -> Image.Image:
    try:
        if isinstance(mark, str | os.PathLike):
            with Image.open(Path(mark).expanduser()) as stored:
                picture = upright(stored).convert("RGBA")
        else:
            picture = mark if isinstance(mark, Image.Image) else Image.fromarray(np.asarray(mark))
            picture = picture.convert("RGBA")
    except (OSError, SyntaxError, TypeError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(
            f"pictures has {brief(mark, 60)}, which cannot be read. Pass a PNG file, a PIL image "
            f"or an array of uint8. The cause: {error}"
        ) from error
    if picture.getchannel("A").getbbox() is None:
        raise ValueError(
            f"pictures has {brief(mark, 60)}, which is wholly transparent. Draw on it."
        )
    return picture


def _is_one_input(made: Any, value: Any) -> bool:
    """Whether a function returned an edited input, where it should list its versions."""
    if isinstance(made, np.ndarray) and isinstance(value, np.ndarray):
        return made.ndim <= value.ndim
    if isinstance(made, Mapping) and isinstance(value, pd.Series):
        return set(made) == set(value.index)
    if is_pair(value) and is_pair(made):
        return True
    is_one = isinstance(made, str | pd.Series) or is_chat(made)
    return is_one or not isinstance(made, Iterable)
