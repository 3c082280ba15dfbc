import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_concepts_without_labels(capsys):
    found = runpy.run_path(str(EXAMPLES / "concepts_without_labels.py"))
    assert float(re.search(r"([\d.]+)%", capsys.readouterr().out)[1]) > 85
    parity = [["even", "odd"][digit % 2] for digit in found["summary"]["commonest_digit"]]
    assert (found["summary"]["head_says"] == parity).mean() > 0.85


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_cebab_from_raw_text(data_folder, tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    try:
        transformers.AutoConfig.from_pretrained(
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
        )
    except OSError as error:
        pytest.skip(f"cannot download the model: {error}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["", str(data_folder / "raw/CEBaB-v1.1.zip"), "--rows", "64"])
    found = runpy.run_path(str(EXAMPLES / "cebab_reviews.py"))
    assert found["study"].table.query("concept == 'food'")["gain"].iloc[-1] > 0.1
    assert (tmp_path / "cebab_probing.html").exists()
    texts = found["tokenizer"](found["test"]["description"][0], return_tensors="pt")
    own = found["network"](**texts).logits.softmax(dim=1)[0, 1].item()
    assert found["before"][0] == pytest.approx(own, abs=1e-4)
