"""`skanycbm explain`: the time and memory of the whole command, beside the last release's.

The costs are measured on Linux only.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import command, finetuned, models, report, token_rows
from benchmarks.common.earlier import folder_at
from benchmarks.common.memory import private_megabytes

N_PHOTOS = 500


def whole_command(package, arguments):
    """Its seconds and its peak private memory, from the start of Python in that folder."""
    start, peak = time.perf_counter(), 0.0
    words = [sys.executable, "-m", "skanycbm", "explain", *arguments]
    with subprocess.Popen(words, cwd=package, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, private_megabytes(process.pid))
            time.sleep(0.05)
    if process.returncode:
        raise RuntimeError("skanycbm explain failed.")
    return time.perf_counter() - start, peak


def arguments_of(job, options, folder):
    if job == "ResNet-50":
        birds = token_rows.bird_files(options.data, options.cache)[0]
        birds.unpack(np.random.default_rng(0).permutation(len(birds.samples))[:N_PHOTOS], folder)
        return [models.CONVOLUTIONAL_MODEL, folder]
    case = finetuned.reviews(options.data, options.cache, seed=0)
    is_published = job == "DistilBERT"
    texts = case.inputs.plain if is_published else case.inputs.given
    pd.DataFrame({"text": texts, "good": case.inputs.y}).to_csv(folder / "reviews.csv", index=False)
    model = models.TEXT_MODEL if is_published else case.model.resolve()
    return [model, folder / "reviews.csv", "--y-column", "good"]


def costs(job, options, release):
    line = {"model": job}
    with tempfile.TemporaryDirectory() as inputs, tempfile.TemporaryDirectory() as outputs:
        arguments = arguments_of(job, options, Path(inputs))
        for name, package in ("before", release), ("now", command.ROOT):
            seconds, peak = whole_command(package, [*arguments, "--out", Path(outputs, name)])
            line |= {f"{name}_s": seconds, f"{name}_mb": peak}
    return line | {"ratio": line["now_s"] / line["before_s"]}


def main(argv=None):
    options = command.parse_with_cache(__doc__, argv, jobs=["MiniLM", "DistilBERT", "ResNet-50"])
    with folder_at() as release:
        summary = pd.DataFrame(costs(job, options, release) for job in options.jobs)
    report.publish("explaining_costs", summary, None, options)


if __name__ == "__main__":
    main()
