"""Time and peak private memory: as sizes grow tenfold, on a million rows, and on wide layers.

Layers are made-up float16 files in a temporary folder (2.6 GB for the largest). Each case runs in
a fresh process, whose anonymous memory is sampled every 5 ms; mapped files are not private.
Linux only.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common.command import RESULTS
from benchmarks.common.memory import in_fresh_process, watched
from skanycbm import (
    AnyCBMClassifier,
    ConceptDictionary,
    ConceptEraser,
    ConceptProbe,
    LayerStack,
    audit,
    concept_scorer,
    intervention_curve,
    probe_layers,
)
from skanycbm._data.files.contents import Contents, Tokens
from skanycbm._data.stack import stack_of

# The job, then rows, features, concepts and layers.
GROWTH = [
    *(("probe", n, 384, k, 1) for n, k in [(3000, 20), (30_000, 20), (3000, 200)]),
    *(
        ("study", n, 384, k, m)
        for n, k, m in [(3000, 20, 2), (30_000, 20, 2), (3000, 200, 2), (3000, 20, 20)]
    ),
    *(("anycbm", n, 384, k, 1) for n, k in [(3000, 20), (30_000, 20), (3000, 200)]),
    *((job, n, 384, 20, 1) for job in ("curve", "audit") for n in (3000, 30_000)),
]
MILLION = [(job, 1_000_000, 768, 20, 1) for job in ("probe", "anycbm", "eraser")]
TOKENS = [("dictionary", n, 384, 20, 1) for n in (200_000, 2_000_000)]
TOKENS_PER_SAMPLE = 50
WIDE = [("study", 10_000, 4096, 1, 32), ("study", 20_000, 32_768, 1, 1)]


def write(folder, n_samples, n_features, n_concepts, n_layers):
    """Each concept adds its own direction to noise. The head reads the first three."""
    rng = np.random.default_rng(0)
    concepts = rng.random((n_samples, n_concepts)) < 0.3
    directions = (3 * rng.normal(size=(n_concepts, n_features)) / n_features**0.5).astype(
        np.float32
    )
    (folder / "layers").mkdir()
    for index in range(n_layers):
        path = folder / "layers" / f"block{index}.npy"
        layer = np.lib.format.open_memmap(path, "w+", np.float16, (n_samples, n_features))
        for start in range(0, n_samples, 2000):
            signal = concepts[start : start + 2000] @ directions
            layer[start : start + 2000] = signal + rng.standard_normal(signal.shape, np.float32)
    np.savez(folder / "task.npz", concepts=concepts, weight=directions[:3])


def dictionary(folder):
    """A fit and a concept table, from the layer's rows taken for tokens."""
    layer = LayerStack.open(folder / "layers")["block0"]
    samples, positions = np.divmod(np.arange(len(layer), dtype=np.int32), TOKENS_PER_SAMPLE)
    places = np.column_stack([samples, positions, np.full_like(samples, -1)])
    stack = stack_of(Contents({"tokens": layer}, tokens=Tokens(places, [], samples[-1] + 1)))
    return lambda: len(ConceptDictionary(256, random_state=0).fit(stack).label(stack))


def prepare(job, folder):
    """The work to measure, which returns a score that shows it was done."""
    if job == "dictionary":
        return dictionary(folder)
    with np.load(folder / "task.npz") as task:
        stack = LayerStack(LayerStack.open(folder / "layers"), concepts=task["concepts"])
        model = AnyCBMClassifier((task["weight"], np.zeros(3)), random_state=0)
    if job not in ("probe", "study", "eraser"):
        model.fit(stack[:3000])

    def probe():
        fitted = ConceptProbe(random_state=0).fit(stack)
        return (fitted.predict(stack) == stack.concepts).mean(axis=None)

    def anycbm():
        model.fit(stack).intervene(stack, ["concept0"], [1], residual="keep", realign=True)
        return concept_scorer(model, stack[:20_000])

    def eraser():
        y, erased = stack.concepts["concept0"], stack.concepts["concept1"][:20_000]
        rows = ConceptEraser("concept1").fit(stack, y).transform(stack[:20_000])
        return np.linalg.norm(rows[erased].mean(axis=0) - rows[~erased].mean(axis=0))

    return {
        "eraser": eraser,
        "probe": probe,
        "study": lambda: probe_layers(stack, random_state=0).table["score"].mean(),
        "anycbm": anycbm,
        "curve": lambda: intervention_curve(model, stack, None, None).table["score"].mean(),
        "audit": lambda: audit(model, stack).table["score"][0],
    }[job]


def measure(job, folder):
    return watched(prepare(job, folder))


def main(argv=None):
    cases = {"growth": GROWTH, "million": MILLION, "tokens": TOKENS, "wide": WIDE}
    cases["tiny"] = [("probe", 500, 16, 3, 1), ("dictionary", 500, 16, 3, 1)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", choices=cases, default="growth")
    parser.add_argument("--out", type=Path, default=RESULTS)
    options = parser.parse_args(argv)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for job, *shape in cases[options.sizes]:
            folder = Path(scratch, "x".join(map(str, shape)))
            if not folder.exists():
                folder.mkdir()
                write(folder, *shape)
            measures = in_fresh_process(measure, job, folder)
            sizes = dict(zip(["rows", "features", "concepts", "layers"], shape, strict=True))
            rows.append(
                {"job": job} | sizes | {key: round(float(v), 2) for key, v in measures.items()}
            )
            print(rows[-1], flush=True)
    table = pd.DataFrame(rows)
    options.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.out / f"scale_{options.sizes}.csv", index=False)
    print(table.to_string(index=False))
    return table


if __name__ == "__main__":
    main()
