"""Explanations pickled before 0.4, which ranked by rules and kept their findings apart."""

from typing import Any, NamedTuple

from skanycbm._report.marks import Card
from skanycbm._report.page import Page, Section

UNPROVEN = (
    "This explanation is from before release 0.4. It shows what the answers go with, and tested no "
    "concept by edits. Explain the model again to learn which are causes."
)


class Findings:
    """It gets its attributes from the pickle."""


class ExplainedCase(NamedTuple):
    kind: str
    shown: Any
    answer: Any
    probability: float
    versus: Any
    truth: Any
    bars: Any
    others: Any
    base: float
    residual: float


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    from skanycbm._explain.report import N_LEADING, mistake_card

    findings, table = state.pop("_findings"), state["table"]
    cards = [findings.cards[name] for name in table["concept"] if name in findings.cards]
    cases = [
        Card(f"{case.kind}: {case.answer}", examples=[("", [case.shown])], bars=case.bars)
        for case in findings.cases
    ]
    sections = [
        Section("Concepts, by their weight in the rules", cards=cards, n_open=N_LEADING),
        Section("A few cases, with the concepts' effects in the bottleneck", cards=cases),
        Section("What goes with its mistakes", cards=[*map(mistake_card, findings.mistakes)]),
    ]
    title, cautions = f"What do {findings.model_name}'s answers go with?", tuple(findings.cautions)
    return state | {
        "edits": {},
        "cautions": cautions,
        "_editor": None,
        "_subject": f"{len(table)} concepts in {findings.layer!r}, on {findings.inputs}",
        "_leading": cards[:N_LEADING],
        "_report": Page(title, UNPROVEN, [part for part in sections if part.cards]),
        "_columns": table.columns.tolist(),
    }
