"""`teach`, and the handle that it returns."""

import os
from socket import socket
from typing import Any

import pandas as pd

from skanycbm._data.concepts.detection import infer_schema
from skanycbm._data.concepts.tables import as_table
from skanycbm._data.examples import find_layer, find_table
from skanycbm._data.rows import Rows
from skanycbm._data.stack import rows_of
from skanycbm._messages.wording import counted, parameter
from skanycbm._pages.server.handle import Page, open_page
from skanycbm._pages.server.identity import identify
from skanycbm._pages.server.material import read_material
from skanycbm._pages.teach.learner import Learner
from skanycbm._pages.teach.tutor import MAX_CONCEPTS, Tutor

COLUMNS = ["concept", "n_answers", "precision", "base_rate", "p_value", "verdict"]


def teach(
    X: Any,
    concepts: Any = None,
    *,
    images: Any = None,
    texts: Any = None,
    table: Any = None,
    layer: str | None = None,
    path: str | os.PathLike[str] = "teaching.db",
    port: int = 0,
    open_browser: bool = True,
    serve: bool = True,
) -> "Teaching":
    """Serve a page on which a person checks, renames, adds and improves concepts; return at once.

    They tick the cases that show a concept, on screens of 24. Half are from the top tenth of its
    reading and half from the rest, shuffled. The first screen under a name tests the given column,
    and every screen improves the reading. A screen is on the disk before the next one shows.

    Parameters
    ----------
    X : LayerStack or array of shape (n_samples, n_features)
        The cases' embeddings, one row for each input.
    concepts : DataFrame of shape (n_samples, n_columns), default=None
        The columns to check and improve; by default the stack's table, if it has one. Each level of
        a category is a concept of its own.
    images, texts, table : optional
        What the person looks at, as in `review`. At least one of the three is needed to serve.
    layer : str, default=None
        The layer of a `LayerStack` to learn from; by default its last.
    path : path-like, default="teaching.db"
        The SQLite file of answers, which is created or continued. One from other rows is refused,
        as in `review`. The concepts may change between sessions.
    port, open_browser, serve : optional
        As in `review`.

    Returns
    -------
    Teaching
        With `url`, `table`, `answers`, `concepts`, `wait` and `close`. It is a context manager.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skanycbm import teach
    >>> from skanycbm.datasets import load_even_odd
    >>> X = load_even_odd(shortcut=0.95).test
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path, images = pathlib.Path(folder, "teaching.db"), X["pixels"].reshape(-1, 8, 8)
    ...     with teach(X, images=images, path=path, open_browser=False) as page:
    ...         page.table[["concept", "n_answers", "verdict"]]
      concept  n_answers    verdict
    0  marked          0  unchecked
    """
    source = find_layer(X, layer)[0]
    rows = rows_of(X, len(source))
    if rows.samples is not None:
        raise ValueError(
            "X has token rows, but a person judges whole inputs. Pass a stack with one row for "
            "each, such as pool='mean' gives."
        )
    if source.is_constant():
        raise ValueError(f"{source.label} is the same in every row. Choose another layer.")
    if serve and images is None and texts is None and table is None:
        options = parameter("images") + ", " + parameter("texts") + " or " + parameter("table")
        raise ValueError("There is nothing to show. Pass " + options + ".")
    given = _given(find_table(X, concepts)[0], rows)
    identity = identify(X, find_layer(X, None)[0], None)
    material = read_material(rows, identity.names, images, texts, table)
    learner = Learner(source, given)
    database, listener = open_page(path, identity, material, port, serve, open_browser)
    return Teaching(Tutor(learner, material, database), listener, open_browser)


def _given(concepts: Any, rows: Rows) -> pd.DataFrame:
    if concepts is None:
        return pd.DataFrame(index=pd.RangeIndex(len(rows)))
    table, one_d = as_table(concepts, rows=rows.for_values(concepts))
    schema = infer_schema(table, one_d, None)
    if len(schema.names) > MAX_CONCEPTS:
        raise ValueError(
            f"concepts has {len(schema.names):,} concepts, and the page takes at most "
            f"{MAX_CONCEPTS:,}. Pass those that a person is to judge."
        )
    return pd.DataFrame(schema.encode(table, dtype=float), columns=schema.names)


class Teaching(Page):
    """A running page. It ends with `close`, with a ``with`` block, or with the program.

    Its tables are read afresh each time, also after `close`, under the concepts' latest names.

    Attributes
    ----------
    url : str or None
        The page's address. Whoever has it, on this machine, can read the cases and answer.
    """

    def __init__(self, tutor: Tutor, listener: socket | None, open_browser: bool) -> None:
        from skanycbm._pages.teach.routes import routes_of

        super().__init__(tutor.database)
        self._tutor = tutor
        if listener is not None:
            self._serve(listener, "teach", routes_of(tutor), tutor.material, open_browser)

    @property
    def answers(self) -> pd.DataFrame:
        """People's labels as 1 and 0, and blank elsewhere: the table for tests.

        Cases are chosen by their reading, so it does not show how common a concept is.
        """
        return self._tutor.answers().set_axis(self._index)

    @property
    def concepts(self) -> pd.DataFrame:
        """The given and added columns, improved by the answers: the table for fitting.

        A column without answers is as it was given. Any other is model-labelled, but for the
        answers themselves.
        """
        return self._tutor.concepts().set_axis(self._index)

    @property
    def table(self) -> pd.DataFrame:
        """Each ``concept``'s ``n_answers``, and the ``verdict`` on its given column.

        On the first screen, ``precision`` is the share of yes among the cases from the column's top
        tenth, and ``base_rate`` that among the others. ``p_value`` is from Fisher's exact test,
        one-sided. The verdict is "confirmed" below 0.05, else "not confirmed", or "unchecked".
        """
        lines = [lesson.summary() for lesson in self._tutor.lessons().values()]
        return pd.DataFrame(lines, columns=COLUMNS)

    def __repr__(self) -> str:
        return self._describe(f"Teaching on {counted(len(self._index), 'case')}")
