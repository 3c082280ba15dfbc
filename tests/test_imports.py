"""What works without loading torch or matplotlib. One fresh process does it all, step by step."""

import json
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np

from skanycbm import AnyCBMClassifier

FIXTURES = Path(__file__).parent / "fixtures"
SCRIPT = """
import pathlib, sys, joblib, numpy as np

def assert_not_loaded(*names):
    assert not (loaded := set(names) & set(sys.modules)), loaded

fixtures = pathlib.Path(sys.argv[1])
old = joblib.load(fixtures / "models-2/classifier.joblib")
import skanycbm.results  # Only now, so that the pickle has to find its classes by itself.
assert_not_loaded("torch", "matplotlib", "jinja2")

np.save("predicted.npy", old.predict(skanycbm.LayerStack.open(fixtures / "layers-1")[:8]).tolist())
assert_not_loaded("torch", "matplotlib")

model, X, table = joblib.load("given.joblib")
np.save("steered.npy", model.intervene_proba(X, ["loud"], [1], realign=True))
assert_not_loaded("torch", "matplotlib")

repr(skanycbm.probe_layers(X, table, random_state=0))
assert_not_loaded("torch", "matplotlib")

eraser = skanycbm.ConceptEraser(random_state=0).fit(X, table["loud"], concepts=table["food"])
joblib.dump(eraser, "eraser.joblib")
joblib.load("eraser.joblib").transform(X)
assert_not_loaded("torch", "matplotlib")

texts = [f"dish {n % 2} {n + 2}" for n in range(60)]
skanycbm.explain_model(lambda batch: [" 1 " in text for text in batch], texts, random_state=0)
assert_not_loaded("torch")
"""


def test_saved_models_probes_erasers_and_explained_functions_need_no_torch(reviews, tmp_path):
    model = AnyCBMClassifier(reviews.head, max_iter=2, random_state=0).fit(reviews.stack)
    joblib.dump((model, reviews.X, reviews.table), tmp_path / "given.joblib")
    subprocess.run([sys.executable, "-c", SCRIPT, FIXTURES], cwd=tmp_path, check=True)
    recorded = json.loads((FIXTURES / "models-2/classifier.json").read_text())
    assert np.load(tmp_path / "predicted.npy").tolist() == recorded["predict"]
    expected = model.intervene_proba(reviews.X, ["loud"], [1], realign=True)
    np.testing.assert_allclose(np.load(tmp_path / "steered.npy"), expected, rtol=1e-12)
