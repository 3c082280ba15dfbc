"""Running a labeler over batches, here or on joblib's workers, with a progress bar."""

import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs, wrap_non_picklable_objects
from tqdm.auto import tqdm

from skanycbm._labelling.memory import Memory

Task = tuple[np.ndarray, Any]
"""The rows or cells that a batch stands for, and the batch or its result."""

_received: dict[str, Callable[[Any], np.ndarray]] = {}
"""In a worker, the function of the latest run."""


@dataclass(frozen=True)
class Run:
    """How the work is done, which has no bearing on its result."""

    batch_size: int
    memory: Memory | None
    n_jobs: int | None
    verbose: bool | None

    def map(
        self, function: Callable[[Any], np.ndarray], tasks: Iterable[Task], total: int, unit: str
    ) -> Iterator[Task]:
        if total == 0:
            return
        if effective_n_jobs(self.n_jobs) == 1:
            results = ((places, function(batch)) for places, batch in tasks)
        else:
            results = self._on_workers(function, tasks)
        disable = None if self.verbose is None else not self.verbose
        with tqdm(total=total, desc="Labelling", unit=unit, disable=disable) as bar:
            for places, result in results:
                yield places, result
                bar.update(len(places))

    def _on_workers(self, function: Callable[[Any], np.ndarray], tasks: Iterable[Task]) -> Any:
        """The function holds a model, so it travels as one array, which joblib sends only once."""
        pickled = pickle.dumps(wrap_non_picklable_objects(function, keep_wrapper=False))
        parcel, token = np.frombuffer(pickled, np.uint8), uuid.uuid4().hex
        calls = (delayed(_call)(parcel, token, places, batch) for places, batch in tasks)
        return Parallel(self.n_jobs, return_as="generator", batch_size=1)(calls)


def _call(parcel: np.ndarray, token: str, places: np.ndarray, batch: Any) -> Task:
    if (function := _received.get(token)) is None:
        _received.clear()
        function = _received[token] = pickle.loads(parcel.data)
    return places, function(batch)
