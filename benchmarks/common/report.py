"""Scores by seed become a printed table, a CSV and a figure."""

import pandas as pd
from matplotlib.figure import Figure

STYLES = {
    "Black box": {"color": "#000000", "marker": "x", "linestyle": ":"},
    "CBM": {"color": "#D55E00", "marker": "s"},
    "AnyCBM, authors' recipe": {"color": "#009E73", "marker": "^"},
    "AnyCBM, defaults": {"color": "#0072B2", "marker": "o"},
}
OTHER_STYLE = {"color": "#CC79A7", "marker": "D", "linestyle": "--"}
LABELS = {
    "task_auc": "Task ROC AUC (%)",
    "task_accuracy": "Task accuracy (%)",
    "concept_auc": "Concept ROC AUC (%)",
    "concept_accuracy": "Concept accuracy (%)",
    "fidelity": "Fidelity (%)",
    "l2": "ICaCE error (L2)",
}


def summarise(records, keys, measures):
    """Each measure's mean over seeds, beside its standard error as ``<measure>_se``."""
    groups = pd.DataFrame(records).groupby(keys, sort=False)
    columns = {"n_seeds": groups.size()}
    for name in measures:
        columns |= {name: groups[name].mean(), f"{name}_se": groups[name].sem()}
    return pd.DataFrame(columns).reset_index()


def summarise_named(values, key):
    """As `summarise`, for pairs of a name and a value. The names' column is called `key`."""
    return summarise(pd.DataFrame(values, columns=[key, "value"]), key, ["value"])


def as_text(summary, digits=2):
    def cell(mean, error):
        return (
            "–"
            if pd.isna(mean)
            else f"{mean:.{digits}f}" + ("" if pd.isna(error) else f" ± {error:.{digits}f}")
        )

    table = summary.drop(columns="n_seeds", errors="ignore").round(digits)
    for name in [column.removesuffix("_se") for column in summary if column.endswith("_se")]:
        table[name] = [*map(cell, table[name], table.pop(f"{name}_se"))]
    return table.to_string(index=False)


def _panels(summary, by, measures, height):
    """A figure with a column per value of `by` and a row per measure."""
    parts = list(summary.groupby(by, sort=False))
    size = max(4.2 * len(parts), 7), height * len(measures) + 0.6
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(len(measures), len(parts), squeeze=False)
    panels = []
    for (title, part), column in zip(parts, axes.T, strict=True):
        column[0].set_title(title)
        for ax, measure in zip(column, measures, strict=True):
            ax.spines[["top", "right"]].set_visible(False)
            ax.grid(color="#e4e4e4")
            ax.ticklabel_format(useOffset=False)
            panels.append((ax, part, measure))
    return figure, panels


def dots(summary, by, measures):
    """One dot per method, with its standard error."""
    figure, panels = _panels(summary, by, measures, height=1.9)
    for ax, part, measure in panels:
        for position, (_, row) in enumerate(part.iterrows()):
            style = STYLES.get(row["method"], OTHER_STYLE)
            ax.errorbar(row[measure], position, xerr=row[f"{measure}_se"], **style)
        ax.set_yticks(range(len(part)), part["method"])
        ax.set(xlabel=LABELS[measure], ylim=(len(part) - 0.5, -0.5))
        ax.locator_params(axis="x", nbins=5)
        ax.tick_params(labelleft=ax.get_subplotspec().is_first_col())
    return figure


def curves(summary, x, x_label, measures, log=False):
    """One line per method and data set, in a band of one standard error."""
    figure, panels = _panels(summary, "dataset", measures, height=2.7)
    lines = {}
    for ax, part, measure in panels:
        for method, rows in part.groupby("method", sort=False):
            style = STYLES.get(method, OTHER_STYLE)
            mean, error = rows[measure], rows[f"{measure}_se"]
            (lines[method],) = ax.plot(rows[x], mean, markersize=4, **style)
            ax.fill_between(rows[x], mean - error, mean + error, color=style["color"], alpha=0.15)
        ax.set(xlabel=x_label, ylabel=LABELS[measure])
        if log:
            ax.set_xscale("log")
        else:
            ax.locator_params(axis="x", integer=True)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=4, frameon=False)
    return figure


def publish(name, summary, figure, options, digits=2):
    # A tiny run must not replace the real results.
    stem = options.out / (f"{name}-tiny" if options.tiny else name)
    options.out.mkdir(parents=True, exist_ok=True)
    summary.round(4).to_csv(stem.with_suffix(".csv"), index=False)
    if figure is not None:
        figure.savefig(stem.with_suffix(".png"), dpi=100)
    print(f"{as_text(summary, digits)}\n\nWrote {stem}.*")
