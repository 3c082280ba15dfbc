"""The steps of `explain_model`, each a call of one of the package's public pieces."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._anycbm.classifier import AnyCBMClassifier
from skanycbm._anycbm.estimator import detour_of
from skanycbm._anycbm.rules.result import Rules
from skanycbm._anycbm.rules.study import FEWEST_UNITS, class_rules
from skanycbm._blackbox.extraction.extractor import Wanted
from skanycbm._blackbox.network import huggingface
from skanycbm._data.files.staging import staged_folder
from skanycbm._data.stack import LayerStack, side_by_side
from skanycbm._explain import findings, folder
from skanycbm._explain.arguments import ExplanationPlan
from skanycbm._explain.concepts import Concepts, Found, Given, cards_for, find_concepts
from skanycbm._explain.folder import next_steps
from skanycbm._explain.result import Explanation, Findings
from skanycbm._messages.progress import ProgressBar, progress
from skanycbm._messages.wording import counted, warn
from skanycbm._numerics.stats.ranking import concordance
from skanycbm._probing.locating.result import Locations
from skanycbm._probing.locating.study import locate
from skanycbm._shortcuts.finding.result import Shortcuts
from skanycbm._shortcuts.finding.study import find_shortcuts

STEPS = "Finding concepts", "Fitting the bottleneck", "Fitting rules", "Studying cases"

CASE_GRID = 5
"""Cells on each side of a case's picture, which then costs 49 passes."""


def explain(plan: ExplanationPlan, path: Any, overwrite: bool) -> Explanation:
    if path is None:
        return _explain(plan, None)
    path = Path(path).expanduser().resolve()
    with staged_folder(path, partial(folder.check_replaceable, overwrite=overwrite)) as stage:
        found = _explain(plan, stage)
        folder.save(stage, _leading_first(found), found.dictionary, found.model, plan.records)
        found.to_html(stage / folder.REPORT)
        # Windows cannot rename a folder while a file in it is mapped.
        has_tokens, found = found.tokens is not None, replace(found, tokens=None)
    return replace(found, tokens=LayerStack.open(path / folder.TOKENS) if has_tokens else None)


def _leading_first(found: Explanation) -> LayerStack:
    """So that the teaching page lists found concepts in the report's order."""
    table: Any = found.stack.concepts
    if found.dictionary is None:
        return found.stack
    return LayerStack(found.stack, concepts=table[found.table["concept"]])


def _explain(plan: ExplanationPlan, stage: Path | None) -> Explanation:
    stack, tokens = _extract(plan, stage)
    (fit, held), layer, verbose = plan.split, plan.anatomy.layer, plan.extractor.verbose
    look = {"bar_format": "{desc}{n} of {total} steps done [{elapsed}]"}
    with progress("", verbose, total=len(STEPS), **look) as bar:
        bar.set_description(STEPS[0])
        found, table = None, plan.table
        if table is None:
            rows = LayerStack(stack, names=[layer]) if tokens is None else tokens
            found = find_concepts(
                rows, plan.inputs, plan.n_concepts, plan.candidates, plan.groups, plan.seed
            )
            table = found.table
        stack = LayerStack(stack, concepts=table)

        _advance(bar)
        model = _fit_bottleneck(plan, stack[fit], None if plan.groups is None else plan.groups[fit])

        _advance(bar)
        rules = class_rules(model, stack, groups=plan.groups, random_state=plan.seed)
        shortcuts = _find_shortcuts(plan, stack)

        _advance(bar)
        labels = pd.DataFrame(detour_of(model).schema.encode(table), columns=model.concept_names_)
        ranked = _ranked(rules, model, stack[held], labels.iloc[held])
        concepts = found or _given(plan, model, table, ranked["concept"].tolist())
        told = _findings(plan, stack, model, concepts, labels, ranked, rules, shortcuts, stage)
        bar.update()
    dictionary = None if found is None else found.dictionary
    return Explanation(
        ranked,
        stack,
        tokens,
        dictionary,
        model,
        rules,
        shortcuts,
        told,
        cautions=tuple(told.cautions),
    )


def _advance(bar: ProgressBar) -> None:
    bar.set_description(STEPS[bar.n + 1], refresh=False)
    bar.update()
    bar.refresh()


def _extract(plan: ExplanationPlan, stage: Path | None) -> tuple[LayerStack, LayerStack | None]:
    """In one pass: the layer's mean beside the head's input, and the layer's tokens."""
    anatomy, wanted = plan.anatomy, {"head": plan.anatomy.head_input}
    if anatomy.layer != anatomy.head_input.layers:
        wanted["mean"] = Wanted(anatomy.layer)
    if anatomy.has_tokens and plan.table is None:
        wanted["tokens"] = Wanted(anatomy.layer, "tokens", stage and stage / folder.TOKENS)
    batches = plan.inputs.batches(plan.extractor.batch_size)
    stacks = plan.extractor.run(batches, list(wanted.values()), ids=plan.ids)
    found = dict(zip(wanted, stacks, strict=True))
    stack = side_by_side(found["mean"], found["head"]) if "mean" in found else found["head"]
    return stack, found.get("tokens")


def _fit_bottleneck(
    plan: ExplanationPlan, X: LayerStack, groups: np.ndarray | None
) -> AnyCBMClassifier:
    model = AnyCBMClassifier(
        plan.anatomy.head,
        classes=plan.classes,
        layer=plan.anatomy.layer,
        concept_types=plan.concept_types,
        random_state=plan.seed,
    )
    with _trusting_the_head():
        return model.fit(X, groups=groups)


@contextmanager
def _trusting_the_head() -> Iterator[None]:
    """It has been checked against the network, and its classes are in the network's order."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The head|classes=.* is not sorted")
        yield


def _find_shortcuts(plan: ExplanationPlan, X: LayerStack) -> Shortcuts | None:
    known = np.flatnonzero(plan.truth >= 0)
    if len(known) < FEWEST_UNITS or np.ptp(plan.truth[known]) == 0:
        if len(known):
            warn(
                f"The mistakes are not studied. That needs {FEWEST_UNITS} inputs with a true "
                "class, and more than one class among them."
            )
        return None
    (weight, bias), truth, X = plan.anatomy.head, plan.truth[known], X[known]
    reached = np.arange(len(plan.classes))
    if len(weight) > 2:
        # Of a thousand classes, most have no part in these inputs.
        answers = (X[plan.anatomy.head_input.layers] @ weight.T + bias).argmax(axis=1)
        reached = np.union1d(truth, answers)
        weight, bias = weight[reached], bias[reached]
    with _trusting_the_head():
        return find_shortcuts(
            (weight, bias),
            X,
            plan.classes[truth],
            classes=plan.classes[reached],
            concept_types=plan.concept_types,
            groups=None if plan.groups is None else plan.groups[known],
            random_state=plan.seed,
        )


def _ranked(
    rules: Rules, model: AnyCBMClassifier, held: LayerStack, labels: pd.DataFrame
) -> pd.DataFrame:
    continuous = detour_of(model).schema.continuous
    aucs = concordance(model.transform(held).T, labels.to_numpy().T, continuous)
    read = pd.DataFrame({"concept": model.concept_names_, "read_auc": aucs})
    unused = read[~read["concept"].isin(rules.concepts["concept"])]
    used = rules.concepts.astype({"class": object}).merge(read)
    parts = [part for part in (used, unused.assign(importance=0.0)) if len(part)]
    return pd.concat(parts, ignore_index=True).reindex(columns=used.columns)


def _given(
    plan: ExplanationPlan, model: AnyCBMClassifier, table: pd.DataFrame, order: list[str]
) -> Given:
    extractor, inputs = plan.extractor, plan.inputs

    @cache
    def maps(row: int) -> Locations:
        # The pass over all inputs has given the warnings.
        with warnings.catch_warnings(action="ignore"):
            return locate(
                model,
                extractor.module,
                [inputs.exhibits.source(row)],
                tokenizer=extractor.tokenizer,
                processor=extractor.processor,
                grid=CASE_GRID,
                batch_size=extractor.batch_size,
                verbose=False,
            )

    groups = np.arange(len(inputs)) if plan.groups is None else plan.groups
    cards = cards_for(table, detour_of(model).schema, order, inputs.exhibits, groups)
    return Given(table, cards, maps if _reader(plan) else None)


def _findings(
    plan: ExplanationPlan,
    stack: LayerStack,
    model: AnyCBMClassifier,
    concepts: Concepts,
    labels: pd.DataFrame,
    ranked: pd.DataFrame,
    rules: Rules,
    shortcuts: Shortcuts | None,
    stage: Path | None,
) -> Findings:
    probabilities = model.intervene_proba(stack, {}, residual="keep")
    answers, exhibits = (
        findings.Predictions(plan.classes, probabilities, plan.truth),
        plan.inputs.exhibits,
    )
    cases = [
        findings.describe_case(row, kind, model, stack, concepts, answers, exhibits)
        for row, kind in findings.choose_cases(answers, plan.split[1]).items()
    ]
    mistakes = []
    if shortcuts is not None:
        mistakes = findings.find_mistakes(shortcuts, labels, concepts, answers, exhibits)
    return Findings(
        model_name=huggingface.name_of(plan.extractor.module),
        inputs=counted(len(stack), plan.inputs.noun),
        layer=plan.anatomy.layer,
        concepts=ranked,
        cards=concepts.cards,
        n_left_out=concepts.n_left_out if isinstance(concepts, Found) else None,
        rules=rules,
        cases=cases,
        accuracy=np.nan if shortcuts is None else shortcuts.score,
        mistakes=mistakes,
        commands=next_steps(plan.records[0], _options_as_code(plan), is_saved=stage is not None),
        cautions=() if shortcuts is None else shortcuts.cautions,
    )


def _reader(plan: ExplanationPlan) -> str | None:
    if plan.extractor.tokenizer is not None:
        return "tokenizer"
    return None if plan.extractor.processor is None else "processor"


def _options_as_code(plan: ExplanationPlan) -> dict[str, str]:
    reader, pool = _reader(plan), plan.anatomy.head_input.pool
    options = {} if reader is None else {reader: reader}
    if pool != "mean":
        options["pool"] = f'"{pool}"'
    if plan.extractor.batch_size == 1:
        options["batch_size"] = "1"
    return options
