"""The report of `explain_model`. It opens on its findings, and says what it does not know."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from skanycbm._anycbm.rules import report as rules_report
from skanycbm._blackbox.running.outputs import CLASSES, LABELS, QUANTITIES
from skanycbm._discovery.dictionary.report import HOW_TO_READ
from skanycbm._explain.result import ExplainedCase, Findings
from skanycbm._report.marks import Bar, Card, MarkedPicture
from skanycbm._report.page import Page, Section

N_LEADING, MOST_RULES = 6, 30

LEANS = (
    "These concepts weigh most in short rules that were fitted to the model's outputs. If one "
    "should not matter for the task, such as a stock phrase, a watermark or a background, the "
    "model may have a shortcut."
)
CASES = {
    CLASSES: (
        "Each case splits the model's lead over its second choice into parts that add up. Blue "
        "speaks for its answer, and orange against. The numbers are log-odds: 0 is a tie, and 3 is "
        "about 20 to 1."
    ),
    LABELS: (
        "Each case splits the log-odds of one label into parts that add up. Blue speaks for the "
        "label, and orange against. At 0 it is a tie, and 3 is about 20 to 1."
    ),
    QUANTITIES: (
        "Each case splits one output into parts that add up. Blue raises it, and orange lowers it."
    ),
}
UNEXPLAINED = "What the concepts do not account for is shown as unexplained."
ASSUMED = {
    CLASSES: "the scores of classes, of which it picks one",
    LABELS: "the scores of labels, each of which holds or not by itself",
    QUANTITIES: "quantities",
}
NO_HEAD = (
    "No single linear layer gives this model's outputs, so it has no concept bottleneck to "
    "correct. The rules that this report quotes were fitted to its outputs only to rank the "
    "concepts, and are not kept."
)
MISTAKES = (
    "Among inputs with the same true answer, the model's output goes with these concepts, and it "
    "is wrong more often on one side. They are the worst of many comparisons, so expect smaller "
    "gaps on new inputs."
)
NO_MISTAKES = "No concept was found to go with them, which does not show that none does."
NO_TRUTH = "The true answers were not given. With them, this part shows {} the model goes wrong."
UNSTUDIED = {
    CLASSES: (
        "The model is wrong for {:.1%} of the inputs whose true answer is known. Those are too "
        "few, or too alike in their class, to study what goes with that."
    ),
    LABELS: (
        "The model gets {:.1%} of the known labels wrong. What goes with that is studied only for "
        "models that pick one class."
    ),
    QUANTITIES: (
        "The model misses the known values by {:.3g} on average. What goes with that is studied "
        "only for models that pick one class."
    ),
}
DISCOVERED = (
    "The concepts and their names are model-labelled. No person has checked them, and a name may "
    "not be what the concept means, so trust the examples over the name."
)
GIVEN = (
    "The concepts come from the table that was given. If a model labelled it, they are that "
    "model's opinion. The layer reads each from whatever goes with it, which need not be what its "
    "name says."
)
LIMITS = (
    "Rules and effects are not causes. A concept that only comes along with what the model uses "
    "looks the same here. To be sure, edit inputs so that only the concept changes.",
    "Agreement with the model does not validate a name. Random directions often agree as well.",
    "All of this holds for inputs like these, and for the concepts at hand. The model may use "
    "something that is not among them.",
)


def page(findings: Findings, cautions: Sequence[str]) -> Page:
    cards = _with_readings(findings)
    verdict = rules_report.verdict(findings.rules)

    def bar(concept: str, weight: float) -> Bar:
        examples = cards[concept].examples if concept in cards else ()
        first = examples[0][1][0] if examples else None
        return Bar(concept, weight, first if isinstance(first, MarkedPicture) else None, concept)

    limits = [GIVEN if findings.n_left_out is None else DISCOVERED, *LIMITS, *cautions]
    if findings.is_task_assumed:
        limits.append(
            "The model does not say what its outputs are. They were taken as "
            f"{ASSUMED[findings.task]}. If that is wrong, give the task."
        )
    rules = rules_report.section(findings.rules, [verdict], MOST_RULES, bar)
    cases = [_case(case, findings.task) for case in findings.cases]
    sections = [
        Section("What it leans on most", [LEANS], cards=leading(findings)),
        rules if findings.has_head else Section("No bottleneck", [NO_HEAD]),
        Section("A few cases", [f"{CASES[findings.task]} {UNEXPLAINED}"], cards=cases),
        _mistakes(findings),
        Section("What this report does not know", items=limits),
        Section("Next steps", commands=findings.commands),
        Section("All concepts", _about_concepts(findings), cards=list(cards.values())),
    ]
    title = f"What does {findings.model_name} base its answers on?"
    return Page(title, _lead(findings), sections, has_contents=True)


def _lead(findings: Findings) -> str:
    first, rules = findings.concepts.query("importance > 0").head(3), findings.rules
    lines = first.to_dict("records")
    names = [f"“{line['concept']}” ({_side(line, findings.task)})" for line in lines]
    lead = f"On {findings.inputs}, no concept was found that its answers go with."
    if names:
        lead = f"On {findings.inputs}, its answers go most with {'; '.join(names)}."
    if findings.task != CLASSES:
        return (
            f"{lead} Short rules of concepts imitate it with an R² of {rules.fidelity:.2f}, and "
            f"rules of random directions with {rules.random_fidelity:.2f}."
        )
    return (
        f"{lead} Short rules of concepts give its answer {rules.fidelity:.0%} of the time, and "
        f"rules of random directions {rules.random_fidelity:.0%}."
    )


def _side(line: Mapping[str, Any], task: str) -> str:
    against, in_favour = ("lower", "higher") if task == QUANTITIES else ("against", "for")
    side = in_favour if line["weight"] > 0 else against
    is_numbered = task != CLASSES and not isinstance(line["class"], str)
    return f"{side} {'output ' if is_numbered else ''}{line['class']}"


def leading(findings: Findings) -> list[Card]:
    cards, first = [], findings.concepts.query("importance > 0").head(N_LEADING)
    verb = "Goes with" if findings.task == QUANTITIES else "Speaks"
    shift = {CLASSES: "{:.0%}", LABELS: "{:.2f} in log-odds", QUANTITIES: "{:.3g}"}[findings.task]
    for rank, line in enumerate(first.to_dict("records"), 1):
        card, side = findings.cards[line["concept"]], _side(line, findings.task)
        moves = f"{verb} {side}, and shifts the rules by {shift.format(line['importance'])}."
        cards.append(replace(card, title=f"{rank}. {card.title}", facts=f"{moves} {card.facts}"))
    return cards


def _with_readings(findings: Findings) -> dict[str, Card]:
    """The concepts that matter most come first."""
    cards = {}
    for name, auc in zip(findings.concepts["concept"], findings.concepts["read_auc"], strict=True):
        if card := findings.cards.get(name):
            read = "reading unchecked" if pd.isna(auc) else f"read at {auc:.2f}"
            cards[name] = replace(card, facts=f"{card.facts} · {read}", anchor=name)
    return cards


def _about_concepts(findings: Findings) -> list[str]:
    told = [] if findings.n_left_out is None else list(HOW_TO_READ[:2])
    told.append(
        f"Rules and cases read each concept from the mean of the layer {findings.layer}. “Read at” "
        "says how well, on held-out inputs: it is a ROC AUC, for which 0.5 is chance and 1 is "
        f"perfect. The median is {findings.concepts['read_auc'].median():.2f}."
    )
    if findings.n_left_out:
        told.append(
            f"Left out are {findings.n_left_out} more, which are too rare to check, repeat another "
            "concept, are the same in every input, or are only punctuation or a position."
        )
    if len(findings.cards) < len(findings.concepts):
        told.append(f"Shown are {len(findings.cards)} of the {len(findings.concepts):,} concepts.")
    return told


def _case(case: ExplainedCase, task: str) -> Card:
    bars = list(case.bars)
    if len(case.others):
        bars.append(Bar(f"The {len(case.others)} other concepts", case.others.sum()))
    bars += [Bar("An average input", case.base), Bar("Unexplained", case.residual)]
    total, truth = sum(bar.value for bar in bars), case.truth
    if task == CLASSES:
        facts = f"{case.probability:.0%} sure. Its lead over {case.versus} is {total:.2f}."
    elif task == LABELS:
        facts = f"Its probability is {case.probability:.0%}, and its log-odds are {total:.2f}."
        truth = "yes" if case.truth == 1 else "no"
    else:
        facts, truth = f"The model gives {total:.4g}.", f"{case.truth:.4g}"
    note = f"The true answer is {truth}." if case.kind in ("Mistaken", "Furthest off") else ""
    shown = [("", [case.shown])]
    return Card(f"{case.kind}: {case.answer}", facts, shown, note, text_length=500, bars=bars)


def _mistakes(findings: Findings) -> Section:
    heading = "What goes with its mistakes"
    if pd.isna(findings.accuracy):
        if pd.isna(findings.error):
            return Section(
                heading, [NO_TRUTH.format("where" if findings.task == CLASSES else "how far")]
            )
        return Section(heading, [UNSTUDIED[findings.task].format(findings.error)])
    right = (
        f"The model is right for {findings.accuracy:.1%} of the inputs whose true answer is known."
    )
    if not findings.mistakes:
        return Section(heading, [right if findings.accuracy == 1 else f"{right} {NO_MISTAKES}"])
    cards = []
    for mistake in findings.mistakes:
        side, other = ("with", "without") if mistake.value else ("without", "with")
        facts = (
            f"Right for {mistake.accuracy:.0%} of {mistake.n:,} such inputs, and for "
            f"{mistake.other_accuracy:.0%} of the {mistake.other_n:,} {other} it."
        )
        title = f"Truly {mistake.label}, {side} “{mistake.concept}”"
        cards.append(Card(title, facts, [("Mistakes", mistake.shown)], text_length=200))
    return Section(heading, [f"{right} {MISTAKES}"], cards=cards)
