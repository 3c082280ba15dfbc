"""Rules in a plot and in a report. Their agreement never stands without its control."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from skanycbm._anycbm.rules.result import Rules
from skanycbm._messages.wording import percent
from skanycbm._report import style
from skanycbm._report.marks import Bar, Card
from skanycbm._report.page import Page, Section

HOW_TO_READ = (
    "A rule adds up a few concepts: {}. It was fitted to the model's own outputs, so it shows what "
    "they go with, and not what causes them."
)
COLOURS = {
    "answer": "blue speaks for its answer, and orange against",
    "output": "blue raises its output, and orange lowers it",
}
CONTROL = (
    "The control is the same kind of rule, made of random directions that mean nothing. Where it "
    "does about as well, agreement is no evidence that the concepts or their names are right."
)


def page(rules: Rules) -> Page:
    sections = [section(rules, [], len(rules.classes))]
    return Page("What makes each answer?", verdict(rules), sections, rules.cautions)


def commonest_first(classes: pd.DataFrame) -> pd.DataFrame:
    return classes.sort_values(
        "share" if "share" in classes else "n", ascending=False, kind="stable"
    )


def plot_rules(ax: Axes | None, table: pd.DataFrame, labels: Sequence[Any], title: str) -> Axes:
    rows = pd.concat([table[table["class"] == label] for label in labels])
    names = [f"{a}: {b}" for a, b in zip(rows["class"], rows["concept"], strict=True)]
    ax = style.sized_axes(ax, style.size_for(names))
    colours = np.where(rows["weight"] > 0, style.PALETTE[0], style.PALETTE[1]).tolist()
    ax.barh(range(len(rows)), rows["weight"], color=colours or None)
    for end in np.flatnonzero(np.diff(pd.factorize(rows["class"])[0])):
        ax.axhline(end + 0.5, color=style.GREY, linewidth=0.6)
    return style.finish_rows(ax, names, "weight in the rule", title)


def verdict(rules: Rules) -> str:
    summary, n_held_out = rules.summary, rules.n_held_out
    if rules.metric != "agreement":
        ours, control = (f"{s:.2f} ({low:.2f} to {high:.2f})" for _, s, low, high in summary.values)
        return (
            f"On {n_held_out:,} held-out inputs, the rules imitate the model with an R² of {ours}. "
            f"Rules of random directions reach {control}."
        )
    ours, control, _ = (f"{s:.0%} ({low:.0%} to {high:.0%})" for _, s, low, high in summary.values)
    return (
        f"The rules give the model's answer for {ours} of {n_held_out:,} held-out inputs. Rules of "
        f"random directions do so for {control}, and always giving the commonest answer for "
        f"{summary['score'][2]:.0%}."
    )


def section(rules: Rules, paragraphs: Sequence[str], most: int) -> Section:
    """A card for each of the `most` commonest classes. A term links to its concept's, if any."""
    table, classes = rules.table, rules.classes
    cards, terms = [], dict(list(table.groupby("class", sort=False)))
    for line in commonest_first(classes).head(most).to_dict("records"):
        rule = terms.get(line["class"], table[:0])
        bars = [Bar(term.concept, term.weight, link=term.concept) for term in rule.itertuples()]
        title = str(line["class"]) if "recall" in line else f"Output {line['class']}"
        cards.append(Card(title, _facts(line), note="" if bars else "No concept helps", bars=bars))
    noun = "answer" if rules.metric == "agreement" else "output"
    told = [*paragraphs, HOW_TO_READ.format(COLOURS[noun]), CONTROL]
    if len(classes) > most and noun == "answer":
        told.append(f"Shown are the {most} commonest of the {len(classes):,} answers that occur.")
    elif len(classes) > most:
        told.append(f"Shown are the first {most} of the {len(classes):,} outputs.")
    return Section(f"A rule for each {noun}", told, cards=cards)


def _facts(line: dict[str, Any]) -> str:
    if "recall" not in line:
        return f"R² {line['r_squared']:.2f}; the control has {line['random_r_squared']:.2f}."
    share = f"The answer for {percent(line['share'])} of inputs."
    if line["n"] == 0:
        return f"{share} None was held out, so this rule is unchecked."
    ours, control = (round(line[name] * line["n"]) for name in ("recall", "random_recall"))
    return (
        f"{share} Of {line['n']:,} held out, the rule finds {ours:,} and the control {control:,}."
    )
