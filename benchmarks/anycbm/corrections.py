"""What corrections achieve on CUB-100: every policy, realignment, and automatic trust."""

import numpy as np
from matplotlib.figure import Figure
from tqdm.auto import tqdm

from benchmarks.common import command, report
from benchmarks.common.cached import load_cub
from skanycbm import AnyCBMClassifier, intervention_curve

POLICIES = {"uncertainty": "#0072B2", "expected_change": "#D55E00", "random": "#009E73"}
TABLES = {"species": "concepts", "per image": "concepts_per_image"}
# The table, the policy, whether to realign, and the trust. The residual is always kept.
SETTINGS = [
    *(("species", policy, realign, "full") for policy in POLICIES for realign in (True, False)),
    ("species", "uncertainty", True, "auto"),
    ("per image", "uncertainty", True, "auto"),
    ("per image", "uncertainty", True, "full"),
    ("per image", "uncertainty", False, "full"),
]
KEYS = ["concepts", "policy", "realign", "trust"]


def run(options):
    models = {}
    for seed, setting in tqdm(
        [(seed, s) for seed in options.seeds for s in SETTINGS], unit="curve"
    ):
        table, policy, realign, trust = setting
        cub = load_cub(options.data, TABLES[table])
        if (table, seed) not in models:
            model = AnyCBMClassifier(cub.head, random_state=seed)
            models[table, seed] = model.set_params(max_iter=3 if options.tiny else "auto").fit(
                cub.train
            )
        rows = np.arange(0, len(cub.test), 150 if options.tiny else 1)
        curve = intervention_curve(
            models[table, seed].set_params(trust=trust),
            cub.test[rows],
            None,
            cub.y_test[rows],
            policy=policy,
            residual="keep",
            realign=realign,
        )
        for step, score in enumerate(100 * curve.table["score"]):
            yield dict(zip(KEYS, setting, strict=True), n_corrected=step, accuracy=score)


def draw(summary):
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    axes = dict(zip(TABLES, figure.subplots(1, 2), strict=True))
    for (table, policy, realign, trust), rows in summary.groupby(KEYS, sort=False):
        label = policy.replace("_", " ") + ", realigned" * bool(realign)
        style = {"color": POLICIES[policy], "linestyle": "-" if realign else "--", "label": label}
        if trust == "auto":
            style |= {"color": "#000000", "linestyle": "-.", "label": f"{label}, automatic trust"}
        axes[table].plot(rows["n_corrected"], rows["accuracy"], **style)
    for table, ax in axes.items():
        ax.axhline(summary["accuracy"][0], color="#6b6b6b", linestyle=":", label="black box")
        ax.set(title=f"Labels: {table}", xlabel="Concept groups corrected", ylabel="Accuracy (%)")
        ax.spines[["top", "right"]].set_visible(False)
    entries = axes["species"].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=4, frameon=False)
    return figure


def main(argv=None):
    options = command.parse(__doc__, argv, datasets=("cub100",))
    summary = report.summarise(list(run(options)), [*KEYS, "n_corrected"], ["accuracy"])
    report.publish("corrections", summary, draw(summary), options)
    return summary


if __name__ == "__main__":
    main()
