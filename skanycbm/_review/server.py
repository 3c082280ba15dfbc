"""A web server on the loopback interface, on a thread of its own."""

import asyncio
import socket
import threading
from numbers import Integral
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from skanycbm._messages import parameter

HOST = "127.0.0.1"


def listen(port: Any) -> socket.socket:
    if not isinstance(port, Integral) or isinstance(port, bool) or not 0 <= int(port) <= 65535:
        raise ValueError(
            parameter("port", port) + " is no port. Pass 1 to 65535, or 0 for any free one."
        )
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


class Server:
    """Requests that come before it is up wait in the listening socket."""

    def __init__(self, app: ASGIApp, listener: socket.socket) -> None:
        # The caller's logging is not touched.
        quiet: dict[str, Any] = {"log_config": None, "access_log": False}
        plain: dict[str, Any] = {"ws": "none", "lifespan": "off", "proxy_headers": False}
        self._uvicorn = uvicorn.Server(
            uvicorn.Config(app, timeout_graceful_shutdown=5, **quiet, **plain)
        )
        self._listener = listener
        self.thread = threading.Thread(target=self._serve, name="skanycbm-server", daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        # uvicorn's own `run` goes through `asyncio.run`, which notebooks often replace.
        with asyncio.Runner() as runner:
            runner.run(self._uvicorn.serve([self._listener]))

    def stop(self) -> None:
        self._uvicorn.should_exit = True
        self.thread.join()
        self._listener.close()
