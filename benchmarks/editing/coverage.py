"""Is `flips` unbiased, does its interval cover, and how often does a model at the limit pass?

Run as ``python -m benchmarks.editing.coverage``. The inputs are numbers, and the model says whether
one is above 0. Each case has a closed form for the chance that two versions differ.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import norm

from benchmarks.common import command, report
from skanycbm import check_model
from skanycbm.edits import Custom

RATE = 0.05


def model(numbers):
    return np.array(numbers) > 0


def shifted(rate, n_versions):
    """The versions of a standard normal number are its multiples, and the number shifted up."""
    shift = -norm.ppf(0.5 - rate * n_versions / 2)
    return Custom(lambda x, rng: [*(x * np.arange(1, n_versions)), x + shift], name="shift")


def draw(case, n, rng):
    """`n` independent inputs or groups, and their edit."""
    inputs, groups = rng.normal(size=n), None
    if case == "copies":
        inputs = inputs.repeat(rng.integers(1, 4, n))
    if case == "groups":
        groups = np.arange(n).repeat(rng.integers(1, 4, n))
        inputs = np.sqrt(0.99) * inputs[groups] + 0.1 * rng.normal(size=len(groups))
    return inputs, shifted(RATE, 4 if case == "four versions" else 2), groups


def measure(case, n, n_runs):
    rng, lines = np.random.default_rng([n, *case.encode()]), []
    for _ in range(n_runs):
        inputs, edit, groups = draw(case, n, rng)
        check = check_model(model, inputs, edit, groups=groups, max_rows=None, batch_size=4096)
        lines.append(check.table)
    table = pd.concat(lines)
    return {
        "case": case,
        "n": n,
        "runs": n_runs,
        "flips": 100 * table["flips"].mean(),
        "flips_se": 100 * table["flips"].sem(),
        "covered": 100 * ((table["low"] <= RATE) & (table["high"] >= RATE)).mean(),
        "passed": 100 * (table["verdict"] == "passed").mean(),
    }


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--sizes", type=int, nargs="+", default=[50, 200, 1000])
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--out", type=Path, default=command.RESULTS)
    options = parser.parse_args(argv, namespace=argparse.Namespace(tiny=False))
    cases = "plain", "copies", "groups", "four versions"
    jobs = (delayed(measure)(case, n, options.runs) for case in cases for n in options.sizes)
    report.publish("check_coverage", pd.DataFrame(Parallel(options.jobs)(jobs)), None, options)


if __name__ == "__main__":
    main()
