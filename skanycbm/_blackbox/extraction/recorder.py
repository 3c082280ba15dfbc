"""Recording chosen layers of a torch module while it runs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from threading import get_ident
from typing import Any

import torch

from skanycbm._blackbox.extraction.views import Pass, View
from skanycbm._blackbox.network import batches, huggingface, layout, modes, row_order
from skanycbm._blackbox.network.hooks import Hidden, Tracer, hook, unwrap
from skanycbm._blackbox.network.masks import LayoutFinder, Masks
from skanycbm._blackbox.network.sites import INPUT, Site, first_weights
from skanycbm._data.files.contents import Origin
from skanycbm._messages.wording import brief, listing


class Recorder:
    """Runs the module once for each batch, however many views there are of it."""

    def __init__(
        self,
        module: Any,
        views: list[View],
        forward: Callable[..., Any] | None,
        channel_axis: int | None,
    ) -> None:
        if forward is not None and not callable(forward):
            raise TypeError(
                f"forward={brief(forward)} is not callable. Pass a function (module, batch)."
            )
        self.module, self.views, self.forward = module, views, forward
        self.device, self.channel_axis = modes.device_of(module), channel_axis
        self._state_views = [view for view in views if view.of_hidden_states]
        keywords = batches.keywords_of(module)
        takes_flag = keywords is None or "output_hidden_states" in keywords
        if self._state_views and forward is None and not takes_flag:
            raise ValueError(
                f"layers='hidden_states' needs a Hugging Face model, but {type(module).__name__} "
                "takes no output_hidden_states. Name layers from module.named_modules()."
            )
        self.is_sentence_model = "encode" in huggingface.sorting_methods(module)
        sites = [site for view in views for site in view.sites]
        self.masks = Masks(module, sites, forward is not None or self.is_sentence_model)
        self._thread: int | None = None
        self._callers: set[int] = set()
        """The threads that reached a hook during this pass."""
        self._hands_over = False
        """Whether `forward` has been seen to run the module on another thread."""
        self._waiting: list[tuple[View, LayoutFinder]] = []
        self._sentences: torch.Tensor | None = None
        self._state_sites: dict[str, str | None] = {}
        """Where the first pass showed each hidden state to be."""

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Hook the module and put it in eval mode; afterwards it is as it was."""
        with ExitStack() as undo:
            undo.enter_context(modes.observing(self.module))
            undo.enter_context(self.masks.attached(self._is_ours, self._pool_waiting))
            for view in self.views:
                for site in view.sites:
                    undo.enter_context(hook(site, partial(self._record, view, site), self._is_ours))
            if self.is_sentence_model:
                last = Site(huggingface.SENTENCE, self.module[-1])
                undo.enter_context(hook(last, self._see_sentences, self._is_ours))
            yield

    def run(self, batch: Any) -> list[Pass]:
        """What each view saw; nothing for an empty batch."""
        is_texts = self.is_sentence_model and batches.is_texts(batch)
        if self.forward is None and not is_texts:
            batch = batches.inputs_of(batch)
        if self.device is not None:
            batch = batches.to_device(batch, self.device)
        self.masks.begin(batch)
        self._waiting, self._sentences = [], None
        for view in self.views:
            view.begin()
        if self.masks.n_rows == 0:
            return []
        tracer = Tracer(self.module) if self._state_views and not self._state_sites else None
        with nullcontext() if tracer is None else tracer.attached(self._is_ours):
            output = self._call_on_any_thread(batch)
        for view in self._state_views:
            for name, state in huggingface.hidden_states_in(output, view.wanted).items():
                hidden = unwrap(name, state)[0]
                self._record(view, Site(name, self.module), hidden)
                if tracer is not None:
                    self._state_sites[name] = tracer.site_of(hidden.tensor)
        self._pool_waiting(finished=True)
        self._check_all_ran()
        order = huggingface.sentence_order(self._sentences, output)
        return [view.finish(batch, output, self.masks.seen, order) for view in self.views]

    def origin(self, view: View, name: str, max_length: int | None) -> Origin:
        origin = Origin(
            module=name,
            pool=layout.FUNCTION if callable(view.pool) else str(view.pool),
            channel_axis=self.channel_axis and int(self.channel_axis),
            network=first_weights(self.module),
        )
        if (site := self._state_sites.get(name)) is not None:
            origin["site"] = site
        if max_length is not None:
            origin["max_length"] = int(max_length)
        return origin

    def _call_on_any_thread(self, batch: Any) -> Any:
        self._thread, self._callers = get_ident(), set()
        try:
            output = self._call(batch)
            elsewhere = self._callers and self._thread not in self._callers
            if elsewhere and self.forward is not None and not self._hands_over:
                # Only now is that thread known to work for us, and not to serve someone else.
                self._hands_over = True
                output = self._call(batch)
        finally:
            self._thread = None
        return output

    def _call(self, batch: Any) -> Any:
        if self.forward is not None:
            return self.forward(self.module, batch)
        if not self.is_sentence_model:
            options = {"output_hidden_states": True} if self._state_views else {}
            return batches.call(self.module, batch, **options)
        if isinstance(batch, Mapping):
            return self.module(dict(batch))
        # Texts go through `encode`, which adds the model's prompt.
        return self.module.encode(list(batch), batch_size=len(batch), show_progress_bar=False)

    def _is_ours(self) -> bool:
        """Other threads' passes are ignored, unless `forward` hands ours to one."""
        self._callers.add(get_ident())
        if row_order.is_trial.get():
            return False
        if self._thread is None or self._thread == get_ident():
            return self._thread is not None
        return self._hands_over and not modes.is_evaluating()

    def _see_sentences(self, hidden: Hidden) -> None:
        self._sentences = hidden.tensor

    def _record(self, view: View, site: Site, hidden: Hidden) -> None:
        if site.name in view.dtypes:
            raise ValueError(
                f"Layer {site.name!r} ran twice for one batch, so it has no single value. Name the "
                f"block that holds it, or the next module as 'name{INPUT}'. If forward cuts the "
                "batch up, pass smaller ones."
            )
        are_ids = batches.is_token_ids(hidden.tensor) and not callable(view.pool)
        if are_ids and batches.takes_token_ids(self.module):
            raise ValueError(
                f"Layer {site.name!r} holds whole numbers that look like token ids, and not "
                "embeddings. Name the output of the embedding module, or a later one; or "
                f"{layout.OWN_POOL}."
            )
        view.dtypes[site.name] = hidden.tensor.dtype
        in_decoder, flattens = self.masks.in_decoder, view.pool == "flatten"
        finder = LayoutFinder(self.masks, site, hidden, in_decoder, self.channel_axis, flattens)
        if self._thread and finder.may_change():
            self._waiting.append((view, replace(finder, hidden=Hidden(hidden.tensor.clone()))))
        else:
            view.keep(finder)

    def _pool_waiting(self, finished: bool = False) -> None:
        waiting, self._waiting = self._waiting, []
        for view, finder in waiting:
            if finder.is_settled() or finished:
                view.keep(finder)
            else:
                self._waiting.append((view, finder))

    def _check_all_ran(self) -> None:
        for view in self.views:
            if idle := [site.name for site in view.sites if site.name not in view.dtypes]:
                raise ValueError(
                    f"layers has {listing(idle)}, which the forward pass never called. Leave it "
                    "out or, for a container such as a ModuleList, name its members: "
                    f"'{idle[0].removesuffix(INPUT)}.*'."
                )
