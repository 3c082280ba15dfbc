"""`review`, and the handle that it returns."""

import os
import secrets
import threading
import time
import webbrowser
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
from tqdm.auto import tqdm

from skanycbm._estimators.anycbm import detour_of
from skanycbm._messages import check_flag
from skanycbm._studies.models import find_anycbm

if TYPE_CHECKING:
    from skanycbm._review.desk import Desk
    from skanycbm._review.server import Server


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
) -> "Review":
    """Serve a page on which an expert corrects the model's concepts, and return at once.

    The page is served to this machine alone, at an address with a random token. Each answer is on
    the disk before the page shows it.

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
        is refused. Rows are known by a stack's ids, or else by their order and embeddings.
    port : int, default=0
        The port on 127.0.0.1; 0 takes a free one.
    open_browser : bool, default=True
        Open the page in the default browser.
    residual : {"drop", "keep"}, default="keep"
        What becomes of the part of the embedding that the concepts do not explain. A model that
        was fitted to predict `y` has no such part.
    realign : bool, default=True
        Let the corrections update the concepts that go with them.

    Returns
    -------
    Review
        With `url`, `corrections`, `wait` and `close`. It is also a context manager.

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
    detour = detour_of(find_anycbm(model))
    check_flag("open_browser", open_browser)
    check_flag("realign", realign)
    inputs = detour.inputs(
        X, "drop" if detour.layers.target_is_y and residual == "keep" else residual
    )
    from skanycbm._review import catalogue, desk, routes, server
    from skanycbm._review.case import Case
    from skanycbm._review.identity import identify
    from skanycbm._review.material import read_material
    from skanycbm._review.questions import Questionnaire
    from skanycbm._review.store import Store

    catalogue.check_size(inputs)
    form, identity = Questionnaire(detour.schema), identify(X, inputs)
    material = read_material(inputs, identity.names, images, texts, table, y, concepts)
    Case(inputs, 0, form, realign).predict({})  # A head that cannot run fails here.
    with ExitStack() as on_failure:
        listener = on_failure.enter_context(server.listen(port))
        opened = desk.Desk(inputs, form, material, Store(path, identity), realign)
        on_failure.pop_all()
    token = secrets.token_hex(16)
    url = f"http://{server.HOST}:{listener.getsockname()[1]}/{token}/"
    opened.open()
    if open_browser:
        # Some browsers hold on to their caller until they are closed.
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    running = server.Server(routes.make_app(opened, token), listener)
    return Review(url, opened, running, identity.index)


class Review:
    """A running page. It ends with `close`, with a ``with`` block, or with the program.

    Attributes
    ----------
    url : str
        The page's address. Whoever has it, on this machine, can read the cases and answer.
    """

    def __init__(self, url: str, desk: "Desk", server: "Server", index: pd.Index) -> None:
        self.url, self._desk, self._server, self._index = url, desk, server, index

    @property
    def corrections(self) -> pd.DataFrame:
        """The answers so far, laid out like the training table, and blank where there is none.

        It has a line for each row of X, indexed by its ids if it has any, and is read afresh each
        time, also after `close`. ``intervene(X, c.notna(), c)`` and ``fit`` take it.
        """
        return self._desk.corrections().set_axis(self._index)

    def wait(self) -> None:
        """Show the progress of the start-up, and then block until `close` or Ctrl+C."""
        catalogue = self._desk.catalogue
        try:
            total = len(self._index)
            with tqdm(desc="Reading cases", total=total, delay=0.5, disable=None) as bar:
                while not catalogue.done():
                    time.sleep(0.1)
                    bar.update(self._desk.n_read - bar.n)
            self._desk.raise_if_failed()
            while self._server.thread.is_alive():
                time.sleep(0.2)
        except KeyboardInterrupt:
            pass

    def close(self) -> None:
        """Stop serving. The answers stay in their file."""
        self._desk.close()
        self._server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        where = f"at {self.url}" if self._server.thread.is_alive() else "closed"
        return f"Review of {len(self._index):,} cases, {where}; answers in {self._desk.store.path}"
