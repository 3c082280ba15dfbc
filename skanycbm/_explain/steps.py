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
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from skanycbm._anycbm.classifier import AnyCBMClassifier
from skanycbm._anycbm.estimator import AnyCBM, detour_of
from skanycbm._anycbm.regressor import AnyCBMRegressor
from skanycbm._anycbm.rules.result import Rules
from skanycbm._anycbm.rules.study import FEWEST_UNITS, class_rules, split_rows
from skanycbm._blackbox.extraction.extractor import Extractor, Wanted
from skanycbm._blackbox.head.anatomy import Anatomy, Head
from skanycbm._blackbox.model import Model
from skanycbm._blackbox.running.outputs import CLASSES
from skanycbm._data.files.staging import staged_folder
from skanycbm._data.folds import make_rng, units_of
from skanycbm._data.stack import LayerStack
from skanycbm._explain import folder
from skanycbm._explain.concepts import DictionaryConcepts, GivenConcepts, cards_for, find_concepts
from skanycbm._explain.extraction import Extracted, extract
from skanycbm._explain.findings import Answers, find_cases, find_mistakes
from skanycbm._explain.model_inputs import ModelInputs, for_extraction
from skanycbm._explain.result import Explanation, Findings
from skanycbm._messages.progress import ProgressBar, progress
from skanycbm._messages.wording import counted, warn
from skanycbm._numerics.stats.ranking import concordance
from skanycbm._shortcuts.finding.result import Shortcuts
from skanycbm._shortcuts.finding.study import find_shortcuts

STEPS = "Finding concepts", "Fitting the bottleneck", "Fitting rules", "Studying cases"


@dataclass(frozen=True)
class ExplanationPlan:
    """The checked arguments of `explain_model`."""

    model: Model
    extractor: Extractor
    inputs: ModelInputs
    anatomy: Anatomy
    task: str
    names: np.ndarray
    """Of the classes, or else of the outputs."""
    truth: np.ndarray
    """As `read_y` gives it."""
    groups: np.ndarray | None
    ids: np.ndarray | None
    table: pd.DataFrame | None
    concept_types: Any
    n_concepts: int | str
    candidates: pd.DataFrame | None
    seed: int

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """The lines of the folder's file of inputs."""
        truth = self.truth if self.task == CLASSES else np.full(len(self.truth), -1)
        return folder.input_records(self.inputs.exhibits, self.names.tolist(), truth)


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
    extracted = _extract(plan, stage)
    stack, tokens, head, run = extracted
    extractor, inputs, layer = plan.extractor, plan.inputs, plan.anatomy.layer
    groups, cautions = _with_copies(plan.groups, run.keys)
    # It is the one that `class_rules` makes with the same seed.
    fit, held = split_rows(len(stack), groups, make_rng(plan.seed), "inputs")
    look = {"bar_format": "{desc}{n} of {total} steps done [{elapsed}]"}
    with progress("", extractor.verbose, total=len(STEPS), **look) as bar:
        bar.set_description(STEPS[0])
        learnt, table = None, plan.table
        if table is None:
            rows = LayerStack(stack, names=[layer]) if tokens is None else tokens
            learnt = find_concepts(
                rows, inputs, plan.n_concepts, plan.candidates, groups, plan.seed
            )
            table = learnt.table
        stack = LayerStack(stack, concepts=table)

        _advance(bar)
        model = _bottleneck(plan, extracted.to_logits)
        with _trusting_the_head():
            model.fit(stack[fit], groups=None if groups is None else groups[fit])

        _advance(bar)
        rules = _named(class_rules(model, stack, groups=groups, random_state=plan.seed), plan)
        # Equal rows of a table may be separate samples, which the study tells by their classes.
        units = plan.groups if inputs.table is not None else groups
        shortcuts = _find_shortcuts(plan, extracted.to_logits, stack, units)
        cautions += () if shortcuts is None else shortcuts.cautions

        _advance(bar)
        schema = detour_of(model).schema
        labels = pd.DataFrame(schema.encode(table), columns=model.concept_names_)
        ranked = _ranked(rules, model, stack[held], labels.iloc[held])
        concepts: DictionaryConcepts | GivenConcepts | None = learnt
        if concepts is None:
            cards = cards_for(labels, schema, ranked["concept"].tolist(), inputs.exhibits, groups)
            concepts = GivenConcepts(cards, model, extractor, inputs.exhibits)
        answers = Answers(plan.task, plan.names, run.outputs, plan.truth, concepts)
        _, firsts = np.unique(run.keys[held], return_index=True)
        findings = Findings(
            model_name=plan.model.name,
            inputs=counted(len(stack), inputs.noun),
            layer=layer,
            concepts=ranked,
            cards=concepts.cards,
            n_left_out=None if learnt is None else learnt.n_left_out,
            rules=rules,
            cases=find_cases(answers, model, stack, held[np.sort(firsts)]),
            accuracy=np.nan if shortcuts is None else shortcuts.score,
            mistakes=[] if shortcuts is None else find_mistakes(answers, shortcuts, labels),
            commands=folder.next_steps(
                plan.records[0], _reading(extractor, head), is_saved=stage is not None
            ),
            cautions=cautions,
            task=plan.task,
            is_task_assumed=not (plan.model.hints.task or plan.model.hints.stated),
            has_head=head is not None,
            error=answers.error,
        )
        bar.update()
    dictionary = None if learnt is None else learnt.dictionary
    results = ranked, stack, tokens, dictionary, model, rules, shortcuts, findings
    explanation = Explanation(*results, cautions=cautions)
    return replace(explanation, model=None, rules=None) if head is None else explanation


def _advance(bar: ProgressBar) -> None:
    bar.set_description(STEPS[bar.n + 1], refresh=False)
    bar.update()
    bar.refresh()


def _extract(plan: ExplanationPlan, stage: Path | None) -> Extracted:
    tokens = None
    if plan.anatomy.has_tokens and plan.table is None:
        path = None if stage is None else stage / folder.TOKENS
        tokens = Wanted(plan.anatomy.layer, "tokens", path)
    inputs = for_extraction(plan.inputs.values, plan.extractor)
    hints = plan.model.hints._replace(task=plan.task)
    return extract(plan.extractor, inputs, plan.anatomy, hints, plan.ids, tokens)


def _with_copies(groups: np.ndarray | None, keys: np.ndarray) -> tuple[Any, tuple[str, ...]]:
    """The `groups`, joined wherever the model read inputs alike, or a caution if too few remain."""
    copies = pd.factorize(keys)[0]
    if copies.max() + 1 == len(copies):
        return groups, ()
    units = units_of(len(copies), groups)
    links = coo_array((np.ones(len(units)), (units, len(units) + copies)), (2 * len(units),) * 2)
    joined = units_of(len(units), connected_components(links, directed=False)[1][units])
    if joined.max() + 1 >= FEWEST_UNITS:
        return joined, ()
    return groups, (
        f"Only {copies.max() + 1} of the {len(copies):,} inputs are distinct, so the held-out ones "
        "repeat those that were fitted on. Every figure holds for these very inputs alone.",
    )


def _bottleneck(plan: ExplanationPlan, head: tuple[np.ndarray, np.ndarray]) -> AnyCBM:
    options = {"layer": plan.anatomy.layer, "concept_types": plan.concept_types}
    if plan.task == CLASSES:
        return AnyCBMClassifier(head, classes=plan.names, random_state=plan.seed, **options)
    return AnyCBMRegressor(head, random_state=plan.seed, **options)


def _named(rules: Rules, plan: ExplanationPlan) -> Rules:
    """A regressor knows its outputs only by their positions."""
    if plan.task == CLASSES:
        return rules
    parts = {name: getattr(rules, name) for name in ("table", "classes", "concepts")}
    for name, part in parts.items():
        parts[name] = part.assign(**{"class": plan.names[part["class"].to_numpy(int)]})
    return replace(rules, **parts)


def _reading(extractor: Extractor, head: Head | None) -> list[str] | None:
    """The arguments with which `extract_layers` gets the head's input for some `versions`."""
    if head is None:
        return None
    reader = extractor.reader
    arguments = ["net", "versions" if reader else "[versions]", "model.target_layer_"]
    if reader:
        arguments.append(f"{reader}={reader}")
    if head.input.pool != "mean":
        arguments.append(f'pool="{head.input.pool}"')
    if extractor.max_length is not None:
        arguments.append(f"max_length={extractor.max_length}")
    return arguments


@contextmanager
def _trusting_the_head() -> Iterator[None]:
    """It has been checked against the network, and its classes are in the network's order."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The head|classes=.* is not sorted")
        yield


def _find_shortcuts(
    plan: ExplanationPlan, head: tuple[np.ndarray, np.ndarray], X: LayerStack, groups: Any
) -> Shortcuts | None:
    if plan.task != CLASSES:
        return None
    known = np.flatnonzero(plan.truth >= 0)
    if len(known) < FEWEST_UNITS or np.ptp(plan.truth[known]) == 0:
        if len(known):
            warn(
                f"The mistakes are not studied. That needs {FEWEST_UNITS} inputs with a true "
                "class, and more than one class among them."
            )
        return None
    (weight, bias), truth, X = head, plan.truth[known], X[known]
    reached = np.arange(len(plan.names))
    if len(weight) > 2:
        # Of a thousand classes, most have no part in these inputs.
        answers = (X[X.names[-1]] @ weight.T + bias).argmax(axis=1)
        reached = np.union1d(truth, answers)
        weight, bias = weight[reached], bias[reached]
    with _trusting_the_head():
        return find_shortcuts(
            (weight, bias),
            X,
            plan.names[truth],
            classes=plan.names[reached],
            task=CLASSES,
            concept_types=plan.concept_types,
            groups=None if groups is None else groups[known],
            random_state=plan.seed,
        )


def _ranked(rules: Rules, model: AnyCBM, held: LayerStack, labels: pd.DataFrame) -> pd.DataFrame:
    continuous = detour_of(model).schema.continuous
    aucs = concordance(model.transform(held).T, labels.to_numpy().T, continuous)
    read = pd.DataFrame({"concept": model.concept_names_, "read_auc": aucs})
    unused = read[~read["concept"].isin(rules.concepts["concept"])]
    used = rules.concepts.astype({"class": object}).merge(read)
    parts = [part for part in (used, unused.assign(importance=0.0)) if len(part)]
    return pd.concat(parts, ignore_index=True).reindex(columns=used.columns)
