"""The report of `explain_model`. It opens on its proof, and says what it does not know."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from skanycbm._anycbm.rules import report as rules_report
from skanycbm._anycbm.rules.study import FEWEST_UNITS
from skanycbm._blackbox.running.outputs import CLASSES, LABELS, QUANTITIES
from skanycbm._discovery.dictionary.gallery import CARDS, SCORES
from skanycbm._editing.checking.study import answers_with_names
from skanycbm._explain import commands
from skanycbm._explain.answers import Answers
from skanycbm._explain.association import Mistake
from skanycbm._explain.bottleneck import Bottleneck
from skanycbm._explain.causes import CAUSE, GOES_WITH, RIDES_ALONG, UNTESTED, Mending
from skanycbm._explain.concepts import Concepts
from skanycbm._explain.findings import Discoveries
from skanycbm._explain.model_inputs import PICTURE, ROW, TEXT
from skanycbm._messages.wording import counted, percent
from skanycbm._report.marks import Card
from skanycbm._report.page import Page, Section

if TYPE_CHECKING:
    from skanycbm._explain.steps import ExplanationPlan

N_LEADING, N_OPEN, MOST_RULES = 6, 3, 30

UNKNOWN_WORDS = 0.05
"""The share of unknown tokens from which the report tells of them."""

NO_FAULT = "A cause need not be a fault. Ask of each whether it should matter for the task."
METHODS = {
    TEXT: (
        "A concept's words were deleted from texts that have them, and put into texts that lack "
        "them. The control deleted or put in as many other words of the same text."
    ),
    PICTURE: (
        "A concept's patches were covered with another picture's, and pasted onto pictures that "
        "lack them. The control used that mask with a like picture that lacks them."
    ),
    ROW: "A column was given another row's value. The control ran the same row again.",
}
TESTED = (
    "A cause moved the model clearly further than its control, on inputs that did not choose it."
)
REMOVALS = {
    TEXT: "Words of each text were deleted",
    PICTURE: "Parts of each picture were covered with another picture's",
    ROW: "Cells of each row gave way to their column's usual value",
}
PASSENGERS = (
    "These go with the answers, but their edits moved the model too little beyond a control to "
    "matter."
)
COMPANIONS = (
    "These have no place to edit, so they are untested as causes. One that only comes along with "
    "what the model uses looks the same here."
)
CASES = (
    "{} in turn, and the real model ran again. Marked are those that moved it most, and the bars "
    "say how the number above them changed."
)
SLICES = (
    "The model is wrong more often in these slices. They were chosen on some inputs, and the "
    "figures are from the others. A slice shows where it fails, and not why."
)
NO_TRUTH = "The true answers were not given. With them, this part shows where the model goes wrong."
ASSUMED = {
    CLASSES: "the scores of classes, of which it picks one",
    LABELS: "the scores of labels, each of which holds or not by itself",
    QUANTITIES: "quantities",
}
DISCOVERED = (
    "The concepts and their names are model-labelled. No person has checked them, so trust the "
    "examples over a name."
)
GIVEN = (
    "The concepts come from the table that was given. If a model labelled it, they are that "
    "model's opinion."
)
UNNATURAL = (
    "An edited input may be less natural than a real one, and a control makes up for only part of "
    "that."
)
SCOPE = (
    "All of this holds for inputs like these, and for the concepts at hand. The model may use "
    "something that is not among them."
)
NO_HEAD = (
    "No single linear layer gives this model's outputs, so it has no concept bottleneck to correct."
)


@dataclass(frozen=True)
class Story:
    """What the report tells. `table` is the explanation's."""

    plan: "ExplanationPlan"
    answers: Answers
    concepts: Concepts
    findings: Discoveries
    bottleneck: Bottleneck | None
    table: pd.DataFrame
    is_saved: bool

    def lines(self, verdict: str) -> dict[Any, dict[Any, Any]]:
        """Of the concepts that have a card."""
        table = self.findings.concepts
        is_wanted = table.index.isin(self.concepts.cards) & (table["verdict"] == verdict)
        return table[is_wanted].to_dict("index")


def page(story: Story) -> Page:
    """Without the cautions, which the explanation adds."""
    causes = [_cause(story, *pair) for pair in enumerate(story.findings.edits, 1)]
    passengers = [
        _brief(story, name, line)
        for name, line in story.lines(RIDES_ALONG).items()
        if line["is_clear"] and pd.notna(line["p_adjusted"])
    ]
    companions = [_brief(story, name, line) for name, line in story.lines(GOES_WITH).items()]
    how_removed = CASES.format(REMOVALS[story.plan.inputs.noun])
    galleries = [
        Section("Causes", cards=causes, n_open=N_LEADING),
        Section("What only rides along", [PASSENGERS], cards=passengers, n_open=N_OPEN),
        Section("What goes with its answers", [COMPANIONS], cards=companions, n_open=N_LEADING),
        Section("A few cases", [how_removed], cards=story.findings.cases, n_open=N_OPEN),
    ]
    steps = commands.next_steps(story)
    sections = [
        *(section for section in galleries if section.cards),
        _mistakes(story),
        *_rules(story),
        Section("How it was tested, and what it does not know", items=_limits(story)),
        *([Section("Next steps", commands=steps)] if steps else []),
        _all_concepts(story),
    ]
    title = f"What does {story.plan.model.name} base its answers on?"
    return Page(title, _lead(story), sections, has_contents=True)


def leading(story: Story) -> list[Card]:
    cards = story.concepts.cards
    return [cards[name] for name in story.table["concept"] if name in cards][:N_LEADING]


def _lead(story: Story) -> str:
    inputs = counted(len(story.plan.inputs), story.plan.inputs.noun)
    if causes := list(story.findings.edits):
        count = counted(len(causes), "cause")
        return f"On {inputs}, edits confirm {count} of its answers. {NO_FAULT}"
    if n_edited := int((story.table["n_edited"] > 0).sum()):
        n_open = int((story.table["verdict"] == UNTESTED).sum())
        tried = f"No cause was confirmed. On {inputs}, edits tried {counted(n_edited, 'concept')}."
        if n_open:
            return f"{tried} The inputs or the passes were too few to tell for {n_open}."
        return f"{tried} The model may use something else, or the inputs may be too few."
    reason = "too few passes were allowed" if story.concepts.editor else "nothing could be edited"
    lead = f"No cause was confirmed, since {reason}. On {inputs},"
    clear = story.findings.concepts.query("is_clear").head(N_OPEN).to_dict("index")
    if links := [f"“{name}” goes {_side(story, line)}" for name, line in clear.items()]:
        return f"{lead} {'; '.join(links)}."
    return f"{lead} no concept was found that its answers go with."


def _side(story: Story, line: dict[Any, Any]) -> str:
    run = story.answers.run
    name, rises = run.names[line["goes_with"]], line["correlation"] > 0
    if run.task == CLASSES:
        return f"with the answer {name}"
    if run.task == LABELS:
        return f"{'with' if rises else 'against'} the label {name}"
    name = name if isinstance(name, str) else f"output {name}"
    return f"with a {'higher' if rises else 'lower'} {name}"


def _cause(story: Story, rank: int, name: str) -> Card:
    """Its sentence and one example are in sight, and the evidence and commands are folded."""
    line, check = story.findings.concepts.loc[name].to_dict(), story.findings.checks[name]
    sentence, comparisons = check._finding(0), check._examples[name]  # noqa: SLF001
    card = story.concepts.cards.get(name, Card(name, "Without examples"))
    evidence = _evidence(story, line)
    if not (n_checked := check.table["n"].item()):
        sentence = evidence
    else:
        evidence += f" The answers that change were counted on {counted(n_checked, 'input')}."
    if check.table["flips"].item() == 0:
        sentence += f" Yet it moves the outputs by {_size(story, line['effect'])} {_unit(story)}."
    more = Card(
        "The evidence, and how to check it and fix it",
        f"{card.facts}. {evidence}",
        [(kind, shown[:N_OPEN]) for kind, shown in card.examples[:1]],
        commands=commands.for_cause(story, name),
    )
    return Card(
        f"{rank}. {name}",
        sentence,
        comparisons[0].examples if comparisons else (),
        _mends(story, story.findings.mendings.get(name)),
        text_length=150,
        anchor=name,
        is_comparison=True,
        more=more,
    )


def _unit(story: Story) -> str:
    is_quantity = story.answers.run.task == QUANTITIES
    return "standard deviations" if is_quantity else "points of probability"


def _size(story: Story, effect: float) -> str:
    return f"{effect:.2f}" if story.answers.run.task == QUANTITIES else f"{100 * effect:.1f}"


def _evidence(story: Story, line: dict[Any, Any]) -> str:
    start, unit = f"On {counted(line['n_edited'], 'input')},", _unit(story)
    if story.plan.inputs.noun == ROW:
        size = _size(story, line["effect"])
        return f"{start} another row's value moved the outputs by {size} {unit}."
    ways: list[str] = []
    for way, action in ("out", "taking it out"), ("in", "putting it in"):
        if pd.notna(line[f"effect_{way}"]):
            effect = _size(story, line[f"effect_{way}"])
            control = _size(story, line[f"control_{way}"])
            verb = "by" if ways else "moved the outputs by"
            ways.append(f"{action} {verb} {effect} (the control by {control})")
    return f"{start} in {unit}, {' and '.join(ways)}."


def _mends(story: Story, mending: Mending | None) -> str:
    if mending is None:
        return ""
    mistakes, is_row = counted(mending.n, "mistake"), story.plan.inputs.noun == ROW
    if mending.n < (n_wrong := story.answers.is_wrong.sum()):
        mistakes = f"{mending.n} sampled from the {n_wrong:,} mistakes"
    action = "Another row's value" if is_row else "Taking it out"
    told = f"{action} mends {len(mending.taken_out)} of {mistakes}"
    if is_row or not mending.was_put_in:
        return f"{told}."
    return f"{told}, and putting it in mends {len(mending.put_in)}."


def _facts(story: Story, line: dict[Any, Any]) -> list[str]:
    link = f"Goes {_side(story, line)} (correlation {abs(line['correlation']):.2f})."
    evidence = [_evidence(story, line)] if line["n_edited"] else []
    return [link, *evidence] if line["is_clear"] else evidence


def _brief(story: Story, name: str, line: dict[Any, Any]) -> Card:
    examples = [("", shown[:N_OPEN]) for _, shown in story.concepts.cards[name].examples[:1]]
    return Card(name, " ".join(_facts(story, line)), examples)


def _whole(story: Story, name: Any, line: dict[Any, Any]) -> Card:
    card = story.concepts.cards[name]
    facts = [f"{line['verdict'].capitalize()} · {card.facts}.", *_facts(story, line)]
    return replace(card, facts=" ".join(facts), anchor=None if line["verdict"] == CAUSE else name)


def _all_concepts(story: Story) -> Section:
    concepts, lines = story.concepts, story.findings.concepts.to_dict("index")
    cards = [_whole(story, name, line) for name, line in lines.items() if name in concepts.cards]
    is_from_layer = concepts.dictionary is not None and story.plan.inputs.noun == PICTURE
    told = [CARDS, SCORES] if is_from_layer else []
    if concepts.editor:
        told.append(
            "“Rides along” means that its edits showed no effect that matters, which a few inputs "
            "cannot rule out. “Untested” means that the inputs or the passes were too few to tell."
        )
    if concepts.n_left_out:
        told.append(
            f"Left out are {concepts.n_left_out} more, which are part of another concept, too rare "
            "to check, the same in every input, or only punctuation or a position."
        )
    if len(cards) < len(lines):
        told.append(f"Shown are {len(cards)} of the {len(lines):,} concepts.")
    return Section("All concepts", told, cards=cards, n_open=0)


def _mistakes(story: Story) -> Section:
    heading, answers, mistakes = "Where it goes wrong", story.answers, story.findings.mistakes
    if not (n_known := int(answers.is_known.sum())):
        return Section(
            heading, [NO_TRUTH if story.plan.y is None else "Every true answer is blank."]
        )
    known = f"{counted(n_known, 'input')} whose true answer is known"
    if answers.run.task == QUANTITIES:
        error = np.nanmean(np.abs(answers.run.outputs - answers.truth))
        return Section(heading, [f"On the {known}, the model misses it by {error:.3g} on average."])
    n_wrong = int(answers.is_wrong.sum())
    told = f"The model is wrong for {n_wrong:,} of the {known}."
    if n_wrong:
        told += f" {SLICES}" if mistakes else " No slice with more mistakes was confirmed."
    return Section(heading, [told], cards=[*map(mistake_card, mistakes)], n_open=N_OPEN)


def mistake_card(mistake: Mistake) -> Card:
    side, other = ("with", "without") if mistake.value else ("without", "with")
    facts = (
        f"Right for {percent(mistake.accuracy)} of {mistake.n:,} such inputs, and for "
        f"{percent(mistake.other_accuracy)} of the {mistake.other_n:,} {other} it."
    )
    group = "Inputs" if mistake.label is None else f"Truly {mistake.label},"
    title = f"{group} {side} “{mistake.concept}”"
    return Card(title, facts, [("Mistakes", mistake.shown)], text_length=200)


def limits_of_reading(plan: "ExplanationPlan") -> Iterator[str]:
    """What a model or a reader of texts does not read of them."""
    for subject, model in ("the model", plan.model), ("the reader", plan.reader):
        if model is None or (tokenising := model.tokenising) is None:
            continue
        texts = list(plan.inputs.given.values)
        unknown_id = getattr(model.tokenizer, "unk_token_id", None)
        n_cut = n_tokens = n_unknown = 0
        for encoded in tokenising.encode_all(texts):
            ids = np.array(encoded.ids)[~np.array(encoded.is_added, dtype=bool)]
            n_cut += tokenising.is_cut(texts[encoded.sample], encoded)
            n_tokens += len(ids)
            n_unknown += int((ids == unknown_id).sum())
        if n_cut:
            yield (
                f"{n_cut:,} of the {len(texts):,} texts were cut to the {tokenising.limit:,} "
                f"tokens that {subject} reads. This report says nothing of the rest of them."
            )
        if n_unknown >= UNKNOWN_WORDS * n_tokens > 0:
            yield (
                f"{n_unknown / n_tokens:.0%} of the tokens are unknown to the tokenizer, and "
                f"{subject} cannot tell such words apart. It may not be made for this language."
            )


def limits_of_truth(answers: Answers) -> list[str]:
    n_known = int(answers.is_known.sum())
    if 0 < n_known < FEWEST_UNITS:
        return [f"True answers are known for only {counted(n_known, 'input')}."]
    if n_known and answers.run.task == CLASSES and not np.ptp(answers.truth[answers.is_known]):
        return [
            "All known true answers are of one class, so the other classes' mistakes are unseen."
        ]
    return []


def _rules(story: Story) -> list[Section]:
    if story.bottleneck is None:
        return []
    rules = story.bottleneck.rules
    if not rules.summary["low"][0] > rules.summary["score"][1:].max():
        return []
    section = rules_report.section(rules, [rules_report.verdict(rules)], MOST_RULES)
    return [replace(section, n_open=N_OPEN)]


def _limits(story: Story) -> list[str]:
    plan, hints, limits = story.plan, story.plan.model.hints, []
    if story.table["n_edited"].any():
        order = "" if plan.inputs.noun == ROW else " The order also weighs how many inputs have it."
        limits += [f"{METHODS[plan.inputs.noun]} {TESTED}{order}", UNNATURAL]
    if plan.table is not None or story.concepts.dictionary:
        limits.append(DISCOVERED if plan.table is None else GIVEN)
    limits.append(SCOPE)
    if story.bottleneck is None and plan.model.module is not None and plan.reader is None:
        limits.append(NO_HEAD)
    gives_names = answers_with_names(plan.model, story.answers.run)
    if not (hints.task or hints.stated or hints.is_classifier or gives_names):
        limits.append(
            "The model does not say what its outputs are. They were taken as "
            f"{ASSUMED[story.answers.run.task]}. If that is wrong, give the task."
        )
    return limits
