"""The steps of `explain_model`: run the model, find concepts, test them by edits, and report."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from skanycbm._anycbm.rules.study import FEWEST_UNITS
from skanycbm._blackbox.model import Model
from skanycbm._blackbox.running.outputs import Run, read_outputs
from skanycbm._data.copies import with_copies
from skanycbm._data.files.staging import staged_folder
from skanycbm._data.folds import make_rng, units_of
from skanycbm._data.rows import Rows
from skanycbm._data.stack import LayerStack, side_by_side
from skanycbm._editing.checking.study import answers_with_names, with_truth
from skanycbm._editing.checking.versions import Inputs
from skanycbm._explain import folder
from skanycbm._explain.answers import Answers
from skanycbm._explain.bottleneck import fit_bottleneck, study_shortcuts
from skanycbm._explain.concepts import Concepts, Sample, columns_of, frequent_words, given_concepts
from skanycbm._explain.discovery import find_concepts
from skanycbm._explain.findings import investigate
from skanycbm._explain.model_inputs import TEXT, ModelInputs
from skanycbm._explain.passes import Passes, run_all
from skanycbm._explain.result import Explanation
from skanycbm._messages.progress import progress
from skanycbm._messages.wording import counted

if TYPE_CHECKING:
    from skanycbm._blackbox.head.anatomy import Head
    from skanycbm._explain.extraction import Network

MOST_ROWS = 2000
"""Of more inputs, a sample is edited."""

OUTPUTS = "outputs"
"""The name of the layer that holds the model's outputs, where it has no head."""

OTHER = "another answer"


@dataclass(frozen=True)
class ExplanationPlan:
    """The checked arguments of `explain_model`."""

    model: Model
    reader: Model | None
    network: "Network | None"
    """Of the reader, or else of the model, if that has one."""
    inputs: ModelInputs
    y: Any
    groups: np.ndarray | None
    ids: np.ndarray | None
    table: pd.DataFrame | None
    concept_types: Any
    n_concepts: int | str
    candidates: pd.DataFrame | None
    max_passes: int
    command_line: str | None
    keywords: list[str]
    """The arguments, as Python, with which a check runs the same model."""
    verbose: bool | None
    seed: int


class _FirstPass(NamedTuple):
    stack: LayerStack
    tokens: LayerStack | None
    head: "Head | None"
    run: Run
    link: str | None
    """How the outputs were read. Those of a few edited inputs would not show it."""


def explain(plan: ExplanationPlan, path: Any, overwrite: bool) -> Explanation:
    if path is None:
        return _run_steps(plan, None)[0]
    path = Path(path).expanduser().resolve()
    with staged_folder(path, partial(folder.check_replaceable, overwrite=overwrite)) as stage:
        result, answers = _run_steps(plan, stage)
        folder.save(stage, result, folder.input_records(plan.inputs.exhibits, answers), path)
        if result.tokens is None:
            return result
        # Windows cannot rename a folder while a file in it is mapped.
        result = replace(result, tokens=None)
    return replace(result, tokens=LayerStack.open(path / folder.TOKENS))


def _run_steps(plan: ExplanationPlan, stage: Path | None) -> tuple[Explanation, Answers]:
    from skanycbm._explain import report

    stack, tokens, head, run, link = _run_once(plan, stage)
    inputs, answers = _as_far_as_read(plan), _answers(plan, run)
    groups, cautions = _held_together(plan.groups, run.keys)
    rows = make_rng(plan.seed).permutation(len(inputs))[:MOST_ROWS]
    sample = Sample(inputs, answers.run, units_of(len(inputs), groups), rows)

    concepts = _concepts(plan, sample, stack, tokens, groups)
    stack = LayerStack(stack, concepts=concepts.table)

    with progress("Editing", plan.verbose, total=plan.max_passes, unit="pass") as bar:
        passes = Passes(plan.model, inputs.given, answers.run, link, plan.max_passes, bar)
        findings = investigate(passes, sample, concepts, answers, plan.seed)
        bar.total = bar.n

    bottleneck = shortcuts = None
    if head is not None:
        linear, types = (head.weight, head.bias), plan.concept_types
        bottleneck = fit_bottleneck(linear, stack, answers, groups, plan.seed, types)
        # Equal rows of a table may be separate samples, which the study tells by their classes.
        units = plan.groups if inputs.table is not None else groups
        shortcuts = study_shortcuts(linear, stack, answers, units, plan.seed, types)

    cautions = (*report.limits_of_reading(plan), *cautions, *report.limits_of_truth(answers))
    table = findings.tabulated(answers.run, bottleneck)
    story = report.Story(plan, answers, concepts, findings, bottleneck, table, stage is not None)
    scope = f"{counted(len(table), 'concept')}, on {counted(len(inputs), inputs.noun)}"
    result = Explanation(
        table,
        stack=stack,
        tokens=tokens,
        dictionary=concepts.dictionary,
        model=bottleneck and bottleneck.model,
        rules=bottleneck and bottleneck.rules,
        shortcuts=shortcuts,
        edits=findings.edits,
        _editor=concepts.editor,
        _subject=f"{counted(len(findings.edits), 'cause')} among {scope}",
        _leading=report.leading(story),
        _report=report.page(story),
        cautions=cautions,
    )
    return result, answers


def _as_far_as_read(plan: ExplanationPlan) -> ModelInputs:
    """Editing the rest of a long text would take most of the time, and change nothing."""
    if (tokenising := plan.model.tokenising) is None:
        return plan.inputs
    return replace(plan.inputs, given=Inputs([*map(tokenising.clipped, plan.inputs.given.values)]))


def _answers(plan: ExplanationPlan, run: Run) -> Answers:
    run, truth = with_truth(plan.model, run, plan.y, Rows(len(plan.inputs)))
    # An edit may get an answer that no input got. A single answer has a class for that already.
    has_one_answer = plan.y is None and not run.outputs[:, -1].any()
    if answers_with_names(plan.model, run) and not has_one_answer:
        run = run._replace(outputs=np.pad(run.outputs, ((0, 0), (0, 1))), names=[*run.names, OTHER])
    return Answers(run, truth)


def _run_once(plan: ExplanationPlan, stage: Path | None) -> _FirstPass:
    """A network that is the model gives its layers and its outputs in one pass."""
    stack = tokens = head = scored = None
    if plan.network is not None:
        path = None if stage is None else stage / folder.TOKENS
        stack, tokens, head, scored = plan.network.extract(
            plan.inputs, plan.ids, path, wants_tokens=plan.table is None
        )
    scores, keys = scored or run_all(plan.model, plan.inputs.given)
    run = read_outputs(scores, keys, plan.model.hints)
    if stack is None or head is None:
        outputs = LayerStack({OUTPUTS: run.outputs.astype(np.float32)}, ids=plan.ids)
        stack = outputs if stack is None else side_by_side(stack, outputs)
    link = scores.link if scores.are_names or scores.are_shares else "logits"
    return _FirstPass(stack, tokens, head, run, link)


def _concepts(
    plan: ExplanationPlan, sample: Sample, stack: LayerStack, tokens: LayerStack | None, groups: Any
) -> Concepts:
    if plan.table is not None:
        return given_concepts(plan.table, plan.concept_types, sample)
    if plan.network is not None:
        X = LayerStack(stack, names=stack.names[:1]) if tokens is None else tokens
        return find_concepts(X, sample, plan.n_concepts, plan.candidates, groups, plan.seed)
    if plan.inputs.noun == TEXT:
        return frequent_words(sample, plan.n_concepts)
    return columns_of(sample)


def _held_together(groups: np.ndarray | None, keys: np.ndarray) -> tuple[Any, tuple[str, ...]]:
    """The `groups`, joined wherever the model read inputs alike, or a caution if too few remain."""
    if (n_distinct := len(set(keys))) == len(keys):
        return groups, ()
    if (joined := with_copies(groups, keys)).max() + 1 >= FEWEST_UNITS:
        return joined, ()
    return groups, (
        f"Only {n_distinct:,} of the {len(keys):,} inputs are distinct, so the held-out ones "
        "repeat those that were fitted on. Every figure holds for these very inputs alone.",
    )
