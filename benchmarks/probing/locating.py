"""Does `locate` point at the rewritten word, at the watermark, and at the part that is named?"""

from difflib import SequenceMatcher

import numpy as np
import pandas as pd

from benchmarks.common import command, models, planted, report, token_rows, watermark
from benchmarks.common.cached import load_cebab, load_cub
from benchmarks.common.publishers import cebab, cub
from skanycbm import ConceptProbe, locate
from skanycbm._data.inputs.texts import words_in

N_PICTURES = 60
SMALL_EDIT = 0.3
NEAR = 0.15
"""A cell's centre within this share of the picture's side hits a part."""

GRID = 7


def rewritten(before, after):
    """Which words of `after` the person wrote."""
    old, new = ([word.lower() for word in words_in(text)] for text in (before, after))
    is_new = np.ones(len(new), dtype=bool)
    for _, start, length in SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks():
        is_new[start : start + length] = False
    return is_new


def edits(options):
    """For each edit, whether the new value's strongest word is new, and the chance of that."""
    cached, texts = load_cebab(options.data), cebab.read_cebab(options.data).texts
    probe = ConceptProbe(random_state=0).fit(cached.stack[cached.samples["split"] == "train"])
    pairs = cached.pairs.query("split == 'test' and value != 'unknown'")
    pairs = pairs.assign(
        is_new=[rewritten(texts[p.row], texts[p.edited_row]) for p in pairs.itertuples()]
    )
    shares = pairs["is_new"].map(np.mean)
    pairs = pairs[(shares > 0) & (shares <= SMALL_EDIT)].sample(frac=1, random_state=0)
    pairs = pairs.drop_duplicates("edited_row")
    located = locate(
        probe,
        models.pretrained("AutoModelForSequenceClassification", models.TEXT_MODEL),
        [texts[row] for row in pairs["edited_row"]],
        tokenizer=models.pretrained("AutoTokenizer", models.TEXT_MODEL),
        layer="pre_classifier:input",
    )
    return pd.DataFrame(
        {
            "hit": pair.is_new[maps[f"{pair.concept}::{pair.value}"].argmax()],
            "chance": pair.is_new.mean(),
        }
        for pair, maps in zip(pairs.itertuples(), located.maps, strict=True)
    )


def marks(options):
    """Whether the strongest cell overlaps the watermark, and the share of cells that do."""
    birds = watermark.versions(options.data, options.cache)
    X = token_rows.mean_rows(birds.tokens)
    task = planted.with_shortcut(birds.y, X, 0)
    others = np.setdiff1d(np.arange(len(birds.y)), np.r_[task.validation.rows, task.test.rows] // 2)
    is_marked = np.random.default_rng(0).integers(2, size=len(others))
    probe = ConceptProbe(random_state=0).fit(X[2 * others + is_marked], is_marked)
    chosen = task.test.rows[:N_PICTURES] // 2
    located = locate(
        probe,
        models.pretrained("AutoModel", models.CONVOLUTIONAL_MODEL),
        [birds.inputs[2 * bird + 1] for bird in chosen],
        processor=models.pretrained("AutoImageProcessor", models.CONVOLUTIONAL_MODEL),
        layer=watermark.LAYER,
    )
    edges, lines = np.linspace(0, cub.SUBSET_SIDE, GRID + 1), []
    for (left, top, right, bottom), place in zip(
        birds.boxes[chosen], located.table["place"], strict=True
    ):
        down = (edges[1:] > top) & (edges[:-1] < bottom)
        covered = np.outer(down, (edges[1:] > left) & (edges[:-1] < right))
        lines.append({"hit": covered[place], "chance": covered.mean()})
    return pd.DataFrame(lines)


def parts(options):
    """For each attribute that a bird has, if its part is seen: a hit, chance and a fixed spot."""
    birds, paths = token_rows.bird_files(options.data, options.cache)
    cached, points = load_cub(options.data), cub.part_places(options.data / "raw" / "cub-parts")
    probe = ConceptProbe(random_state=0).fit(cached.train)
    is_training = (birds.samples["split"] == "train").to_numpy()
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~is_training))[:N_PICTURES]
    located = locate(
        probe,
        models.pretrained("AutoModel", models.IMAGE_MODEL),
        [paths[row] for row in rows],
        processor=models.bird_pixels,
        layer=token_rows.PATCH_LAYER,
        pool="first",
    )
    centres, lines = (np.arange(GRID) + 0.5) / GRID, []
    for attribute in birds.concepts:
        seen = points[points["part"] == cub.part_of(attribute)]
        seen = seen.merge(birds.samples.reset_index(names="row"))
        across, down = (centres - seen[axis].to_numpy()[:, None] for axis in "xy")
        is_near = np.zeros((len(birds.samples), GRID, GRID), dtype=bool)
        np.logical_or.at(is_near, seen["row"], np.hypot(down[:, :, None], across[:, None]) <= NEAR)
        fixed = is_near[is_training].sum(axis=0).argmax()
        for row, maps in zip(rows, located.maps, strict=True):
            if birds.concepts[attribute][row] and (near := is_near[row].ravel()).any():
                hit = near[maps[attribute].argmax()]
                lines.append({"hit": hit, "chance": near.mean(), "fixed_spot": near[fixed]})
    return pd.DataFrame(lines)


def main(argv=None):
    jobs = {"edits": edits, "watermark": marks, "parts": parts}
    options = command.parse_with_cache(__doc__, argv, list(jobs))
    for name in options.jobs:
        cases = jobs[name](options)
        summary = pd.DataFrame([{"n": len(cases), **cases.mean()}])
        report.publish(f"locating_{name}", summary, None, options, digits=3)


if __name__ == "__main__":
    main()
