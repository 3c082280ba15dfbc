"""What an attached edit adds to a forward pass, and what batching texts by length saves."""

import resource
import tempfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pandas as pd
import torch

from benchmarks.common import command, report
from benchmarks.common.memory import in_fresh_process
from benchmarks.common.models import SENTENCE_MODEL, pretrained
from benchmarks.common.publishers.cebab import read_cebab
from benchmarks.common.publishers.treebank import read_treebank
from benchmarks.common.timing import race
from skanycbm import AnyCBMRegressor, ConceptEraser, extract_layers

LAYER = "encoder.layer.3"


def load():
    return pretrained("AutoModel", SENTENCE_MODEL), pretrained("AutoTokenizer", SENTENCE_MODEL)


def overheads(net, tokenizer, texts, concepts, repeats):
    batch = tokenizer(texts[:32], padding=True, return_tensors="pt")

    @torch.no_grad()
    def passes(attach=nullcontext):
        with attach():
            for _ in range(2):
                net(**batch)

    for pool in "mean", "tokens":
        stack = extract_layers(net, texts, LAYER, tokenizer=tokenizer, pool=pool, concepts=concepts)
        steer = partial(AnyCBMRegressor(max_iter=2).fit(stack).attach, net, {"food": "Negative"})
        erase = partial(ConceptEraser("food", keep_task=False).fit(stack).attach, net)
        edits = {"AnyCBM": steer, "realigned AnyCBM": partial(steer, realign=True), "eraser": erase}
        for name, attach in edits.items():
            edited, bare = race(partial(passes, attach), passes, repeats)
            yield f"time with an attached {name} over that without, pool={pool}", edited / bare


def by_length(net, tokenizer, texts, repeats):
    def in_order():
        parts = (texts[start : start + 32] for start in range(0, len(texts), 32))
        extract_layers(net, (tokenizer(p, padding=True, return_tensors="pt") for p in parts), LAYER)

    ours, padded = race(
        partial(extract_layers, net, texts, LAYER, tokenizer=tokenizer), in_order, repeats
    )
    return "time of padded batches in their own order over that of texts", padded / ours


def peak_megabytes(words):
    net, tokenizer = load()
    with tempfile.TemporaryDirectory() as folder:
        extract_layers(
            net,
            words,
            "hidden_states",
            tokenizer=tokenizer,
            pool="words",
            path=Path(folder, "layers"),
        )
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def main(argv=None):
    options = command.parser_for(__doc__).parse_args(argv)
    lines, words = [], read_treebank(options.data, "dev")[0][:300]
    for copies in 1, 10:
        peak = in_fresh_process(peak_megabytes, words * copies)
        lines.append((f"peak MB for the words of {300 * copies} sentences", peak))
    cebab, (net, tokenizer) = read_cebab(options.data), load()
    lines += overheads(net, tokenizer, cebab.texts[:300], cebab.concepts[:300], repeats=21)
    lines.append(by_length(net, tokenizer, cebab.texts[:1000], repeats=3))
    table = pd.DataFrame(lines, columns=["measure", "value"])
    report.publish("running", table, None, options)
    return table


if __name__ == "__main__":
    main()
