"""What `extract_layers` adds to a model's bare forward passes. The target is at most 10%.

Run as ``python -m benchmarks.blackbox.extraction``. Every block is mean-pooled and streamed to a
folder. The two sides alternate within one run, so that a drifting machine slows both alike. The
self-check reruns up to four rows of any job, so a short job is timed beside a longer one.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from benchmarks.common import command, report
from benchmarks.common.models import IMAGE_MODEL, SENTENCE_MODEL, pretrained
from skanycbm import extract_layers

TARGET = 1.10


def text_batches(n_batches: int) -> list[Any]:
    """Batches of 32 texts of one to six sentences, so that about half of each is padding."""
    tokenizer = pretrained("AutoTokenizer", SENTENCE_MODEL)
    texts = ["The soup was cold, but the waiter was kind. " * (1 + row % 6) for row in range(32)]
    return [tokenizer(texts, padding=True, return_tensors="pt") for _ in range(n_batches)]


def image_batches(n_batches: int) -> list[Any]:
    """Batches of four 224 × 224 images of noise."""
    generator = torch.Generator().manual_seed(0)
    images = torch.randn(4 * n_batches, 3, 224, 224, generator=generator)
    return [{"pixel_values": batch} for batch in images.split(4)]


def measure(name: str, batches: list[Any], repeats: int, device: str) -> list[tuple[float, float]]:
    """Seconds for the bare passes and for extraction, per repeat."""
    model = pretrained("AutoModel", name).to(device).eval()

    def bare() -> None:
        with torch.no_grad():
            for batch in batches:
                model(**{key: value.to(device) for key, value in batch.items()})
        if device.startswith("cuda"):
            torch.cuda.synchronize()

    def extract() -> None:
        with tempfile.TemporaryDirectory() as folder:
            extract_layers(model, batches, "encoder.layer.*", path=f"{folder}/out", verbose=False)

    extract()
    pairs = []
    for repeat in range(repeats):
        seconds = {}
        for side in (extract, bare) if repeat % 2 else (bare, extract):
            start = time.perf_counter()
            side()
            seconds[side] = time.perf_counter() - start
        pairs.append((seconds[bare], seconds[extract]))
    return pairs


def main(argv: list[str] | None = None) -> int:
    """Record each model's median ratio, and return 1 if a longest job misses the target."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[4, 20], help="batches per job")
    parser.add_argument("--repeats", type=int, default=8)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default=command.RESULTS)
    options = parser.parse_args(argv, namespace=argparse.Namespace(tiny=False))
    lines = []
    for name, build in ((SENTENCE_MODEL, text_batches), (IMAGE_MODEL, image_batches)):
        for n_batches in options.batches:
            pairs = measure(name, build(n_batches), options.repeats, options.device)
            ratios = [extraction / bare for bare, extraction in pairs]
            medians = map(statistics.median, (*zip(*pairs, strict=True), ratios))
            lines.append((name, options.device, n_batches, *medians, min(ratios), max(ratios)))
    columns = ["model", "device", "batches", "bare_s", "ours_s", "ratio", "least", "most"]
    table = pd.DataFrame(lines, columns=columns)
    report.publish("extraction", table, None, options)
    return int(table.loc[table["batches"] == max(options.batches), "ratio"].max() > TARGET)


if __name__ == "__main__":
    raise SystemExit(main())
