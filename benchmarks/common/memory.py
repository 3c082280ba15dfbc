"""Peak private memory, which leaves out mapped files. Linux only."""

import multiprocessing
import re
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def private_megabytes(pid="self"):
    """A process that has just ended has none."""
    line = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(line[1]) / 1000 if line else 0.0


def watched(work):
    """The time and memory of `work`, sampled every 5 ms, and the score that it returns."""
    samples, done = [private_megabytes()], threading.Event()

    def watch():
        while not done.wait(0.005):
            samples.append(private_megabytes())

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    score = work()
    seconds = time.perf_counter() - start
    done.set()
    peak = max(samples)
    return {"seconds": seconds, "peak_mb": peak, "added_mb": peak - samples[0], "score": score}


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()
