"""One thread pool for the solver's hot loop.

NumPy's elementwise work runs on one core however many BLAS uses, so the solver gives each core
whole batches instead and holds BLAS to one thread. The work is cut the same way for any number of
cores, which makes the results the same to the last bit.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

ParallelMap = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""`map`, perhaps over several threads."""

_lock = Lock()
_users: list[None] = []
_limit = ExitStack()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_thread_each() -> Iterator[ParallelMap]:
    """Yield a `map` over as many threads as BLAS was allowed, so joblib's limits are respected."""
    # BLAS's limit belongs to the process: the first fit in sets it, and the last one out lifts it.
    with _lock:
        n_threads = min((library["num_threads"] for library in _blas().info()), default=1)
        if not _users:
            _limit.enter_context(_blas().limit(limits=1))
        _users.append(None)
    pool = ThreadPoolExecutor(n_threads)
    try:
        yield pool.map if n_threads > 1 else map
    finally:
        pool.shutdown(cancel_futures=True)
        with _lock:
            _users.pop()
            if not _users:
                _limit.close()
