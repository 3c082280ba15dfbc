"""Memory, threads and other state that belongs to the process."""

import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from skanycbm import AnyCBMClassifier, ConceptProbe, audit, intervention_curve
from skanycbm._data.concepts.kinds import Column
from skanycbm._data.concepts.schema import Schema
from skanycbm._fitting.nets.modules import ConceptLoss
from skanycbm._numerics import threads


def test_a_wide_head_never_sees_many_rows_at_once(linear):
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(600, 4)).astype("f4"), rng.normal(size=(50_000, 4)).astype("f4")
    concepts, sizes = X[:, :1] > 0, []

    def head(rows):
        sizes.append(len(rows))
        return rows @ weight.T

    model = AnyCBMClassifier(head, C=1.0, **linear).fit(X, concepts=concepts)
    tracemalloc.start()
    model.score(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    X, concepts = X[:100], concepts[:100]
    audit(model, X, concepts)
    model.explain(X)
    intervention_curve(model, X, concepts, None, policy="expected_change")
    assert max(sizes) < 100
    assert peak < 600 * 50_000 * 8


def test_one_wide_category_does_not_widen_the_others():
    class Largest(TorchFunctionMode):
        size = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            self.size = max(self.size, result.numel() if torch.is_tensor(result) else 0)
            return result

    widths = [1000] + [3] * 100
    columns = [
        Column(name=str(i), kind="categorical", labels=[*range(w)]) for i, w in enumerate(widths)
    ]
    loss, logits = ConceptLoss(Schema(columns)), torch.zeros(4, 1300)
    with Largest() as largest:
        loss(logits, logits, logits)
    assert largest.size == logits.numel()


def test_blas_gets_its_threads_back_after_overlapping_fits():
    code = """
import joblib, numpy as np, threadpoolctl, skanycbm
limits = lambda: threadpoolctl.ThreadpoolController().select(user_api="blas").info()
X, before = np.random.default_rng(0).normal(size=(600, 10)), limits()
linear = {"encoder_hidden_layer_sizes": (), "decoder_hidden_layer_sizes": (), "C": 1.0}
fit = joblib.delayed(lambda: skanycbm.AnyCBMRegressor(**linear).fit(X, concepts=X > 0))
with joblib.parallel_config(backend="threading", n_jobs=2):
    for _ in range(3):
        skanycbm.probe_layers(X, X[:, :3] > 0, n_jobs=2)
        joblib.Parallel()(fit() for _ in range(4))
        assert limits() == before
"""
    variables = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "2")
    subprocess.run([sys.executable, "-c", code], env=os.environ | variables, check=True)


@pytest.mark.parametrize(("limit", "expected"), [("", 8), ("3", 3)])
def test_a_blas_that_cannot_be_asked_still_gets_threads(monkeypatch, limit, expected):
    monkeypatch.setattr(threads, "_blas", lambda: SimpleNamespace(info=list))
    monkeypatch.setattr(threads, "cpu_count", lambda: 8)
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", limit)
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert threads._allowed_threads() == expected


def test_autocast_does_not_reach_the_solver(reviews):
    probe, X = ConceptProbe(C=1.0, device=torch.device("cpu")), reviews.X.astype("f4")
    expected = probe.fit(X, reviews.table).transform(X)
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_array_equal(probe.fit(X, reviews.table).transform(X), expected)


def test_reports_drawn_on_threads_are_those_drawn_alone(reviews, model, tmp_path):
    curve, before = (
        intervention_curve(model, reviews.stack, None, reviews.y),
        dict(matplotlib.rcParams),
    )
    curve.to_html(tmp_path / "alone.html")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(curve.to_html, [tmp_path / f"{index}.html" for index in range(8)]))
    assert len({file.read_bytes() for file in tmp_path.iterdir()}) == 1
    assert dict(matplotlib.rcParams) == before
