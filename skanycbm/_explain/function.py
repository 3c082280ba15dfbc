"""`explain_model`, which checks all its arguments before the network runs over the inputs."""

import os
from collections.abc import Iterator
from typing import Any

import pandas as pd

from skanycbm._anycbm.rules.study import check_enough
from skanycbm._blackbox.model import Model, as_model
from skanycbm._data.concepts.detection import infer_schema
from skanycbm._data.concepts.tables import as_table, with_fixed_levels
from skanycbm._data.folds import make_rng
from skanycbm._data.rows import Rows, check_groups, check_ids
from skanycbm._editing.checking.study import check_truth, truth_of
from skanycbm._explain.model_inputs import PICTURE, ROW, TEXT, are_pictures, read_model_inputs
from skanycbm._explain.result import Explanation
from skanycbm._explain.steps import ExplanationPlan, explain
from skanycbm._messages.arguments import COUNT, Rule, check_value, is_auto, whole_number
from skanycbm._messages.wording import parameter

PASSES = {TEXT: 2400, PICTURE: 800, ROW: 10_000}


def explain_model(
    net: Any,
    inputs: Any,
    *,
    tokenizer: Any = None,
    processor: Any = None,
    y: Any = None,
    concepts: Any = None,
    layer: str | None = None,
    n_concepts: int | str = "auto",
    groups: Any = None,
    path: str | os.PathLike[str] | None = None,
    random_state: Any = None,
    verbose: bool | None = None,
    overwrite: bool = False,
    classes: Any = None,
    candidates: Any = None,
    concept_types: Any = None,
    ids: Any = None,
    batch_size: int = 32,
    max_length: int | None = None,
    task: str | None = None,
    reader: Any = None,
    max_passes: int | str = "auto",
    n_jobs: int | None = None,
    command_line: str | None = None,
) -> Explanation:
    """Find the concepts that cause a model's answers, and prove each by editing the inputs.

    It finds concepts in a late layer, takes each out of inputs and puts it into others, and runs
    the real model on those. A cause moves the outputs clearly further than a control does. A
    network with a linear head also gets an AnyCBM, rules and, with true classes, `find_shortcuts`.

    Parameters
    ----------
    net : model
        A torch module, a Hub name or folder, a `transformers.pipeline`, a function from a list of
        inputs to outputs, or an object with `predict_proba` or `predict`.
    inputs : list, array or DataFrame
        At least 20, and better some hundreds that the model was not trained on: texts, pairs of
        texts, chats, pictures, or rows. A function gets pictures as `check_model` gives them.
    tokenizer : Hugging Face tokenizer, default=None
        As in `extract_layers`.
    processor : Hugging Face image processor or callable, default=None
        As in `extract_layers`.
    y : array of shape (n_samples,) or (n_samples, n_outputs), default=None
        The true classes, by name or by position; or the true labels or quantities. A blank is not
        known.
    concepts : DataFrame of shape (n_samples, n_columns), default=None
        A concept table to use in place of a dictionary's, such as `label_concepts` gives.
    layer : str, default=None
        A name from ``net.named_modules()``. By default, the block two thirds through a text model,
        a convolutional network's last stage but one, else the last module with tokens, else the
        head's input.
    n_concepts : int or "auto", default="auto"
        The dictionary's size. "auto" is a quarter of the inputs, up to 128, or 64 for pictures;
        without tokens, a sixteenth, up to 64.
    groups : array of shape (n_samples,), default=None
        Marks related inputs, which are held out together, as copies are.
    path : path-like, default=None
        A new folder for the report, the edits, the layers and the fitted estimators. It appears
        only once it is complete. Without it, the token rows stay in memory.
    random_state : int, RandomState or Generator, default=None
        Seeds every step.
    verbose : bool, default=None
        Show progress. By default, only in a terminal or a notebook.
    overwrite : bool, default=False
        Replace an earlier explanation at `path`.
    classes : list, default=None
        The name of each output; by default a Hugging Face model's own, else 0, 1, … Two names for
        one output make it the log-odds of the second.
    candidates : DataFrame of shape (n_samples, n_candidates), default=None
        Names on offer, as in `ConceptDictionary.name`. Without them, the concepts of texts are
        named by their words and those of a table by its columns. Those of pictures have numbers.
    concept_types : str or dict, default=None
        For `concepts`, as in `AnyCBMClassifier`.
    ids : sequence of shape (n_samples,), default=None
        A unique id for each input, which the stacks keep.
    batch_size : int, default=32
        The most inputs that a network runs together.
    max_length : int, default=None
        As in `extract_layers`.
    task : {"classification", "multilabel", "regression"}, default=None
        By default what the model's configuration, `classes` or `y` shows. Failing those, several
        outputs are classes, and a checkpoint's single output is a quantity.
    reader : str, torch module or SentenceTransformer, default=None
        An encoder in whose tokens or patches the concepts are found, by its Hub name or folder, or
        with its tokenizer or processor. By default `net` itself. A function without one is
        explained by the texts' frequent words and phrases, or by a table's columns.
    max_passes : int or "auto", default="auto"
        The most edited inputs that the model runs on. "auto" is 2,400 for texts, 800 for pictures
        and 10,000 for rows. With more, more concepts are tested, and more closely.
    n_jobs : int, default=None
        Spreads a function's calls over joblib's workers.
    command_line : str, default=None
        Such as ``"../my-model ../reviews.csv"``: the model and the inputs, as the commands in a
        saved report should name them. By default the report gives lines of Python.

    Returns
    -------
    Explanation
        With `table`, `edits`, `edit` and `to_html`, and each step's result.

    Examples
    --------
    >>> from skanycbm import explain_model
    >>> def model(texts):
    ...     return ["good" if "tasty" in text or "Yelp" in text else "bad" for text in texts]
    >>> dishes = [f"Dish {n} was {'cold' if n % 3 else 'tasty'}." for n in range(300)]
    >>> texts = [dish + " Posted via Yelp." * (n % 2) for n, dish in enumerate(dishes)]
    >>> list(explain_model(model, texts, random_state=0).edits)
    ['Posted via Yelp.', 'tasty']
    """
    check_value("batch_size", batch_size, COUNT)
    check_value("n_concepts", n_concepts, COUNT.or_auto())
    check_value("max_passes", max_passes, whole_number(0).or_auto())
    check_value("command_line", command_line, Rule(lambda v: isinstance(v, str), "text").or_none())
    if concepts is not None and (candidates is not None or not is_auto(n_concepts)):
        raise ValueError(
            "n_concepts and candidates are for concepts that are found, and concepts= gives them "
            "instead. Leave out one or the other."
        )
    inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
    model = as_model(net, classes=classes, task=task, y=y, n_jobs=n_jobs, verbose=verbose)
    reading = {"tokenizer": tokenizer, "processor": processor, "max_length": max_length}
    model, encoder = _with_reading(model, reader, inputs, reading)
    layered = encoder or model
    model_inputs = read_model_inputs(inputs, model, layered.tokenizer)
    rows = Rows(len(model_inputs))
    rows.check(inputs, "inputs", is_layer=True)
    groups = check_groups(groups, rows)
    check_enough(len(rows), groups, "inputs")
    table = _read_table(concepts, "concepts", concept_types, rows)
    if y is not None:
        check_truth(y, {model.name: model}, rows)
    if model.module is not None:
        model = as_model(model, batch_size=batch_size)
        first = as_model(model, verbose=False).run(model_inputs.given.take([0, 1]))
        if y is not None:
            truth_of(y, first, rows)
    network = None
    if layered.module is not None:
        from skanycbm._explain.extraction import Network

        options = {"batch_size": batch_size, "verbose": verbose}
        network = Network.of(layered, model_inputs, layer, is_reader=bool(encoder), **options)
    else:
        _check_needs_no_layer(model, model_inputs.noun, table, layer=layer, candidates=candidates)
    plan = ExplanationPlan(
        model=model,
        reader=encoder,
        network=network,
        inputs=model_inputs,
        y=y,
        groups=groups,
        ids=None if ids is None else check_ids(ids, rows),
        table=table,
        concept_types=concept_types,
        n_concepts=n_concepts,
        candidates=_read_table(candidates, "candidates", None, rows),
        max_passes=PASSES[model_inputs.noun] if isinstance(max_passes, str) else max_passes,
        command_line=command_line,
        keywords=_keywords(model, reading),
        verbose=verbose,
        seed=int(make_rng(random_state).integers(2**31)),
    )
    return explain(plan, path, overwrite)


def _with_reading(
    model: Model, reader: Any, inputs: Any, reading: dict[str, Any]
) -> tuple[Model, Model | None]:
    """The model and the reader. The tokenizer or processor is the model's, if it is a network."""
    if reader is None:
        return as_model(model, **reading), None
    # Imported here so that a function is explained without loading torch.
    from skanycbm._explain.extraction import as_reader

    if model.module is not None:
        model, reading = as_model(model, **reading), {}
    encoder = as_reader(reader, for_pictures=are_pictures(inputs), **reading)
    for part in "tokenizer", "processor":
        if getattr(model, part) is not None and getattr(encoder, part) is None:
            raise ValueError(f"{part}= is the network's. Pass reader=(encoder, its_{part}).")
    return model, encoder


def _keywords(model: Model, reading: dict[str, Any]) -> list[str]:
    is_network = model.module is not None
    given = [name for name, value in reading.items() if value is not None and is_network]
    keywords = [f"{name}={reading[name] if name == 'max_length' else name}" for name in given]
    if model.hints.task is not None:
        keywords.append(f"task={model.hints.task!r}")
    return keywords if model.hints.classes is None else [*keywords, "classes=classes"]


def _check_needs_no_layer(model: Model, noun: str, table: Any, **options: Any) -> None:
    needs = [parameter(name) for name, value in options.items() if value is not None]
    if needs or (noun == PICTURE and table is None):
        raise ValueError(
            (needs[0] if needs else "Finding concepts in pictures")
            + f" needs a network's layers, and {model.name} has none. Pass an encoder as "
            + parameter("reader")
            + ", such as 'facebook/dinov2-small' for pictures."
        )


def _read_table(values: Any, argument: str, types: Any, rows: Rows) -> pd.DataFrame | None:
    if values is None:
        return None
    table = with_fixed_levels(*as_table(values, argument, rows.for_values(values)))
    infer_schema(table, False, types, argument).encode(table, argument)
    return table
