"""A page that is being served, as `review` and `teach` return it."""

import secrets
import threading
import time
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from socket import socket
from typing import TYPE_CHECKING, Any, Self

from skanycbm._messages import check_flag

if TYPE_CHECKING:
    from starlette.routing import Route

    from skanycbm._review.material import Material
    from skanycbm._review.server import Server


@contextmanager
def holding_port(port: Any, serve: Any, open_browser: Any) -> Iterator[socket | None]:
    """The port is taken before any file is made, and given back if the block fails."""
    from skanycbm._review.server import listen

    check_flag("serve", serve)
    check_flag("open_browser", open_browser)
    with ExitStack() as on_failure:
        yield on_failure.enter_context(listen(port)) if serve else None
        on_failure.pop_all()


class Page:
    url: str | None = None
    _server: "Server | None" = None

    def _serve(
        self,
        listener: socket,
        file: str,
        routes: Sequence["Route"],
        material: "Material",
        open_browser: bool,
    ) -> None:
        from skanycbm._review.app import make_app
        from skanycbm._review.server import HOST, Server

        token = secrets.token_hex(16)
        self.url = f"http://{HOST}:{listener.getsockname()[1]}/{token}/"
        if open_browser:
            # Some browsers hold on to their caller until they are closed.
            threading.Thread(target=webbrowser.open, args=[self.url], daemon=True).start()
        self._server = Server(make_app(file, routes, material, token), listener)

    @property
    def _is_running(self) -> bool:
        return self._server is not None and self._server.thread.is_alive()

    def wait(self) -> None:
        """Block until `close` or Ctrl+C."""
        try:
            self._wait_for_start()
            while self._is_running:
                time.sleep(0.2)
        except KeyboardInterrupt:
            pass

    def _wait_for_start(self) -> None:
        """For a page that has work to do before it opens."""

    def close(self) -> None:
        """Stop serving. The answers stay in their file."""
        if self._server is not None:
            self._server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _describe(self, subject: str, path: Path) -> str:
        return f"{subject}, {f'at {self.url}' if self._is_running else 'closed'}; answers in {path}"
