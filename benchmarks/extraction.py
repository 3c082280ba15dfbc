"""What `extract_layers` adds to a model's bare forward passes. The target is at most 10%.

Run as ``python -m benchmarks.extraction``. Every block is mean-pooled and streamed to a folder.
The two sides alternate within one run, so that a drifting machine slows both alike.
"""

import argparse
import statistics
import tempfile
import time
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

from skanycbm import extract_layers

TARGET = 1.10
TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_MODEL = "facebook/dinov2-small"


def text_batches(n_batches: int) -> list[Any]:
    """Batches of 32 texts of one to six sentences, so that about half of each is padding."""
    tokenizer = AutoTokenizer.from_pretrained(TEXT_MODEL)
    texts = ["The soup was cold, but the waiter was kind. " * (1 + row % 6) for row in range(32)]
    return [tokenizer(texts, padding=True, return_tensors="pt") for _ in range(n_batches)]


def image_batches(n_batches: int) -> list[Any]:
    """Batches of four 224 × 224 images of noise."""
    generator = torch.Generator().manual_seed(0)
    images = torch.randn(4 * n_batches, 3, 224, 224, generator=generator)
    return [{"pixel_values": batch} for batch in images.split(4)]


def measure(name: str, batches: list[Any], repeats: int, device: str) -> list[tuple[float, float]]:
    """Seconds for the bare passes and for extraction, per repeat."""
    model = AutoModel.from_pretrained(name).to(device).eval()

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


def main() -> int:
    """Print each model's median ratio, and return 1 if one misses the target."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=6, help="batches per repeat")
    parser.add_argument("--repeats", type=int, default=8)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print(f"torch {torch.__version__} on {options.device}, {torch.get_num_threads()} threads\n")
    print("| model | bare (s) | extraction (s) | median ratio | range |\n|---|---|---|---|---|")
    missed = False
    for name, build in ((TEXT_MODEL, text_batches), (IMAGE_MODEL, image_batches)):
        pairs = measure(name, build(options.batches), options.repeats, options.device)
        ratios = [extraction / bare for bare, extraction in pairs]
        bare, extraction = map(statistics.median, zip(*pairs, strict=True))
        ratio = statistics.median(ratios)
        missed |= ratio > TARGET
        print(
            f"| {name} | {bare:.2f} | {extraction:.2f} | {ratio:.3f} "
            f"| {min(ratios):.3f}–{max(ratios):.3f} |"
        )
    print(f"\nThe target of at most {TARGET:.2f} is {'missed' if missed else 'met'}.")
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
