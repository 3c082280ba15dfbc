"""Cost must follow what the model reads: very long texts, beside short ones that are cut alike.

Run as ``python -m benchmarks.blackbox.long_texts DATA``.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.common import command, report
from benchmarks.common.models import pretrained
from benchmarks.common.publishers.cebab import read_cebab
from benchmarks.common.timing import race
from skanycbm import explain_model, extract_layers
from skanycbm._blackbox.model import as_model

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
N_TEXTS, LONG, SHORT, MAX_LENGTH = 50, 40_000, 600, 128


def jobs(net, tokenizer):
    options = {"tokenizer": tokenizer, "max_length": MAX_LENGTH, "verbose": False}
    return {
        "outputs alone": as_model(net, **options).run,
        "extract_layers": partial(extract_layers, net, layers="classifier:input", **options),
        "explain_model": partial(explain_model, net, random_state=0, **options),
    }


def main(argv=None):
    options = command.parser_for(__doc__, offers_tiny=True).parse_args(argv)
    words, rng = " ".join(read_cebab(options.data).texts).split(), np.random.default_rng(0)
    starts = rng.integers(len(words) - LONG, size=20 if options.tiny else N_TEXTS)
    long, short = ([" ".join(words[s : s + n]) for s in starts] for n in (LONG, SHORT))
    net = pretrained("AutoModelForSequenceClassification", MODEL)
    lines, repeats = [], 1 if options.tiny else 3
    for name, job in jobs(net, pretrained("AutoTokenizer", MODEL)).items():
        with warnings.catch_warnings(action="ignore"):
            lines.append((name, *race(partial(job, long), partial(job, short), repeats)))
    table = pd.DataFrame(
        lines, columns=["job", f"seconds, {LONG} words", f"seconds, {SHORT} words"]
    )
    report.publish("long_texts", table, None, options)
    return table


if __name__ == "__main__":
    main()
