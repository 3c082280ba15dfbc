"""Where in a text or a picture is a concept?"""

import warnings
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from skanycbm._data.containers import by_position
from skanycbm._data.inputs.texts import is_pair
from skanycbm._data.rows import Rows
from skanycbm._fitting.base import ConceptEstimator, LayerReader, best_of, reader_of
from skanycbm._messages.arguments import VERBOSE, as_list, check_value, whole_number
from skanycbm._messages.progress import progress
from skanycbm._messages.wording import brief
from skanycbm._probing.locating.hiding import WINDOW, Hidden, HiddenRegions, HiddenWords
from skanycbm._probing.locating.result import Locations
from skanycbm._report.exhibits import Pictures, Texts

if TYPE_CHECKING:
    import torch

    from skanycbm._blackbox.extraction.extractor import Extractor, Wanted

FINEST_GRID = 32
MOST_MAPS = 1_000_000


def locate(
    model: Any,
    net: "torch.nn.Module",
    inputs: Any,
    concepts: Any = None,
    *,
    tokenizer: Any = None,
    processor: Any = None,
    layer: str | None = None,
    pool: Any = None,
    grid: int = 7,
    batch_size: int = 32,
    verbose: bool | None = None,
    max_length: int | None = None,
) -> Locations:
    """Find the words or regions from which a probe or an AnyCBM reads each concept.

    One word is left out at a time, or one region is painted in the picture's mean colour. The
    network is run again, and the map has the fall in the concept's log-odds. So a text costs a pass
    for each word, and a picture ``(grid + 2) ** 2`` passes, for any number of concepts.

    A map shows what the model reads, which need not be what the concept's name says.

    Parameters
    ----------
    model : fitted ConceptProbe or AnyCBM, or a search over one
        If it was fitted on token rows, an input's reading is that of its strongest token.
    net : torch.nn.Module
        The network that the model's layer was extracted from.
    inputs : list of str, or list of paths, PIL images or arrays
        Texts or pairs of them with `tokenizer`, or pictures with `processor`.
    concepts : str or list of str, default=None
        Concepts or concept groups; by default all. A continuous one falls in its own units.
    tokenizer, processor : as in `extract_layers`
        Pass one of them.
    layer : str, default=None
        As `extract_layers` names it; by default what the stack remembered. A model that was fitted
        on an array needs it.
    pool : str or callable, default=None
        By default what the stack remembered, else "mean".
    grid : int, default=7
        A picture's map has this many cells on each side. A hidden region is 3 × 3 cells.
    batch_size : int, default=32
        Copies that run together.
    verbose : bool, default=None
        Show a progress bar. By default, only in a terminal or a notebook.
    max_length : int, default=None
        The most tokens in a text; by default what the stack remembered.

    Returns
    -------
    Locations
        With `table`, `maps`, `words`, `plot` and `to_html`.

    Examples
    --------
    >>> import numpy as np, torch
    >>> from skanycbm import ConceptProbe, extract_layers, locate
    >>> net = torch.nn.Sequential(torch.nn.Identity())
    >>> def processor(picture):
    ...     return torch.tensor(np.array(picture) / 255).permute(2, 0, 1)
    >>> plain = np.zeros((14, 14, 3), np.uint8)
    >>> spotted = plain.copy()
    >>> spotted[4:6, 8:10] = 255
    >>> stack = extract_layers(net, [plain, spotted] * 10, "0", processor=processor)
    >>> probe = ConceptProbe(C=1.0).fit(stack, {"spot": [0, 1] * 10})
    >>> locate(probe, net, [spotted], processor=processor).table[["place", "left", "top"]]
        place  left  top
    0  (2, 4)     8    4
    """
    check_value("verbose", verbose, VERBOSE)
    from skanycbm._blackbox.extraction.extractor import Extractor

    reader = _find_reader(model)
    columns, inputs = _columns(reader, concepts), by_position(inputs, "inputs", "text or picture")
    _check_arguments(len(inputs), len(columns), tokenizer, processor, grid)
    wanted, names = _wanted(reader, layer, pool), [reader.encoder.schema.names[i] for i in columns]
    origin: Any = reader.origin or {}
    extractor = Extractor(
        net,
        tokenizer=tokenizer,
        processor=processor,
        channel_axis=origin.get("channel_axis"),
        batch_size=batch_size,
        max_length=origin.get("max_length") if max_length is None else max_length,
        verbose=False,
    )
    hidden, whole = _hidden(inputs, extractor, grid)
    read, is_remembered = partial(_read, reader, wanted), layer is None and pool is None
    readings, log_odds = (part[:, columns] for part in read(extractor, whole, is_remembered))
    maps = []
    for row, hiding in enumerate(progress("Hiding", verbose, hidden, unit="input")):
        after = log_odds[:0]
        if len(copies := hiding.copies()):
            with warnings.catch_warnings():
                # The whole inputs have been warned of, and a long pair's copies are cut too.
                warnings.filterwarnings("ignore", ".* texts were truncated")
                after = read(extractor, copies, check_origin=False)[1][:, columns]
        maps.append(dict(zip(names, hiding.maps(log_odds[row] - after), strict=True)))
    return _result(hidden, maps, readings)


def _read(
    reader: LayerReader, wanted: "Wanted", extractor: "Extractor", inputs: Any, check_origin: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each input's concepts, and their log-odds. A stack brings its origin, and an array none."""
    (stack,) = extractor.run(inputs, [wanted])
    if len(stack.names) > 1:
        raise ValueError(f"layer={brief(wanted.layers)} names several layers. Name one.")
    encoder = reader.encoder
    source = reader.source(stack if check_origin else stack[stack.names[0]])
    readings, log_odds = encoder.over(source, encoder.read), encoder.over(source, encoder.rank)
    if stack.groups is not None:  # Token rows: a sample has its strongest token's.
        readings = pd.DataFrame(readings).groupby(stack.groups).max().to_numpy()
        log_odds = pd.DataFrame(log_odds).groupby(stack.groups).max().to_numpy()
    return readings, log_odds


def _find_reader(model: Any) -> LayerReader:
    estimator = best_of(model)
    if not isinstance(estimator, ConceptEstimator):
        raise TypeError(
            f"model is a {type(estimator).__name__}. Pass a fitted ConceptProbe or AnyCBM. A "
            "ConceptDictionary shows its places in its gallery."
        )
    return reader_of(estimator)


def _columns(reader: LayerReader, concepts: Any) -> list[int]:
    schema = reader.encoder.schema
    if concepts is None:
        return list(range(len(schema.names)))
    columns = (column for name in as_list(concepts) for column in schema.members(name, "concepts"))
    return list(dict.fromkeys(columns))


def _check_arguments(
    n_inputs: int, n_concepts: int, tokenizer: Any, processor: Any, grid: Any
) -> None:
    if (tokenizer is None) == (processor is None):
        raise ValueError("locate needs either tokenizer= for texts, or processor= for pictures.")
    check_value("grid", grid, whole_number(WINDOW + 1, FINEST_GRID))
    if not 0 < n_inputs * n_concepts <= MOST_MAPS:
        raise ValueError(
            f"inputs has {n_inputs:,} entries and concepts has {n_concepts:,}, but locate makes "
            f"from 1 to {MOST_MAPS:,} maps. Choose the inputs and concepts to look at."
        )


def _wanted(reader: LayerReader, layer: str | None, pool: Any) -> "Wanted":
    from skanycbm._blackbox.extraction.extractor import Wanted
    from skanycbm._blackbox.network.layout import FUNCTION

    if reader.origin is not None:
        layer, pool = layer or reader.origin["module"], pool or reader.origin["pool"]
    if layer is None:
        raise ValueError(
            "locate needs layer=, since the model was fitted on an array, or on a stack that does "
            "not say where its layers came from. Pass the layer= and pool= of extract_layers."
        )
    if pool == FUNCTION:
        raise ValueError("The layer's pool was a function. Pass it again as pool=.")
    if pool == "words":
        raise ValueError(
            "The model was fitted with pool='words', so its transform reads each word already. To "
            "hide words from it all the same, pass pool='tokens'."
        )
    return Wanted(layer, pool or "mean")


def _hidden(inputs: Any, extractor: "Extractor", grid: int) -> tuple[list[Any], Any]:
    """How each input is hidden, and the whole inputs as the network takes them."""
    from skanycbm._blackbox.network.tokenising import Tokenising

    rows, tokenizer = Rows(len(inputs)), extractor.tokenizer
    if tokenizer is None:
        pictures = Pictures.of(inputs, rows, "inputs")
        pictures.prepare(np.arange(len(inputs)))
        return [HiddenRegions(pictures, row, grid) for row in range(len(inputs))], inputs
    texts = Texts.of(inputs, rows, "inputs")
    tokenising = Tokenising(tokenizer, extractor.module, extractor.max_length)
    whole, hidden = [texts.source(row) for row in range(len(inputs))], []
    for row, text in enumerate(texts.strings):
        reach = (0, len(text)) if is_pair(whole[row]) else tokenising.reach(text)
        hidden.append(HiddenWords(texts, row, reach, tokenizer.unk_token or "."))
    return hidden, whole


def _result(hidden: list[Hidden], maps: list[dict[str, np.ndarray]], readings: Any) -> Locations:
    lines = []
    for row, (hiding, by_concept) in enumerate(zip(hidden, maps, strict=True)):
        for (name, falls), reading in zip(by_concept.items(), readings[row], strict=True):
            line = {"input": row, "concept": name, "reading": reading, "fall": 0.0, "place": None}
            if falls.size:
                line |= {"fall": falls.max(), **hiding.describe(int(falls.argmax()))}
            lines.append(line)
    words = [hiding.words() for hiding in hidden if isinstance(hiding, HiddenWords)]
    return Locations(
        pd.DataFrame(lines), maps, words or None, [hiding.unmarked() for hiding in hidden]
    )
