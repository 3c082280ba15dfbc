"""From a proven shortcut to a network that no longer uses it."""

import math
import os
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from skanycbm._blackbox.model import Model, as_model, load_model
from skanycbm._blackbox.running.outputs import Scores, read_outputs
from skanycbm._data.files.staging import staged_folder
from skanycbm._data.folds import make_rng
from skanycbm._editing.checking.study import check_tolerance, read_arguments, truth_of
from skanycbm._editing.edits.files import as_edits
from skanycbm._editing.edits.kinds import Edit, Swap
from skanycbm._editing.fixing import folder
from skanycbm._editing.fixing.cases import NO_ROW, Parts, UnseenWords, fewest_to_pass, split
from skanycbm._editing.fixing.result import FIXED, UNSEEN, WATCHED, Fix
from skanycbm._editing.fixing.verdict import Judge
from skanycbm._messages.arguments import COUNT, FLAG, FRACTION, NON_NEGATIVE, SHARE, check_value
from skanycbm._messages.wording import counted, parameter, warn


def fix_model(
    net: Any,
    inputs: Any,
    edits: Any,
    *,
    tokenizer: Any = None,
    processor: Any = None,
    y: Any = None,
    groups: Any = None,
    watch: Any = None,
    max_flips: float = 0.05,
    path: str | os.PathLike[str] | None = None,
    device: Any = None,
    random_state: Any = None,
    verbose: bool | None = None,
    overwrite: bool = False,
    classes: Any = None,
    task: str | None = None,
    unseen_words: float = 0.2,
    max_rows: int | None = 3000,
    tolerance: float | None = None,
    batch_size: int | None = None,
    max_length: int | None = None,
) -> Fix:
    """Tune a copy of a network until the edits no longer change its answers. It needs no labels.

    All versions of an input are trained towards the average of their old outputs. The depth and
    the steps are chosen on other inputs, and a third part judges the result.

    Parameters
    ----------
    net : torch module, Hub name or folder, or `transformers.pipeline`
        It is left as it is. Of a model with an adapter, such as a LoRA, only the adapter is tuned.
    inputs : list, array or DataFrame
        As in `check_model`. Pass several hundred, of all the kinds that the model must answer.
    edits : edit, path, or list of either
        What the model should ignore.
    tokenizer : Hugging Face tokenizer, default=None
        For a torch module that takes texts.
    processor : Hugging Face image processor or callable, default=None
        For a torch module that takes pictures.
    y : array of shape (n_samples,) or (n_samples, n_outputs), default=None
        The true answers, with blanks for those not known. They judge the fix, and never train it.
    groups : array of shape (n_samples,), default=None
        Marks related inputs, which stay in one part and count once.
    watch : edit, path, or list of either, default=None
        Edits that are measured before and after, and neither fixed nor part of the verdict.
    max_flips : float, default=0.05
        The share of flips that is too many.
    path : path-like, default=None
        A new folder for the model, the edits, the report and a model card.
    device : str or torch.device, default=None
        Where the copy is tuned and stays; by default where `net` is.
    random_state : int, RandomState or Generator, default=None
        Seeds the parts, the edits and the training. None is a fixed seed.
    verbose : bool, default=None
        Show progress. By default, only in a terminal or a notebook.
    overwrite : bool, default=False
        Replace an earlier fix at `path`.
    classes : list, default=None
        The name of each output; by default the model's own.
    task : {"classification", "multilabel", "regression"}, default=None
        By default the model's own.
    unseen_words : float, default=0.2
        The share, up to half, of a `Swap` of ten or more words that is held out and judged apart.
    max_rows : int or None, default=3000
        The most inputs for each edit, in all three parts together.
    tolerance : float, default=None
        For quantities, as in `check_model`.
    batch_size : int, default=None
        Inputs that run together. Lower it if memory runs out.
    max_length : int, default=None
        As in `extract_layers`.

    Returns
    -------
    Fix
        With `net`, `passed`, `before`, `after`, `agreement` and `to_html`.

    Examples
    --------
    >>> import numpy as np, torch
    >>> from skanycbm import fix_model
    >>> from skanycbm.edits import Swap
    >>> net = torch.nn.Linear(2, 2, bias=False)
    >>> net.weight.data = torch.tensor([[0.0, 0.0], [2.0, 1.0]])
    >>> X = np.c_[np.random.default_rng(0).normal(size=300), np.zeros(300)]
    >>> fix = fix_model(net, X, Swap([0, 1], column=1))
    >>> fix.passed, fix.tuned, fix.table["flips"].item()
    (True, 'its last layer', 0.0)
    """
    edits = as_edits(edits)
    watch = [] if watch is None or watch in ([], ()) else as_edits(watch, "watch")
    as_edits([*edits, *watch])
    check_value("max_flips", max_flips, FRACTION)
    check_value("overwrite", overwrite, FLAG)
    check_value("unseen_words", unseen_words, SHARE)
    check_value("max_rows", max_rows, COUNT.or_none())
    check_value("tolerance", tolerance, NON_NEGATIVE.or_none())
    seed = int(make_rng(0 if random_state is None else random_state).integers(2**31))
    readers = {"tokenizer": tokenizer, "processor": processor, "max_length": max_length}
    how = {"classes": classes, "task": task, "y": y, "batch_size": batch_size, "verbose": verbose}
    model = _network(net, device=device, **readers, **how)
    given, rows, units = read_arguments(inputs, [*edits, *watch], {model.name: model}, groups, y)
    check = partial(folder.check_replaceable, network=model.module, overwrite=overwrite)
    with nullcontext() if path is None else staged_folder(Path(path), check) as stage:
        parts = split(given, edits, units, max_flips, max_rows or len(given), seed)
        sample = given.take(parts.test[:8])
        scores, keys = replace(model, verbose=False).scores(sample)
        run = read_outputs(scores, keys, model.hints)
        check_tolerance(tolerance, run.task)
        truth = None if y is None else truth_of(y, run, rows)
        judge = Judge(given, units, truth, max_flips, tolerance, seed, verbose)
        fix = _fix(model, parts, edits, watch, unseen_words, judge, scores, run.task)
        if stage is not None:
            folder.save(stage, fix, model, {"edits": edits, "watch": watch})
    return fix


def _network(net: Any, **options: Any) -> Model:
    # Imported here so that `import skanycbm` does not load torch.
    from skanycbm._editing.fixing.student import tunable_weights

    if isinstance(net, str | os.PathLike):
        net = load_model(net, "net", options["device"], merges=False)
    model = as_model(net, **options)
    if model.module is None or not tunable_weights(model.module):
        raise TypeError(
            "net has no weights to tune, as a function, an estimator or a quantised network. "
            "Retrain it on the versions in check_model(net, inputs, edits, max_rows=None).versions."
        )
    return model


def _fix(
    old: Model,
    parts: Parts,
    edits: list[Edit],
    watch: list[Edit],
    unseen_words: float,
    judge: Judge,
    scores: Scores,
    task: str,
) -> Fix:
    from skanycbm._blackbox.network.saving import describe_outputs
    from skanycbm._editing.fixing import lessons, student, tuning

    new = replace(old, module=student.copy_of(old.module))
    describe_outputs(new.module, old.hints.classes, old.hints.task)
    cases, unseen, tuned = parts.train + parts.validation, [], ""
    with student.trainable(new.module):
        pupil = student.Student(new, judge.inputs, task, scores.are_shares, judge.tolerance)
        pupil.find_last_layer([judge.inputs[row] for row in parts.test[:2]])
        seen = lessons.survey(pupil, cases, judge.seed, judge.verbose)
        if not all(lessons.is_ignored(edit, cases, seen, pupil, judge.max_flips) for edit in edits):
            _warn_if_too_few(parts, judge.max_flips)
            for swap in (edit for edit in edits if isinstance(edit, Swap)):
                if words := lessons.words_to_hold_out(swap, cases, seen, unseen_words):
                    name = f"{swap.name}, unseen words"
                    unseen.append(UnseenWords(words, name=name, column=swap.column, whole=swap))
            taught = lessons.make_lessons(parts, seen, unseen, pupil)
            tuned = tuning.Tuner(pupil, taught, judge.max_flips, judge.seed).tune(judge.verbose)
    # Nothing has learnt from the other inputs if the model is as it was, so they judge it too.
    rows = parts.test if tuned else sorted({*parts.test, *(c.row for c in cases)} - {NO_ROW})
    return judge.judge(old, new, tuned, {FIXED: edits, UNSEEN: unseen, WATCHED: watch}, rows)


def _warn_if_too_few(parts: Parts, max_flips: float) -> None:
    """Before the tuning, which takes long. As few as a third of an edit's inputs are held out."""
    n_needed = math.ceil(fewest_to_pass(max_flips))
    name, n_judges = min(parts.n_judges.items(), key=lambda entry: entry[1])
    if n_judges < n_needed:
        warn(
            f"This fix cannot pass: {name!r} applies to {counted(n_judges, 'held-out input')}, "
            f"and the limit needs {n_needed:,}. Pass well over {3 * n_needed:,} independent inputs "
            "that it can edit, and raise " + parameter("max_rows") + " if that is lower."
        )
