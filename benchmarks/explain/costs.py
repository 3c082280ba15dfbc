"""`skanycbm explain`: the time and memory of the whole command, beside the network's bare passes.

The costs are measured on Linux only.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from benchmarks.common import command, models, report, token_rows
from benchmarks.common.memory import in_fresh_process, private_megabytes
from benchmarks.common.publishers import cebab
from benchmarks.common.timing import timed

N_REVIEWS, N_PHOTOS, BATCH_SIZE = 2000, 500, 32


def bare_passes(name, inputs):
    """Their seconds, on batches that are ready, and the memory that the loaded network takes."""
    if isinstance(inputs[0], Path):
        net = models.pretrained("AutoModelForImageClassification", name)
        reader, inputs = models.pretrained("AutoImageProcessor", name), [*map(Image.open, inputs)]
        how = {}
    else:
        net = models.pretrained("AutoModelForSequenceClassification", name)
        reader, how = models.pretrained("AutoTokenizer", name), {"padding": True}
        inputs = sorted(inputs, key=lambda text: len(reader.tokenize(text)))
    loaded, seconds = private_megabytes(), 0.0
    for start in range(0, len(inputs), BATCH_SIZE):
        batch = reader(inputs[start : start + BATCH_SIZE], return_tensors="pt", **how)
        with torch.no_grad():
            seconds += timed(partial(net, **batch))[0]
    return seconds, loaded


def whole_command(arguments):
    """Its seconds and its peak private memory, from the start of Python."""
    start, peak = time.perf_counter(), 0.0
    with subprocess.Popen([sys.executable, "-m", "skanycbm", "explain", *arguments]) as process:
        while process.poll() is None:
            peak = max(peak, private_megabytes(process.pid))
            time.sleep(0.05)
    if process.returncode:
        raise RuntimeError("skanycbm explain failed.")
    return time.perf_counter() - start, peak


def costs(options, folder):
    reviews = cebab.read_cebab(options.data)
    table = reviews.samples.assign(text=reviews.texts).query("stars in (1, 2, 4, 5)")
    table = table.sample(N_REVIEWS, random_state=0)
    table["good"] = 1 * (table["stars"] > 3)
    table.to_csv(folder / "reviews.csv", index=False)
    birds = token_rows.bird_files(options.data, options.cache)[0]
    (folder / "photos").mkdir()
    rows = np.random.default_rng(0).permutation(len(birds.samples))[:N_PHOTOS]
    columns = ["--y-column", "good", "--groups", "original_id"]
    jobs = {
        "reviews.csv": (models.TEXT_MODEL, table["text"].tolist(), columns),
        "photos": (models.CONVOLUTIONAL_MODEL, birds.unpack(rows, folder / "photos"), []),
    }
    for inputs, (name, values, flags) in jobs.items():
        bare, loaded = in_fresh_process(bare_passes, name, values)
        out = folder / f"{inputs}.out"
        seconds, peak = whole_command([name, folder / inputs, "--out", out, *flags])
        yield {
            "inputs": inputs,
            "bare_s": bare,
            "command_s": seconds,
            "beyond_network_mb": peak - loaded,
            "report_mb": (out / "report.html").stat().st_size / 1e6,
        }


def main(argv=None):
    options = command.parse_with_cache(__doc__, argv)
    with tempfile.TemporaryDirectory() as folder:
        summary = pd.DataFrame(costs(options, Path(folder)))
    report.publish("explaining_costs", summary, None, options, digits=1)


if __name__ == "__main__":
    main()
