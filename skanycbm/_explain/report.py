"""The report of `explain_model`. It opens on its findings, and says what it does not know."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from skanycbm._anycbm.rules import report as rules_report
from skanycbm._discovery.dictionary.report import HOW_TO_READ
from skanycbm._explain.result import ExplainedCase, Findings
from skanycbm._report.marks import Bar, Card, MarkedPicture
from skanycbm._report.page import Section, render

N_LEADING, MOST_RULES = 6, 30

LEANS = (
    "These concepts shift the probabilities of the rules below the most. If one should not "
    "matter for the task, such as a stock phrase, a watermark or a background, the model may have "
    "a shortcut."
)
CASES = (
    "Each case splits the model's lead over its second choice into parts that add up. Blue speaks "
    "for its answer, and orange against. The numbers are log-odds: 0 is a tie, and 3 is about 20 "
    "to 1. What the concepts do not account for is shown as unexplained."
)
MISTAKES = (
    "Among inputs with the same true answer, the model's output goes with these concepts, and it "
    "is wrong more often on one side. They are the worst of many comparisons, so expect smaller "
    "gaps on new inputs."
)
NO_MISTAKES = "No concept was found to go with them, which does not show that none does."
NO_TRUTH = "The true answers were not given. With them, this part shows where the model goes wrong."
FOUND = (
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


def page(found: Findings) -> str:
    cards = _with_readings(found)
    verdict = rules_report.verdict(found.rules.summary, found.rules.metric, found.rules.n_held_out)

    def bar(concept: str, weight: float) -> Bar:
        examples = cards[concept].examples if concept in cards else ()
        first = examples[0][1][0] if examples else None
        return Bar(concept, weight, first if isinstance(first, MarkedPicture) else None, concept)

    limits = [GIVEN if found.n_left_out is None else FOUND, *LIMITS, *found.cautions]
    sections = [
        Section("What it leans on most", [LEANS], cards=leading(found)),
        rules_report.section(found.rules.table, found.rules.classes, [verdict], MOST_RULES, bar),
        Section("A few cases", [CASES], cards=[*map(_case, found.cases)]),
        _mistakes(found),
        Section("What this report does not know", items=limits),
        Section("Next steps", commands=found.commands),
        Section("All concepts", _about_concepts(found), cards=list(cards.values())),
    ]
    title = f"What does {found.model_name} base its answers on?"
    return render(title, _lead(found), sections, (), has_contents=True)


def _lead(found: Findings) -> str:
    first = found.concepts.query("importance > 0").head(3)
    names = [f"“{line['concept']}” ({_side(line)})" for line in first.to_dict("records")]
    lead = f"On {found.inputs}, no concept was found that its answers go with."
    if names:
        lead = f"On {found.inputs}, its answers go most with {'; '.join(names)}."
    return (
        f"{lead} Short rules of concepts give its answer {found.rules.fidelity:.0%} of the time, "
        f"and rules of random directions {found.rules.random_fidelity:.0%}."
    )


def _side(line: Mapping[str, Any]) -> str:
    return f"{'for' if line['weight'] > 0 else 'against'} {line['class']}"


def leading(found: Findings) -> list[Card]:
    cards = []
    for rank, line in enumerate(found.concepts.query("importance > 0").to_dict("records"), 1):
        if rank > N_LEADING:
            break
        own = found.cards[line["concept"]]
        moves = f"Speaks {_side(line)}, and shifts the rules by {line['importance']:.0%}."
        cards.append(replace(own, title=f"{rank}. {own.title}", facts=f"{moves} {own.facts}"))
    return cards


def _with_readings(found: Findings) -> dict[str, Card]:
    """The concepts that matter most come first."""
    cards = {}
    for name, auc in zip(found.concepts["concept"], found.concepts["read_auc"], strict=True):
        if own := found.cards.get(name):
            read = "reading unchecked" if pd.isna(auc) else f"read at {auc:.2f}"
            cards[name] = replace(own, facts=f"{own.facts} · {read}", anchor=name)
    return cards


def _about_concepts(found: Findings) -> list[str]:
    told = [] if found.n_left_out is None else list(HOW_TO_READ[:2])
    told.append(
        f"Rules and cases read each concept from the mean of the layer {found.layer}. “Read at” "
        "says how well, on held-out inputs: it is a ROC AUC, for which 0.5 is chance and 1 is "
        f"perfect. The median is {found.concepts['read_auc'].median():.2f}."
    )
    if found.n_left_out:
        told.append(
            f"Left out are {found.n_left_out} more, which are too rare to check, repeat another "
            "concept, or are only punctuation or a position."
        )
    if len(found.cards) < len(found.concepts):
        told.append(f"Shown are {len(found.cards)} of the {len(found.concepts):,} concepts.")
    return told


def _case(case: ExplainedCase) -> Card:
    bars = list(case.bars)
    if len(case.others):
        bars.append(Bar(f"The {len(case.others)} other concepts", case.others.sum()))
    bars += [Bar("An average input", case.base), Bar("Unexplained", case.residual)]
    facts = (
        f"{case.probability:.0%} sure. Its lead over {case.versus} is "
        f"{sum(bar.value for bar in bars):.2f}."
    )
    note = f"The true answer is {case.truth}." if case.kind == "Mistaken" else ""
    shown = [("", [case.shown])]
    return Card(f"{case.kind}: {case.answer}", facts, shown, note, text_length=500, bars=bars)


def _mistakes(found: Findings) -> Section:
    heading = "What goes with its mistakes"
    if pd.isna(found.accuracy):
        return Section(heading, [NO_TRUTH])
    right = f"The model is right for {found.accuracy:.1%} of the inputs whose true answer is known."
    if not found.mistakes:
        return Section(heading, [right if found.accuracy == 1 else f"{right} {NO_MISTAKES}"])
    cards = []
    for own in found.mistakes:
        side, other = ("with", "without") if own.value else ("without", "with")
        facts = (
            f"Right for {own.accuracy:.0%} of {own.n:,} such inputs, and for "
            f"{own.other_accuracy:.0%} of the {own.other_n:,} {other} it."
        )
        title = f"Truly {own.label}, {side} “{own.concept}”"
        cards.append(Card(title, facts, [("Mistakes", own.shown)], text_length=200))
    return Section(heading, [f"{right} {MISTAKES}"], cards=cards)
