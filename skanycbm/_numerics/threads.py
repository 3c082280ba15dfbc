"""The one owner of thread pools and of BLAS's and OpenMP's limits.

NumPy's elementwise work runs on one core however many BLAS uses, so the solver gives each core
whole batches instead and holds BLAS to one thread. The work is cut the same way for any number of
cores, which makes the results the same to the last bit.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from threading import RLock, current_thread
from typing import Any

from joblib import cpu_count
from threadpoolctl import ThreadpoolController, threadpool_limits

ParallelMap = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""`map`, perhaps over several threads."""

_LIMIT_LOCK = RLock()
"""Held while BLAS's limit, which belongs to the process, is set or restored."""


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _allowed_threads() -> int:
    if counts := [library["num_threads"] for library in _blas().info()]:
        return min(counts)
    # Apple's Accelerate cannot be asked. joblib's workers get these variables.
    limits = [os.environ.get(name, "") for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS")]
    return min([cpu_count(), *(int(limit) for limit in limits if limit.isdigit() and int(limit))])


@contextmanager
def single_threaded_blas() -> Iterator[int]:
    """Yield the threads that BLAS had. Of fits that overlap, the one that finds several limits it.

    That one also lifts the limit: OpenBLAS's obeys only the thread that set it.
    """
    with ExitStack() as limit:
        with _LIMIT_LOCK:
            n_threads = _allowed_threads()
            if any(library["num_threads"] > 1 for library in _blas().info()):
                limit.enter_context(_blas().limit(limits=1))
        try:
            yield n_threads
        finally:
            with _LIMIT_LOCK:
                limit.close()


@contextmanager
def one_thread_each() -> Iterator[ParallelMap]:
    """Yield a `map` over as many threads as BLAS was allowed, so joblib's limits are respected.

    The outermost caller gets them all: on one of its threads, this is the plain `map`.
    """
    if current_thread().name.startswith(__name__):
        yield map
        return
    with single_threaded_blas() as n_threads:
        # MKL keeps a limit for each thread, and a new one starts without.
        pool = ThreadPoolExecutor(n_threads, __name__, lambda: _blas().limit(limits=1))
        try:
            yield pool.map if n_threads > 1 else map
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def single_threaded_openmp() -> Iterator[None]:
    """For scikit-learn's k-means, which also sets and restores BLAS's limit by itself."""
    with _LIMIT_LOCK, threadpool_limits(1, "openmp"):
        yield


class ProcessSetting:
    """A setting of the whole process. Its first user makes it, and its last user undoes it."""

    def __init__(self, make: Callable[[], AbstractContextManager[Any]]) -> None:
        self._make, self._undo, self._n_users, self._lock = make, ExitStack(), 0, RLock()

    def __enter__(self) -> None:
        with self._lock:
            if self._n_users == 0:
                self._undo.enter_context(self._make())
            self._n_users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._n_users -= 1
            if self._n_users == 0:
                self._undo.close()
