"""Does a model give the same answers when its inputs are edited?"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._blackbox.model import Model, as_model
from skanycbm._blackbox.running.outputs import CLASSES, LABELS, QUANTITIES, Run
from skanycbm._data.containers import plain
from skanycbm._data.folds import make_rng, units_of
from skanycbm._data.rows import Rows, check_groups
from skanycbm._data.true_classes import BLANKS, match_names, read_numbers, read_truth
from skanycbm._editing.checking import examples
from skanycbm._editing.checking.measures import Evidence, change_in_flips, strongest
from skanycbm._editing.checking.result import Check
from skanycbm._editing.checking.versions import Inputs, Trial, try_edits
from skanycbm._editing.edits.files import as_edits
from skanycbm._editing.edits.kinds import Edit, Paste
from skanycbm._messages.arguments import COUNT, FRACTION, NON_NEGATIVE, check_value
from skanycbm._messages.wording import counted, listing, parameter
from skanycbm._numerics.backend import is_module

COLUMNS = [
    *("model", "edit", "n", "flips", "low", "high"),
    *("output", "effect", "effect_low", "effect_high", "verdict"),
    *("version", "towards", "towards_share", "n_unseen", "tolerance"),
]


def check_model(
    net: Any,
    inputs: Any,
    edits: Any,
    *,
    tokenizer: Any = None,
    processor: Any = None,
    y: Any = None,
    groups: Any = None,
    classes: Any = None,
    task: str | None = None,
    max_flips: float = 0.05,
    max_rows: int | None = 1000,
    n_jobs: int | None = None,
    random_state: Any = None,
    verbose: bool | None = None,
    tolerance: float | None = None,
    batch_size: int | None = None,
    max_length: int | None = None,
    device: Any = None,
) -> Check:
    """Run a model on edited inputs, and measure how often the edits change its answers.

    `flips` is the chance that two versions of one input get different answers. A check passes if
    the 95% interval of `flips` lies under `max_flips`. It needs no labels.

    Parameters
    ----------
    net : model, or dict from names to models
        A torch module, a Hub name or folder, a `transformers.pipeline`, a function from a list of
        inputs to outputs, or an object with `predict_proba` or `predict`. In a dict, a model may be
        a pair with its tokenizer or processor. All get the same versions, and are compared with
        the first.
    inputs : list, array or DataFrame
        Texts, pairs of texts, chats, pictures, or rows. A function gets pictures as PIL images,
        unless they are arrays.
    edits : edit, path, or list of either
        From `skanycbm.edits`, or files and folders for `load_edits`.
    tokenizer : Hugging Face tokenizer, default=None
        For a torch module that takes texts.
    processor : Hugging Face image processor or callable, default=None
        For a torch module that takes pictures.
    y : array of shape (n_samples,) or (n_samples, n_outputs), default=None
        The true classes, labels or quantities, which the edits should leave true. A blank is not
        known. They add scores, and have no part in the verdict.
    groups : array of shape (n_samples,), default=None
        Marks related inputs. Each group counts once, as do copies.
    classes : list, default=None
        The name of each output; by default the model's own.
    task : {"classification", "multilabel", "regression"}, default=None
        By default the model's own. A multi-label answer changes if any label crosses 0.5.
    max_flips : float, default=0.05
        The share of flips that is too many.
    max_rows : int or None, default=1000
        The most inputs for each edit, drawn at random from those to which it applies.
    n_jobs : int, default=None
        Spreads a function's calls over joblib's workers.
    random_state : int, RandomState or Generator, default=None
        Seeds the sample and the edits. None is a fixed seed, so that a check repeats.
    verbose : bool, default=None
        Show progress. By default, only in a terminal or a notebook.
    tolerance : float, default=None
        For quantities, the largest difference that is no flip. By default, a quarter of each
        output's standard deviation over the inputs.
    batch_size : int, default=None
        Inputs that run together.
    max_length : int, default=None
        As in `extract_layers`.
    device : str or torch.device, default=None
        Where a model runs that is loaded from its name or folder.

    Returns
    -------
    Check
        With `passed`, `table`, `effects`, `versions` and `to_html`.

    Examples
    --------
    >>> from skanycbm import check_model
    >>> from skanycbm.edits import Add
    >>> def model(texts):
    ...     return ["good" if "tasty" in text or "Yelp" in text else "bad" for text in texts]
    >>> texts = [f"Dish {n} was {'tasty' if n % 4 else 'cold'}." for n in range(200)]
    >>> check = check_model(model, texts, Add("Posted via Yelp."))
    >>> check.passed, check.table["flips"].item()
    (False, 0.25)
    """
    edits = as_edits(edits)
    check_value("max_flips", max_flips, FRACTION)
    check_value("max_rows", max_rows, COUNT.or_none())
    check_value("tolerance", tolerance, NON_NEGATIVE.or_none())
    seed = int(make_rng(0 if random_state is None else random_state).integers(2**31))
    models = _models(
        net,
        tokenizer=tokenizer,
        processor=processor,
        classes=classes,
        task=task,
        y=y,
        batch_size=batch_size,
        max_length=max_length,
        device=device,
        n_jobs=n_jobs,
        verbose=verbose,
    )
    given, rows, units = read_arguments(inputs, edits, models, groups, y)

    trial = try_edits(models, given, edits, max_rows or len(given), seed, verbose)
    truths = {}
    for name, run in trial.runs.items():
        if not len(run.outputs):
            truths[name] = np.empty(0)
        else:
            check_tolerance(tolerance, run.task)
            trial.runs[name], truths[name] = with_truth(models[name], run, y, rows)
    evidence = {
        (name, edit.name): Evidence.of(edit, trial.versions, run, units, tolerance)
        for name, run in trial.runs.items()
        for edit in edits
    }
    return check_of(trial, evidence, {} if y is None else truths, max_flips)


def read_arguments(
    inputs: Any, edits: Sequence[Edit], models: dict[str, Model], groups: Any, y: Any
) -> tuple[Inputs, Rows, np.ndarray]:
    """The inputs, their rows and each one's unit, as far as they can be checked before a run."""
    given = Inputs(
        inputs,
        has_processor=any(model.processor is not None for model in models.values()),
        has_files=any(isinstance(edit, Paste) for edit in edits),
    )
    rows = Rows(len(given))
    rows.check(inputs, "inputs")
    units = units_of(len(given), check_groups(groups, rows))
    if y is not None:
        check_truth(y, models, rows)
    return given, rows, units


def check_tolerance(tolerance: float | None, task: str) -> None:
    if tolerance is not None and task != QUANTITIES:
        raise ValueError(parameter("tolerance") + " is for a model of quantities. Leave it out.")


def _models(net: Any, **options: Any) -> dict[str, Model]:
    if not isinstance(net, Mapping):
        model = as_model(net, **options)
        return {model.name: model}
    if not net:
        raise ValueError("net is an empty dict. Put a model in it, under its name.")
    # A pair brings its own reader, and a function needs none.
    alone = options | {"tokenizer": None, "processor": None, "max_length": None}
    models = {}
    for name, given in net.items():
        model = as_model(given, **(options if is_module(given) else alone))
        max_length = None if model.tokenizer is None else options["max_length"]
        models[name] = as_model(model, max_length=max_length)
    return models


def check_truth(y: Any, models: dict[str, Model], rows: Rows) -> None:
    """As far as that can be done before the models run."""
    if (shape := rows.array(y, "y", object).shape)[:1] != (len(rows),):
        raise ValueError(f"y has shape {shape}, but there are {len(rows)} inputs. Give one each.")
    for hints in (model.hints for model in models.values()):
        names = hints.classes or hints.names or []
        if len(names) > 1 and (hints.task or hints.stated) == CLASSES:
            read_truth(y, np.asarray(names), rows)


def with_truth(model: Model, run: Run, y: Any, rows: Rows) -> tuple[Run, np.ndarray]:
    """The run, with any classes that only `y` shows, and `truth_of` it; all blank without `y`."""
    if y is None:
        if run.task == CLASSES:
            return run, np.full(len(rows), -1)
        return run, np.full((len(rows), len(run.names)), np.nan)
    if answers_with_names(model, run) and np.ndim(y) < 2:
        return _with_all_classes(run, y)
    return run, truth_of(y, run, rows)


def answers_with_names(model: Model, run: Run) -> bool:
    """Then its classes are only those that it happened to give, and their order means nothing."""
    has_classes = model.hints.classes or model.hints.names or run.names[0] is False
    return model.function is not None and run.task == CLASSES and run.is_bare and not has_classes


def _with_all_classes(run: Run, y: Any) -> tuple[Run, np.ndarray]:
    """The run with the classes that only `y` shows, and the positions of `y` among them all."""
    values = pd.Series(np.asarray(plain(y), object).tolist(), dtype=object)
    is_blank = values.isna() | values.map(lambda name: str(name).strip().casefold() in BLANKS)
    is_unused = ~is_blank & (match_names(values, np.asarray(run.names)) < 0)
    if is_unused.any() and (is_blank | is_unused).all():
        raise ValueError(
            parameter("y", text="y") + f" has {listing(values[is_unused].unique(), 3)}, and the "
            f"model answers {listing(run.names, 3)}. Call the classes alike, or list them all in "
            "the order of their numbers, with " + parameter("classes") + "."
        )
    outputs = pd.DataFrame(run.outputs, columns=pd.Index(run.names, dtype=object))
    outputs = outputs.reindex(columns=[*run.names, *values[is_unused].unique()], fill_value=0.0)
    # A run with a single answer has a made-up second class, which a real one replaces.
    made_up = [f"not {name}" for name in run.names]
    is_real = outputs.any() | ~outputs.columns.isin(made_up) | outputs.columns.isin(values)
    outputs = outputs.loc[:, is_real] if is_real.sum() > 1 else outputs
    run = run._replace(outputs=outputs.to_numpy(float), names=outputs.columns.tolist())
    return run, match_names(values, np.asarray(run.names))


def truth_of(y: Any, run: Run, rows: Rows) -> np.ndarray:
    """Positions among the classes, with −1 for a blank; else a row of numbers for each input."""
    if run.task == CLASSES:
        return read_truth(y, np.asarray(run.names), rows)
    return read_numbers(y, np.asarray(run.names), rows, are_labels=run.task == LABELS)


def check_of(
    trial: Trial,
    evidence: dict[tuple[str, str], Evidence],
    truths: dict[str, np.ndarray],
    max_flips: float,
) -> Check:
    effects = {key: part.effects() for key, part in evidence.items()}
    slices = {key: part.slices(truths[key[0]]) for key, part in evidence.items() if truths}
    lines = []
    for (model, edit), part in evidence.items():
        line = {"model": model, "edit": edit} | _flips(part, max_flips)
        line |= _effect(effects[model, edit])
        lines.append(line | (_scores(slices[model, edit], part.run.task) if truths else {}))
    table = pd.DataFrame(lines)
    for column in "output", "towards":
        # Beside a blank, pandas would turn the class 1 into 1.0.
        table[column] = pd.Series([line.get(column) for line in lines], dtype=object)
    table = table.reindex(columns=[*COLUMNS, *(name for name in table if name not in COLUMNS)])
    first = next(iter(trial.runs))
    changes = [
        {"model": model, "against": first, "edit": edit}
        | change_in_flips(evidence[first, edit], part)
        for (model, edit), part in evidence.items()
        if model != first
    ]
    return Check(
        table,
        effects=_stacked(effects),
        versions=_versions(trial),
        slices=_stacked(slices) if truths else None,
        changes=pd.DataFrame(changes) if changes else None,
        max_flips=max_flips,
        _tasks={name: run.task for name, run in trial.runs.items()},
        _actions={part.edit.name: part.edit.action for part in evidence.values()},
        _swaps=[part.edit.name for part in evidence.values() if not part.edit.is_ordered],
        _examples=examples.cards(trial, evidence),
        cautions=tuple(
            f"{'' if len(trial.runs) == 1 else f'{model}: '}On {counted(part.n_unseen, 'input')}, "
            f"the model read the versions of {edit!r} as one, as when a text is cut or a picture "
            "cropped before the change. The check leaves them out, and says nothing of such inputs."
            for (model, edit), part in evidence.items()
            if part.n_unseen
        ),
    )


def _flips(evidence: Evidence, max_flips: float) -> dict[str, Any]:
    flips, low, high = evidence.flip_rate()
    verdict = "passed" if high < max_flips else "failed" if low > max_flips else "undecided"
    line = {"n": len(set(evidence.units)), "flips": flips, "low": low, "high": high}
    line["towards"], line["towards_share"] = evidence.direction()
    if evidence.cases and evidence.run.task == QUANTITIES and len(evidence.tolerance) == 1:
        line["tolerance"] = evidence.tolerance.item()
    return line | {"verdict": verdict, "n_unseen": evidence.n_unseen}


def _effect(effects: pd.DataFrame) -> dict[str, Any]:
    if effects.empty:
        return {}
    largest = strongest(effects).rename({"low": "effect_low", "high": "effect_high"})
    return largest[["version", "output", "effect", "effect_low", "effect_high"]].to_dict()


def _scores(slices: pd.DataFrame, task: str) -> dict[str, float]:
    metric, worst = ("rmse", np.max) if task == QUANTITIES else ("accuracy", np.min)
    whole = slices[slices["class"].isna()]
    scores = {f"{metric}::{line.version}": line.score for line in whole.itertuples()}
    return {"worst_group": worst(slices["score"]) if len(slices) else np.nan} | scores


def _stacked(tables: dict[tuple[str, str], pd.DataFrame]) -> pd.DataFrame:
    named = [table.assign(model=model, edit=edit) for (model, edit), table in tables.items()]
    stacked = pd.concat([table for table in named if len(table)] or named[:1], ignore_index=True)
    return stacked[["model", "edit", *stacked.columns[:-2]]]


def _versions(trial: Trial) -> pd.DataFrame:
    tables = []
    for name, run in trial.runs.items():
        outputs = pd.DataFrame(run.outputs, columns=[f"output::{output}" for output in run.names])
        table = pd.concat([trial.versions, outputs], axis=1)
        table.insert(0, "model", name)
        if run.task == CLASSES and len(table):
            table.insert(5, "answer", pd.Index(run.names)[run.outputs.argmax(axis=1)])
        tables.append(table)
    return pd.concat(tables, ignore_index=True)
