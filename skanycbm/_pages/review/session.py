"""`review`, and the handle that it returns."""

import os
import time
from socket import socket
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._anycbm.engine.detour import Inputs
from skanycbm._anycbm.estimator import detour_for_study, find_anycbm
from skanycbm._data.containers import plain
from skanycbm._messages.progress import progress
from skanycbm._pages.review import catalogue
from skanycbm._pages.review.case import Case, inputs_at
from skanycbm._pages.review.desk import Desk
from skanycbm._pages.review.questions import Questionnaire, Store
from skanycbm._pages.server.handle import Page, open_page
from skanycbm._pages.server.identity import UNNAMED, Identity, identify, is_unnamed
from skanycbm._pages.server.material import read_material


def review(
    model: Any,
    X: Any,
    *,
    images: Any = None,
    texts: Any = None,
    table: Any = None,
    y: Any = None,
    concepts: Any = None,
    path: str | os.PathLike[str] = "corrections.db",
    port: int = 0,
    open_browser: bool = True,
    residual: str = "keep",
    realign: bool = True,
    serve: bool = True,
) -> "Review":
    """Serve a page on which an expert corrects the model's concepts, and return at once.

    The page is served to this machine alone, at an address with a random token. Each answer is on
    the disk before the page calls it saved.

    Parameters
    ----------
    model : AnyCBMClassifier or AnyCBMRegressor
        A fitted model, or a fitted search over one.
    X : LayerStack or array of shape (n_samples, n_features)
        The cases' embeddings.
    images : sequence of shape (n_samples,), default=None
        Each row's picture: a path, a PIL image, an array with its channels first or last, or None.
    texts : sequence of str, default=None
        Each row's text.
    table : DataFrame, default=None
        Each row's facts, shown as they are.
    y : array of shape (n_samples,) or (n_samples, n_outputs), default=None
        The true classes or quantities, by which mistakes are found. Blanks are not known.
    concepts : DataFrame, default=None
        Further columns to sort and filter by, such as a shortcut study's `discovered`.
    path : path-like, default="corrections.db"
        The SQLite file of answers, which is created or continued. One from other rows or concepts
        is refused.
    port : int, default=0
        The port on 127.0.0.1; 0 takes a free one.
    open_browser : bool, default=True
        Open the page in the default browser.
    residual : {"drop", "keep"}, default="keep"
        What becomes of the part of the embedding that the concepts do not explain. A model that
        was fitted to predict `y` has no such part.
    realign : bool, default=True
        Let the corrections update the concepts that go with them.
    serve : bool, default=True
        With False, only read the file at `path`, which is left as it is.

    Returns
    -------
    Review
        With `url`, `corrections`, `labels`, `wait` and `close`. It is a context manager.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skanycbm import AnyCBMClassifier, review
    >>> from skanycbm.datasets import load_even_odd
    >>> data = load_even_odd()
    >>> model = AnyCBMClassifier(data.head, max_iter=2).fit(data.train)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "answers.db")
    ...     with review(model, data.test, path=path, open_browser=False) as page:
    ...         page.corrections.shape
    (599, 1)
    """
    detour = detour_for_study(find_anycbm(model), X, realign)
    if detour.layers.target_is_y and residual == "keep":
        residual = "drop"
    inputs = detour.inputs(X, residual)
    catalogue.check_size(inputs)
    schema, layers, known_by = detour.schema, detour.layers, inputs.source
    if layers.has_target(X):
        # The head's layer stays the same when the detour is fitted anew.
        known_by = layers.target(X, inputs.source, "review")
    identity = identify(X, known_by, dict(zip(schema.names, schema.kinds.tolist(), strict=True)))
    form, y = Questionnaire(schema), None if y is None else _read_targets(y, inputs)
    material = read_material(inputs.rows, identity.names, images, texts, table, y, concepts)
    Case(inputs, 0, form).predict({})  # A head that cannot run fails here.
    identity = _with_unnamed(identity, inputs)
    database, listener = open_page(path, identity, material, port, serve, open_browser)
    return Review(Desk(inputs, form, material, Store(database)), listener, open_browser)


def _read_targets(y: Any, inputs: Inputs) -> np.ndarray:
    head, y = inputs.detour.head, plain(y)
    values = head.read_y(np.array(y, object) if isinstance(y, list) else y, inputs.rows)
    if (known := ~pd.isna(values).reshape(len(values), -1).any(axis=1)).any():
        head.check_y(values[known], inputs.detour.n_outputs)
    return values


def _with_unnamed(identity: Identity, inputs: Inputs) -> Identity:
    """A concept without a name is known by what the model believes of it."""
    names = list(inputs.detour.schema.names)
    unnamed = [names.index(name) for name in sorted(names) if is_unnamed(name)]
    if not unnamed:
        return identity
    blocks = inputs_at(inputs, identity.sampled_rows).blocks()
    beliefs = np.vstack([block.predicted[:, unnamed] for block in blocks])
    return identity.with_samples([(UNNAMED, (beliefs - beliefs.mean(axis=0)).ravel())])


class Review(Page):
    """A running page. It ends with `close`, with a ``with`` block, or with the program.

    Attributes
    ----------
    url : str or None
        The page's address. Whoever has it, on this machine, can read the cases and answer.
    """

    def __init__(self, desk: Desk, listener: socket | None, open_browser: bool) -> None:
        from skanycbm._pages.review.routes import routes_of

        super().__init__(desk.store.database)
        self._desk = desk
        if listener is not None:
            desk.open()
            self._serve(listener, "review", routes_of(desk), desk.material, open_browser)

    @property
    def corrections(self) -> pd.DataFrame:
        """The answers so far, laid out like the training table, and blank where there is none.

        It has a line for each row of X, indexed by its ids if it has any, and is read afresh each
        time, also after `close`. ``intervene(X, c.notna(), c)`` and ``fit`` take it.
        """
        return self._desk.corrections().set_axis(self._index)

    @property
    def labels(self) -> pd.Series | None:
        """The class that the expert gave each row, and blank elsewhere; None for a regressor."""
        labels = self._desk.labels()
        return None if labels is None else labels.set_axis(self._index)

    def _wait_for_start(self) -> None:
        if not self._is_running:
            return
        with progress("Reading cases", None, total=len(self._index), delay=0.5) as bar:
            while not self._desk.catalogue.done():
                time.sleep(0.1)
                bar.update(self._desk.n_read - bar.n)
        if not self._desk.is_closed:
            self._desk.catalogue.result()  # Raises whatever stopped the reading.

    def close(self) -> None:
        self._desk.close()
        super().close()

    def __repr__(self) -> str:
        return self._describe(f"Review of {len(self._index):,} cases")
