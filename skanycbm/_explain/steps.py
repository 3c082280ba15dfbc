"""The steps of `explain_model`, each a call of one of the package's public pieces."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._anycbm.classifier import AnyCBMClassifier
from skanycbm._anycbm.estimator import detour_of
from skanycbm._anycbm.rules.result import Rules
from skanycbm._anycbm.rules.study import FEWEST_UNITS, class_rules
from skanycbm._blackbox.extraction.extractor import Extractor, Wanted
from skanycbm._blackbox.head.anatomy import Anatomy
from skanycbm._blackbox.network import huggingface
from skanycbm._data.files.staging import staged_folder
from skanycbm._data.stack import LayerStack, side_by_side
from skanycbm._explain import folder
from skanycbm._explain.concepts import DictionaryConcepts, GivenConcepts, cards_for, find_concepts
from skanycbm._explain.findings import Answers, find_cases, find_mistakes
from skanycbm._explain.model_inputs import ModelInputs
from skanycbm._explain.result import Explanation, Findings
from skanycbm._messages.progress import ProgressBar, progress
from skanycbm._messages.wording import counted, warn
from skanycbm._numerics.linear.problem import Split
from skanycbm._numerics.stats.ranking import concordance
from skanycbm._shortcuts.finding.result import Shortcuts
from skanycbm._shortcuts.finding.study import find_shortcuts

STEPS = "Finding concepts", "Fitting the bottleneck", "Fitting rules", "Studying cases"


@dataclass(frozen=True)
class ExplanationPlan:
    """The checked arguments of `explain_model`."""

    extractor: Extractor
    inputs: ModelInputs
    anatomy: Anatomy
    classes: np.ndarray
    truth: np.ndarray
    """Positions in `classes`, and −1 where unknown."""
    groups: np.ndarray | None
    ids: np.ndarray | None
    table: pd.DataFrame | None
    concept_types: Any
    n_concepts: int | str
    candidates: pd.DataFrame | None
    seed: int
    split: Split
    """The one that `class_rules` makes with the same seed."""

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """The lines of the folder's file of inputs."""
        return folder.input_records(self.inputs.exhibits, self.classes.tolist(), self.truth)


def explain(plan: ExplanationPlan, path: Any, overwrite: bool) -> Explanation:
    if path is None:
        return _run_steps(plan, None)
    path = Path(path).expanduser().resolve()
    with staged_folder(path, partial(folder.check_replaceable, overwrite=overwrite)) as stage:
        result = _run_steps(plan, stage)
        folder.save(stage, result, plan.records, path)
        if result.tokens is None:
            return result
        # Windows cannot rename a folder while a file in it is mapped.
        result = replace(result, tokens=None)
    return replace(result, tokens=LayerStack.open(path / folder.TOKENS))


def _run_steps(plan: ExplanationPlan, stage: Path | None) -> Explanation:
    stack, tokens = _extract(plan, stage)
    extractor, inputs, anatomy, groups = plan.extractor, plan.inputs, plan.anatomy, plan.groups
    fit, held = plan.split
    look = {"bar_format": "{desc}{n} of {total} steps done [{elapsed}]"}
    with progress("", extractor.verbose, total=len(STEPS), **look) as bar:
        bar.set_description(STEPS[0])
        learnt, table = None, plan.table
        if table is None:
            rows = LayerStack(stack, names=[anatomy.layer]) if tokens is None else tokens
            learnt = find_concepts(
                rows, inputs, plan.n_concepts, plan.candidates, groups, plan.seed
            )
            table = learnt.table
        stack = LayerStack(stack, concepts=table)

        _advance(bar)
        model = AnyCBMClassifier(
            anatomy.head,
            classes=plan.classes,
            layer=anatomy.layer,
            concept_types=plan.concept_types,
            random_state=plan.seed,
        )
        with _trusting_the_head():
            model.fit(stack[fit], groups=None if groups is None else groups[fit])

        _advance(bar)
        rules = class_rules(model, stack, groups=groups, random_state=plan.seed)
        shortcuts = _find_shortcuts(plan, stack)

        _advance(bar)
        schema = detour_of(model).schema
        labels = pd.DataFrame(schema.encode(table), columns=model.concept_names_)
        ranked = _ranked(rules, model, stack[held], labels.iloc[held])
        concepts: DictionaryConcepts | GivenConcepts | None = learnt
        if concepts is None:
            cards = cards_for(labels, schema, ranked["concept"].tolist(), inputs.exhibits, groups)
            concepts = GivenConcepts(cards, model, extractor, inputs.exhibits)
        probabilities = model.intervene_proba(stack, {}, residual="keep")
        answers = Answers(plan.classes, probabilities, plan.truth, concepts)
        reading = extractor.reader, anatomy.head_input.pool, extractor.batch_size
        findings = Findings(
            model_name=huggingface.name_of(extractor.module),
            inputs=counted(len(stack), inputs.noun),
            layer=anatomy.layer,
            concepts=ranked,
            cards=concepts.cards,
            n_left_out=None if learnt is None else learnt.n_left_out,
            rules=rules,
            cases=find_cases(answers, model, stack, held),
            accuracy=np.nan if shortcuts is None else shortcuts.score,
            mistakes=[] if shortcuts is None else find_mistakes(answers, shortcuts, labels),
            commands=folder.next_steps(plan.records[0], *reading, is_saved=stage is not None),
            cautions=() if shortcuts is None else shortcuts.cautions,
        )
        bar.update()
    dictionary = None if learnt is None else learnt.dictionary
    results = ranked, stack, tokens, dictionary, model, rules, shortcuts, findings
    return Explanation(*results, cautions=tuple(findings.cautions))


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
        path = None if stage is None else stage / folder.TOKENS
        wanted["tokens"] = Wanted(anatomy.layer, "tokens", path)
    extracted = plan.extractor.run(plan.inputs.batches, list(wanted.values()), ids=plan.ids)
    stacks = dict(zip(wanted, extracted, strict=True))
    stack = side_by_side(stacks["mean"], stacks["head"]) if "mean" in stacks else stacks["head"]
    return stack, stacks.get("tokens")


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
