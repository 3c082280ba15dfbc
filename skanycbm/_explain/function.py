"""`explain_model`, which checks all its arguments before the network runs over the inputs."""

import os
from dataclasses import replace
from typing import Any

import pandas as pd

from skanycbm._anycbm.rules.study import check_enough
from skanycbm._blackbox.model import as_model
from skanycbm._data.concepts.detection import infer_schema
from skanycbm._data.concepts.tables import as_table, with_fixed_levels
from skanycbm._data.folds import make_rng
from skanycbm._data.rows import Rows, check_groups, check_ids
from skanycbm._explain.result import Explanation
from skanycbm._messages.arguments import COUNT, check_value, is_auto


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
) -> Explanation:
    """Find what a model's answers go with, and show it in words and pictures.

    It runs the network once, fits a `ConceptDictionary` on a late layer, fits an AnyCBM around the
    network's last linear layer, and then calls `class_rules` and, with true classes,
    `find_shortcuts`. The concepts are model-labelled, and the rules are no causes.

    Parameters
    ----------
    net : torch.nn.Module, str or transformers pipeline
        A network that gives each input a row of scores, or a Hugging Face model's name or folder.
    inputs : list, or array of shape (n_samples, ...)
        At least 20, and better some hundreds that the network was not trained on: texts or pairs
        of texts with `tokenizer`, pictures with `processor`, or an array that the network takes.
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
        else the last module with tokens or positions, else the head's input.
    n_concepts : int or "auto", default="auto"
        The dictionary's size. "auto" is a quarter of the inputs, up to 128; without tokens, a
        sixteenth, up to 64.
    groups : array of shape (n_samples,), default=None
        Marks related inputs, which are held out together, as copies are.
    path : path-like, default=None
        A new folder for the report, the layers, the concept table and the fitted estimators. It
        appears only once it is complete. Without it, the token rows stay in memory.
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
        The most inputs that run together.
    max_length : int, default=None
        As in `extract_layers`.
    task : {"classification", "multilabel", "regression"}, default=None
        By default what the model's configuration, `classes` or `y` shows. Failing those, several
        outputs are classes, and a checkpoint's single output is a quantity.

    Returns
    -------
    Explanation
        With `to_html`, and each step's result: `stack`, `tokens`, `dictionary`, `model`, `rules`
        and `shortcuts`.

    Examples
    --------
    >>> import pandas as pd, torch
    >>> from skanycbm import explain_model
    >>> net = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False))
    >>> net[0].weight.data = torch.tensor([[-3.0, 0.0], [3.0, 0.0]])
    >>> rows = pd.DataFrame([[1, 0], [-1, 0], [0, 1], [0, -1]] * 30, columns=["income", "age"])
    >>> result = explain_model(net, rows, classes=["no", "yes"], n_concepts=4, random_state=0)
    >>> sorted(result.table["concept"][:2])
    ['high income', 'low income']
    """
    # Imported here so that `import skanycbm` does not load torch.
    from skanycbm._blackbox.extraction.extractor import Extractor
    from skanycbm._blackbox.head.anatomy import find_anatomy
    from skanycbm._blackbox.network.sites import check_network
    from skanycbm._explain.model_inputs import for_extraction, read_model_inputs, read_y
    from skanycbm._explain.steps import ExplanationPlan, explain

    check_value("batch_size", batch_size, COUNT)
    check_value("n_concepts", n_concepts, COUNT.or_auto())
    if concepts is not None and (candidates is not None or not is_auto(n_concepts)):
        raise ValueError(
            "n_concepts and candidates are for concepts that are found, and concepts= gives them "
            "instead. Leave out one or the other."
        )
    readers = {"tokenizer": tokenizer, "processor": processor, "max_length": max_length}
    model = as_model(net, **readers, classes=classes, task=task, y=y, verbose=False)
    if model.module is None:
        raise TypeError(f"net is {model.name}, which has no layers. Pass a torch model.")
    check_network(model.module, None)
    extractor = Extractor(
        model.module,
        tokenizer=model.tokenizer,
        processor=model.processor,
        batch_size=batch_size,
        max_length=model.max_length,
        verbose=verbose,
    )
    model_inputs = read_model_inputs(inputs, extractor)
    rows = Rows(len(model_inputs))
    rows.check(inputs, "inputs", is_layer=True)
    groups = check_groups(groups, rows)
    check_enough(len(rows), groups, "inputs")
    table = _read_table(concepts, "concepts", concept_types, rows)
    first = model.run(model_inputs.take([0, 1]))
    names = pd.Index(first.names).to_numpy()
    anatomy = find_anatomy(extractor, for_extraction(model_inputs.trial(), extractor), layer)
    plan = ExplanationPlan(
        model=model,
        extractor=replace(extractor, channel_axis=anatomy.channel_axis),
        inputs=model_inputs,
        anatomy=anatomy,
        task=first.task,
        names=names,
        truth=read_y(y, first.task, names, rows),
        groups=groups,
        ids=None if ids is None else check_ids(ids, rows),
        table=table,
        concept_types=concept_types,
        n_concepts=n_concepts,
        candidates=_read_table(candidates, "candidates", None, rows),
        seed=int(make_rng(random_state).integers(2**31)),
    )
    return explain(plan, path, overwrite)


def _read_table(values: Any, argument: str, types: Any, rows: Rows) -> pd.DataFrame | None:
    if values is None:
        return None
    table = with_fixed_levels(*as_table(values, argument, rows.for_values(values)))
    infer_schema(table, False, types, argument).encode(table, argument)
    return table
