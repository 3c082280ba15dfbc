"""One run over the inputs, which fills a stack for each way of looking at the network."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from skanycbm._blackbox.extraction.collector import Collector
from skanycbm._blackbox.extraction.picture_source import PictureSource
from skanycbm._blackbox.extraction.recorder import Recorder
from skanycbm._blackbox.extraction.selfcheck import SelfCheck, vectors_of
from skanycbm._blackbox.extraction.sources import Batch, Source, check_batches
from skanycbm._blackbox.extraction.text_source import TextSource
from skanycbm._blackbox.extraction.views import Pass, View
from skanycbm._blackbox.network.batching import Batcher
from skanycbm._blackbox.network.sites import check_network
from skanycbm._blackbox.running.networks import check_reader
from skanycbm._data.concepts.tables import as_table, with_fixed_levels
from skanycbm._data.files import layer_folder
from skanycbm._data.inputs.pictures import PictureList
from skanycbm._data.rows import Rows, check_ids
from skanycbm._data.stack import LayerStack, stack_of
from skanycbm._messages.arguments import FLAG, VERBOSE, check_option, check_value
from skanycbm._messages.progress import progress
from skanycbm._messages.wording import parameter

DTYPES = "float16", "float32", "float64"


class Wanted(NamedTuple):
    """One stack. Of those in a run, one at most has token rows."""

    layers: Any
    pool: Any = "mean"
    path: Any = None


@dataclass(frozen=True)
class Extractor:
    """The options are those of `extract_layers`."""

    module: torch.nn.Module
    _: KW_ONLY
    forward: Callable[..., Any] | None = None
    channel_axis: int | None = None
    tokenizer: Any = None
    processor: Any = None
    batch_size: int = 32
    max_length: int | None = None
    dtype: Any = "float32"
    check: bool = True
    overwrite: bool = False
    verbose: bool | None = None

    @property
    def reader(self) -> str | None:
        """The name of the option that turns inputs into batches, if one was given."""
        if self.tokenizer is not None:
            return "tokenizer"
        return None if self.processor is None else "processor"

    def run(
        self,
        inputs: Any,
        wanted: Sequence[Wanted],
        concepts: Any = None,
        ids: Any = None,
        see: Callable[[list[Any], Any], None] | None = None,
    ) -> list[LayerStack]:
        """`see` is shown the members of each pass of a `Source`, and the network's output."""
        check_network(self.module, self.channel_axis)
        check_value("check", self.check, FLAG)
        check_value("verbose", self.verbose, VERBOSE)
        views = [View(self.module, layers, pool) for layers, pool, _ in wanted]
        recorder = Recorder(self.module, views, self.forward, self.channel_axis)
        dtype, has_token_rows = _check_dtype(self.dtype), any(v.has_token_rows for v in views)
        concepts, ids = _check_labels(concepts, ids, inputs, has_token_rows)
        source = self.source(inputs, [view.pool for view in views])
        if isinstance(source, TextSource):
            concepts, ids = source.without_truncated(concepts), source.without_truncated(ids)
            _check_count(source.n_samples, source.counts.sum(), concepts, ids, finished=True)
        elif isinstance(source, Source):
            _check_count(source.n_samples, source.n_samples, concepts, ids, not has_token_rows)
        with ExitStack() as folders:
            stages = [folders.enter_context(self._stage(stack.path)) for stack in wanted]
            collectors = [Collector(self.module, stage, dtype) for stage in stages]
            with recorder.attached():
                for batch, passes in self._passes(source, recorder, see):
                    for collector, recorded in zip(collectors, passes, strict=True):
                        collector.add(recorded, batch)
                    del recorded
                    passes.clear()
                    first = collectors[0]
                    _check_count(first.n_samples, first.n_rows, concepts, ids, finished=False)
            collected = []
            for view, collector in zip(views, collectors, strict=True):
                _check_count(collector.n_samples, collector.n_rows, concepts, ids, finished=True)
                contents = collector.finish()
                origins = {
                    name: recorder.origin(view, name, self.max_length) for name in contents.layers
                }
                collected.append(contents._replace(concepts=concepts, ids=ids, origins=origins))
                if collector.folder is not None:
                    layer_folder.write_manifest(collector.folder, collected[-1])
        return [
            stack_of(contents) if stack.path is None else LayerStack.open(stack.path)
            for stack, contents in zip(wanted, collected, strict=True)
        ]

    def source(self, inputs: Any, pools: list[Any]) -> Any:
        """A `Source`, or else the batches that the user made."""
        if isinstance(inputs, Source):
            return inputs
        check_reader(self.tokenizer, self.processor, self.max_length)
        if self.tokenizer is not None:
            sizes = self.batch_size, self.max_length
            return TextSource(inputs, self.tokenizer, self.module, pools, *sizes)
        if "words" in pools:
            raise ValueError(parameter("pool", "words") + " needs tokenizer=, and lists of words.")
        if self.processor is None:
            check_batches(inputs)
            return inputs
        pictures, has_cells = PictureList(inputs, "batches"), "tokens" in pools
        if len(pictures) == 0:
            raise ValueError("batches has no pictures. A generator is empty once it has been used.")
        source = PictureSource(pictures, self.processor, self.module, self.batch_size, has_cells)
        pictures.check()
        return source

    def _stage(self, path: Any) -> Any:
        if path is None:
            return nullcontext()
        return layer_folder.new_folder(Path(path), self.overwrite)

    def _passes(
        self, source: Any, recorder: Recorder, see: Callable[[list[Any], Any], None] | None
    ) -> Iterator[tuple[Batch, list[Pass]]]:
        checks = bool(self.check)
        with progress("Extracting", self.verbose, source, unit="batch") as bar:
            if not isinstance(source, Source):
                self_check = SelfCheck(recorder, checks)
                for passes in filter(None, map(recorder.run, bar)):
                    self_check.see(passes)
                    yield Batch(None), passes
                return
            feed, n_samples = source.feed, source.n_samples
            batcher = Batcher(self.module, feed, n_samples, recorder.run, vectors_of, checks=checks)
            for group in bar:
                for members, passes in batcher.run(group):
                    if see is not None:
                        see(members, passes[0].output)
                    yield source.describe(members), passes


def _check_dtype(dtype: Any) -> np.dtype:
    """By its name, or as NumPy or torch has it."""
    is_numpy_type = isinstance(dtype, type) and issubclass(dtype, np.generic)
    name = str(np.dtype(dtype) if is_numpy_type else dtype).removeprefix("torch.")
    check_option("dtype", name, DTYPES)
    return np.dtype(name)


def _check_labels(
    concepts: Any, ids: Any, batches: Any, has_token_rows: bool
) -> tuple[pd.DataFrame | None, np.ndarray | None]:
    """Check all that can be checked before the model runs."""
    rows = Rows(None)
    rows.check(batches, "batches", is_layer=True)
    if ids is not None:
        rows.check(ids, "ids")
        ids = rows.ids = check_ids(ids)
    if concepts is None:
        return None, ids
    table, one_d = as_table(concepts, rows=rows)
    if ids is not None and len(ids) != len(table) and not has_token_rows:
        raise ValueError(
            f"concepts has {len(table)} rows, but ids has {len(ids)}. Give one of each per sample; "
            "read_concepts(..., ids=...) aligns a file by id."
        )
    return with_fixed_levels(table, one_d), ids


def _check_count(n_samples: int, n_rows: int, concepts: Any, ids: Any, finished: bool) -> None:
    if finished and n_samples == 0:
        raise ValueError(
            "batches gave no samples. A generator is empty once it has been used: build it again."
        )
    for argument, rows in (("concepts", concepts), ("ids", ids)):
        if rows is None:
            continue
        if len(rows) not in (n_samples, n_rows) if finished else n_samples > len(rows):
            tokens = f" samples with {n_rows} rows" if n_rows != n_samples else ""
            raise ValueError(
                f"{argument} has {len(rows)} rows, but batches gave "
                f"{'' if finished else 'at least '}{n_samples}{tokens}. Give one row per sample, "
                "in the order of the batches."
            )
