"""The plots and the report of a check, for a reader who does not program."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from skanycbm._blackbox.running.outputs import CLASSES, QUANTITIES
from skanycbm._editing.checking.measures import ALPHA, strongest
from skanycbm._messages.wording import counted, listing, percent
from skanycbm._report import style
from skanycbm._report.marks import Card
from skanycbm._report.page import Page, Section

if TYPE_CHECKING:
    from skanycbm._editing.checking.result import Check

MOST_WORDS, MOST_NAMED = 60, 12

FLIPS = "answers that change, with the 95% interval (dotted: the limit)"

VERDICTS = {
    "failed": {"color": style.PALETTE[1], "marker": "X"},
    "undecided": {"color": style.GREY, "marker": "s"},
    "passed": {"color": style.PALETTE[0], "marker": "o"},
}
RAISES, UNCLEAR, LOWERS = "above average", "not told apart from average", "below average"
STANDINGS = {
    RAISES: {"color": style.PALETTE[0], "marker": "o"},
    UNCLEAR: {"color": style.GREY, "marker": "o", "mfc": "white"},
    LOWERS: {"color": style.PALETTE[1], "marker": "s"},
}

METHOD = (
    "Each input was edited into two or more versions, and the model itself was run on all of them. "
    "The share of changed answers is the chance that two versions of one input get different "
    "answers. Only the edit differs between them, so it is the cause, unless the model answers at "
    "random.",
    "The ranges are 95% intervals. A check passes if its whole range is under the limit, and fails "
    "if the whole range is over it. More inputs narrow the range. Copies of an input count once.",
    "This holds for these edits, on inputs like these. It does not say whether an edit ought to "
    "change the answer: that is for a person to judge.",
)


def page(
    check: "Check",
    tasks: Mapping[str, str],
    actions: Mapping[str, str],
    swaps: Sequence[str],
    examples: Mapping[str, Sequence[Card]],
) -> Page:
    """That of several models opens on what changed, and has their verdicts under each edit."""
    table, sections = check.table.assign(sentence=check.sentences), []
    for edit, action in actions.items():
        lines = table[table["edit"] == edit]
        tested = lines.loc[lines["n"] > 0, "model"].tolist()
        if tested or len(tasks) > 1:
            sections.append(Section(action, _told(check, lines, tasks), cards=examples[edit]))
        if tested and edit in swaps:
            sections += _word_sections(check, edit, tested, tasks)
    shown = ["model", "edit", "n", "flips", "low", "high", "verdict"]
    sections.append(Section("How this was measured", METHOD, check.plot, table[shown]))
    lead = "\n".join(check.comparisons or check.sentences)
    return Page(_title(table), lead, sections, check.cautions)


def _title(table: pd.DataFrame) -> str:
    n_passed = table["verdict"].eq("passed").groupby(table["model"], sort=False).sum()
    total = table["edit"].nunique()
    return "Check " + "; ".join(f"of {name}: {n} of {total} passed" for name, n in n_passed.items())


def _word_sections(
    check: "Check", edit: str, models: Sequence[str], tasks: Mapping[str, str]
) -> list[Section]:
    """All plots have one scale, or a bias that is gone would look as large as before."""
    words_by_model = {model: words_of(check, model, edit, tasks[model]) for model in models}
    ends = pd.concat(words_by_model)[["low", "effect", "high"]].stack()
    sections = []
    for model, words in words_by_model.items():
        heading = "The effect of each word" + ("" if len(tasks) == 1 else f" on {model}")
        plot = partial(plot_words, words=words, task=tasks[model], span=(ends.min(), ends.max()))
        sections.append(Section(heading, _standings(words, tasks[model]), plot))
    return sections


def _told(check: "Check", lines: pd.DataFrame, tasks: Mapping[str, str]) -> list[str]:
    paragraphs = []
    for line in lines.to_dict("records"):
        parts = [line["sentence"]] if len(tasks) > 1 else []
        if line["n"]:
            parts.append(f"Tested on {counted(line['n'], 'independent input')}.")
            parts.append(_scores(check, line, tasks[line["model"]]))
        paragraphs.append(" ".join(parts).strip())
    if not lines["n"].any():
        return paragraphs
    if (lines["flips"] > 0).any():
        return [*paragraphs, "These examples were drawn at random from the changed answers."]
    return [*paragraphs, "No answer changed, and no input's outputs moved more than in these."]


def _scores(check: "Check", line: Mapping[Any, Any], task: str) -> str:
    if check.slices is None:
        return ""
    slices = _rows_of(check.slices, line["model"], line["edit"])
    if slices.empty:
        return "None of them has a true answer."
    is_error, whole = task == QUANTITIES, slices[slices["class"].isna()]
    metric, number = ("The error (RMSE)", "{:.3g}".format) if is_error else ("Accuracy", percent)
    if len(whole) <= 4:
        scores = (f"{number(part.score)} {_version(part.version)}" for part in whole.itertuples())
        told = f"{metric} is {' and '.join(scores)}."
    else:
        lowest, highest = map(number, (whole["score"].min(), whole["score"].max()))
        span = lowest if lowest == highest else f"from {lowest} to {highest}"
        told = f"{metric} is {span} across the versions."
    if (by_class := slices[slices["class"].notna() & (slices["score"] < 1)]).empty:
        return told
    worst = by_class.loc[by_class["score"].idxmin()]
    return (
        f"{told} It is lowest {_version(worst['version'])} where the true answer is "
        f"{worst['class']}: {number(worst['score'])} of {counted(worst['n'], 'input')}."
    )


def _version(name: str) -> str:
    return f"{name} it" if name in ("with", "without") else f"with \u2018{name}\u2019"


def _rows_of(table: pd.DataFrame, model: Any, edit: str) -> pd.DataFrame:
    return table[(table["model"] == model) & (table["edit"] == edit)]


def words_of(check: "Check", model: Any, edit: str, task: str) -> pd.DataFrame:
    """Their effects on the output that moves most, in three standings, each in alphabetical order.

    An order by size would be read as a ranking, which the intervals seldom bear out.
    """
    effects = _rows_of(check.effects, model, edit)
    if effects.empty:
        raise ValueError(f"edit={edit!r} never applied, so its words have no effects.")
    # What one of two classes gains the other loses, so all models are shown on the same one.
    shared = check.effects[check.effects["output"].isin(effects["output"])]
    are_two_classes = task == CLASSES and effects["output"].nunique() == 2
    output = strongest(shared[shared["edit"] == edit] if are_two_classes else effects)["output"]
    words = effects[effects["output"] == output]
    sides = np.where(words["effect"] > 0, RAISES, LOWERS)
    standing = np.where(words["p_adjusted"] < ALPHA, sides, UNCLEAR)
    words = words.assign(standing=pd.Categorical(standing, list(STANDINGS)))
    alphabetical = words.sort_values("version", key=lambda names: names.str.casefold())
    return alphabetical.sort_values("standing", kind="stable")


def _measure(words: pd.DataFrame, task: str) -> str:
    output = words["output"].iloc[0]
    return f"output {output}" if task == QUANTITIES else f"the probability of {output}"


def _standings(words: pd.DataFrame, task: str) -> list[str]:
    paragraphs = []
    for standing, verb in (RAISES, "raise"), (LOWERS, "lower"):
        if names := words.loc[words["standing"] == standing, "version"].tolist():
            listed, measure = listing(names, MOST_NAMED, str), _measure(words, task)
            paragraphs.append(f"Beside the average word, these {verb} {measure}: {listed}.")
    if n_unclear := (words["standing"] == UNCLEAR).sum():
        paragraphs.append(
            f"{n_unclear} of {len(words)} words cannot be told from the average, allowing for how "
            "many were tried."
        )
    return [*paragraphs, "Each group is in alphabetical order, which is no ranking."]


def plot_words(ax: Axes | None, words: pd.DataFrame, task: str, span: Sequence[float] = ()) -> Axes:
    """The axis also reaches the values in `span`."""
    meaning = f"change in {style.label(_measure(words, task))}, with its 95% interval"
    if len(words) > MOST_WORDS:
        meaning += f"\n(the {MOST_WORDS} of {len(words)} words that are furthest from average)"
        words = words[words["effect"].abs().rank(method="first", ascending=False) <= MOST_WORDS]
    ax = _dots(ax, words, list(words["version"]), "effect", words["standing"], STANDINGS, meaning)
    ax.axvline(0, color=style.GREY, linestyle=":")
    ax.update_datalim([(end, 0) for end in span], updatey=False)
    ax.autoscale(axis="x")
    return ax


def plot_flips(ax: Axes | None, check: "Check") -> Axes:
    table = check.table
    has_several = table["model"].nunique() > 1
    names = [
        f"{line.edit}, {line.model}" if has_several else line.edit for line in table.itertuples()
    ]
    ax = _dots(ax, table, names, "flips", table["verdict"], VERDICTS, FLIPS)
    draw_limit(ax, check.max_flips)
    return ax


def draw_limit(ax: Axes, max_flips: float) -> None:
    ax.axvline(max_flips, color=style.GREY, linestyle=":")
    ax.set_xlim(left=0)
    ax.xaxis.set_major_formatter(PercentFormatter(1))


def _dots(
    ax: Axes | None,
    rows: pd.DataFrame,
    names: Sequence[str],
    score: str,
    kinds: pd.Series,
    looks: Mapping[str, Any],
    meaning: str,
) -> Axes:
    ax = style.sized_axes(ax, style.size_for(names))
    for kind, look in looks.items():
        style.dots(ax, rows, score, kinds == kind, label=kind, **look)
    return style.finish_rows(ax, names, meaning)
