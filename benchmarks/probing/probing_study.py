"""The worked probing study of the docs: where does DINOv2 hold CUB-100's bird attributes?

Run as ``python -m benchmarks.probing.probing_study DATA``, where DATA holds ``embeddings/cub100``.
"""

import argparse
import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from benchmarks.common.cached import load_cub, shrink
from benchmarks.common.command import RESULTS, ROOT
from skanycbm import probe_layers

CHOSEN = ["has_bill_shape::cone", "has_wing_color::yellow", "has_wing_pattern::striped"]


def draw(result, path):
    figure = Figure(figsize=(18, 12), layout="constrained")
    top, bottom = figure.subfigures(2, 1, height_ratios=(1, 2.5))
    result.plot(top.subplots(), kind="lines", concepts=CHOSEN)
    names = list(result.best_layer)
    size = -(-len(names) // 3)
    for index, ax in enumerate(bottom.subplots(1, 3)):
        result.plot(ax, concepts=names[index * size : (index + 1) * size], legend=index == 2)
    figure.savefig(path, dpi=90)
    # A palette makes the file a third of the size.
    Image.open(path).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(path)


def summarise(table):
    return (
        table.assign(significant=table["p_value"] < 0.05, above_baseline=table["gain_low"] > 0)
        .groupby("layer", sort=False)
        .agg(
            mean_score=("score", "mean"),
            significant=("significant", "sum"),
            encoded=("encoded", "sum"),
            tied_with_best=("tied_with_best", "sum"),
            above_baseline=("above_baseline", "sum"),
        )
        .round(3)
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder with embeddings/cub100")
    parser.add_argument("--tiny", action="store_true", help="a few features; nothing is kept")
    parser.add_argument("--html", help="also write the report to this file")
    options = parser.parse_args(argv)
    cub = load_cub(options.data)
    if options.tiny:
        shrink(cub)
    baseline = cub.stack["block03"]
    result = probe_layers(cub.stack, groups=cub.y, baseline=baseline, random_state=0, verbose=True)
    summary = summarise(result.table)
    print(result, summary, sep="\n\n")
    if options.html:
        result.to_html(options.html)
    if options.tiny:
        with tempfile.TemporaryDirectory() as folder:
            draw(result, Path(folder) / "figure.png")
    else:
        summary.to_csv(RESULTS / "probing_study.csv")
        draw(result, ROOT / "docs" / "figures" / "probing-cub100.png")
    return result


if __name__ == "__main__":
    main()
