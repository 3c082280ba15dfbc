"""A page that is being served on the loopback interface, as `review` and `teach` return it."""

import asyncio
import os
import secrets
import socket
import threading
import time
import webbrowser
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, Self

from skanycbm._messages.arguments import FLAG, Rule, check_value, whole_number
from skanycbm._messages.wording import parameter
from skanycbm._pages.server.database import Database
from skanycbm._pages.server.identity import Identity
from skanycbm._pages.server.material import Material

if TYPE_CHECKING:
    from starlette.routing import Route

HOST = "127.0.0.1"
PORT = Rule(whole_number(0, 65535).accepts, "1 to 65535, or 0 for any free one")


class Page:
    url: str | None = None
    _thread: threading.Thread | None = None

    def __init__(self, database: Database) -> None:
        self._path, self._index = database.path, database.identity.index

    def _serve(
        self,
        listener: socket.socket,
        page: str,
        routes: Sequence["Route"],
        material: Material,
        open_browser: bool,
    ) -> None:
        """Requests that come before the server is up wait in the listening socket."""
        import uvicorn

        from skanycbm._pages.server.app import make_app

        token = secrets.token_hex(16)
        self.url = f"http://{HOST}:{listener.getsockname()[1]}/{token}/"
        if open_browser:
            # Some browsers hold on to their caller until they are closed.
            threading.Thread(target=webbrowser.open, args=[self.url], daemon=True).start()
        # The caller's logging is not touched.
        options: dict[str, Any] = {"log_config": None, "access_log": False}
        options |= {"ws": "none", "lifespan": "off", "proxy_headers": False}
        app = make_app(page, routes, material, token)
        self._server = uvicorn.Server(uvicorn.Config(app, timeout_graceful_shutdown=5, **options))
        self._listener = listener
        self._thread = threading.Thread(target=self._run, name="skanycbm-server", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        # uvicorn's own `run` goes through `asyncio.run`, which notebooks often replace.
        with asyncio.Runner() as runner:
            runner.run(self._server.serve([self._listener]))

    @property
    def _is_running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def wait(self) -> None:
        """Block until `close` or Ctrl+C."""
        with suppress(KeyboardInterrupt):
            self._wait_for_start()
            while self._is_running:
                time.sleep(0.2)

    def _wait_for_start(self) -> None:
        """For a page that has work to do before it opens."""

    def close(self) -> None:
        """Stop serving. The answers stay in their file."""
        if self._thread is not None:
            self._server.should_exit = True
            self._thread.join()
            self._listener.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _describe(self, subject: str) -> str:
        state = f"at {self.url}" if self._is_running else "closed"
        return f"{subject}, {state}; answers in {self._path}"


def open_page(
    path: str | os.PathLike[str],
    identity: Identity,
    material: Material,
    port: Any,
    serve: Any,
    open_browser: Any,
) -> tuple[Database, socket.socket | None]:
    """The file of answers and, to serve, a port. That is taken before any file is made."""
    check_value("serve", serve, FLAG)
    check_value("open_browser", open_browser, FLAG)
    if serve and material.pictures is not None:
        material.pictures.check_any()
    identity = identity.with_samples(material.samples(identity.sampled_rows))
    with ExitStack() as on_failure:
        listener = on_failure.enter_context(_listen(port)) if serve else None
        database = Database(path, identity, writes=serve)
        on_failure.pop_all()
    return database, listener


def _listen(port: Any) -> socket.socket:
    check_value("port", port, PORT)
    try:
        listener = socket.create_server((HOST, int(port)))
    except OSError as error:
        raise OSError(
            parameter("port", port) + f" is in use or not allowed ({error.strerror}). Close "
            "whatever holds it, or pass " + parameter("port", 0) + " for any free one."
        ) from None
    # asyncio sets this only on sockets of its own making, and without it a reply can wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
