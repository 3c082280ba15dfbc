"""Run a torch model over batches and keep chosen layers as a LayerStack."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from skanycbm._data.stack import LayerStack

if TYPE_CHECKING:
    import torch


def extract_layers(
    module: "torch.nn.Module",
    batches: Iterable[Any],
    layers: str | Sequence[str],
    *,
    pool: str | Callable[..., Any] = "mean",
    forward: Callable[..., Any] | None = None,
    path: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    concepts: Any = None,
    ids: Any = None,
    dtype: Any = "float32",
    channel_axis: int | None = None,
    verbose: bool | None = None,
    check: bool = True,
    tokenizer: Any = None,
    batch_size: int = 32,
    max_length: int | None = None,
    processor: Any = None,
) -> LayerStack:
    """Run a model over batches, texts or pictures, and keep layers' vectors per sample or token.

    The model runs in eval mode without gradients, and its modes and hooks are left as they were.

    Parameters
    ----------
    module : torch.nn.Module
        The black box. Batches are moved to the device of its weights.
    batches : iterable
        Yields tensors, mappings (passed as ``**batch``, as a tokenizer's output is) or
        ``(inputs, labels)`` pairs, whose labels are ignored. Rows are kept in this order. A
        sentence-transformers model also takes lists of texts. With `tokenizer`, it is the texts
        themselves: strings, pairs (tuples of two), chats (lists of messages), or lists of words for
        ``pool="words"``. With `processor`, it is the pictures: paths, PIL images or arrays.
    layers : str or sequence of str
        Names from ``module.named_modules()``, globs in which ``*`` stands for one level
        (``"encoder.layer.*"``), or ``"classifier:input"`` for what a module receives. Of several
        tensors, the first that is not token ids is kept. ``"hidden_states"`` alone takes a Hugging
        Face model's own list, and ``"hidden_states.3"`` one of it.
    pool : {"mean", "first", "last", "flatten", "tokens", "words"} or callable, default="mean"
        How to reduce the tokens of a 3-D output or the positions of a 4-D one, without padding.
        ``"tokens"`` and ``"words"`` keep a row for each. A callable ``(hidden, mask)`` gets a mask
        that is nonzero at real tokens, or None, and returns shape (n_samples, n_features).
    forward : callable, default=None
        ``forward(module, batch)`` calls the model, for batches of any other kind. With
        ``layers="hidden_states"`` it must return an output that holds them.
    path : path-like, default=None
        A layer folder to stream to, so that memory holds one batch. It appears only once it is
        complete. By default the layers stay in memory.
    overwrite : bool, default=False
        Replace an existing layer folder at `path`.
    concepts : DataFrame or array of shape (n_samples, n_columns), default=None
        A concept table to keep with the layers. For token rows, it has a line per row, or one per
        sample that is repeated over the sample's rows.
    ids : sequence of shape (n_samples,), default=None
        A unique id per sample or row, kept as text.
    dtype : {"float16", "float32", "float64"}, default="float32"
        The precision of storage. A value too large for it is an error.
    channel_axis : {1, -1}, default=None
        The axis that pooling keeps. By default that of torch's own linear, convolution and
        normalisation modules, else the last of a 3-D output and the second of a 4-D one.
    verbose : bool, default=None
        Show a progress bar. By default, only in a terminal or a notebook.
    check : bool, default=True
        Run a few rows again alone. If their vectors change, texts and pictures run without padding
        or one by one, and your own batches are refused. Turn it off if `forward` has side effects.
    tokenizer : Hugging Face tokenizer, default=None
        Turns texts into batches. Those of similar length run together, and the rows come back in
        the texts' own order.
    batch_size : int, default=32
        The most texts or pictures in a batch, with `tokenizer` or `processor`.
    max_length : int, default=None
        The most tokens in a text, by default as many as the tokenizer and the model allow. A
        warning says how many texts were truncated.
    processor : Hugging Face image processor or callable, default=None
        Turns pictures into batches. A function takes one upright PIL image and returns a tensor,
        as torchvision's transforms do. Several threads call it.

    Returns
    -------
    LayerStack
        The layers in the order in which they ran; memory-mapped if `path` is given.

    Examples
    --------
    >>> import torch
    >>> from skanycbm import extract_layers
    >>> model = torch.nn.Sequential(torch.nn.Linear(5, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    >>> extract_layers(model, torch.ones(10, 5).split(4), ["2:input", "0"])
    LayerStack(10 rows; layers '0' (8), '2:input' (8))
    """
    # Imported here so that `import skanycbm` does not load torch.
    from skanycbm._blackbox.extraction.extractor import Extractor, Wanted

    extractor = Extractor(
        module,
        forward=forward,
        channel_axis=channel_axis,
        tokenizer=tokenizer,
        processor=processor,
        batch_size=batch_size,
        max_length=max_length,
        dtype=dtype,
        check=check,
        overwrite=overwrite,
        verbose=verbose,
    )
    (stack,) = extractor.run(batches, [Wanted(layers, pool, path)], concepts, ids)
    return stack
