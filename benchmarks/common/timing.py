"""Timing two things side by side."""

import time

import numpy as np


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def race(ours, theirs, repeats):
    """The median seconds of two functions that take turns, so that both meet the same machine."""
    seconds = [[], []]
    for _ in range(repeats):
        for side, function in zip(seconds, (ours, theirs), strict=True):
            # Idle BLAS and OpenMP threads spin for a moment, and would be charged to the next side.
            time.sleep(0.3)
            side.append(timed(function)[0])
    return np.median(seconds, axis=1)


def record(job, case, peer, seconds, quality):
    row = {"job": job, "case": case, "peer": peer, "ours_s": seconds[0], "peer_s": seconds[1]}
    row |= {"ratio": seconds[1] / seconds[0], "quality": quality}
    print(f"{job}, {case}: {row['ratio']:.1f}× {peer}; {quality}", flush=True)
    return row


def made_up(rng, n, d, k):
    """Features with a decaying spectrum, and k noisy concepts."""
    latent = rng.normal(size=(n, 384)) / np.arange(1, 385) ** 0.5
    X = (latent @ rng.normal(size=(384, d)) + 0.3 * rng.normal(size=(n, d))).astype(np.float32)
    return X, (latent @ rng.normal(size=(384, k)) + rng.normal(size=(n, k)) > 2).astype(int)
