"""Each measuring command runs at a tiny size. Nothing here judges a time."""

import subprocess
import sys

import joblib
import pytest

from benchmarks.anycbm import corrections
from benchmarks.common.command import ROOT
from benchmarks.paper import cebab_effects
from benchmarks.shortcuts import edited_inputs, erasing_by_depth
from benchmarks.speed import __main__ as speed
from benchmarks.speed import scale


@pytest.fixture
def tiny(data_folder, tmp_path):
    return [str(data_folder), "--tiny", "--out", str(tmp_path)]


def test_corrections(tiny, tmp_path):
    summary = corrections.main(tiny)
    assert summary.query("n_corrected == 0")["accuracy"].nunique() == 1
    assert len(summary.query("n_corrected == 0")) == len(corrections.SETTINGS)
    assert (tmp_path / "corrections-tiny.png").exists()


def test_cebab_effects(tiny):
    errors = cebab_effects.main([*tiny, "--seeds", "0"]).set_index("method")["l2"]
    assert len(errors) == 14
    assert errors["AnyCBM, chosen on dev"].mean() < errors["No effect"].mean()


@pytest.mark.filterwarnings("ignore:The head")
def test_speed(tiny):
    with joblib.parallel_config("sequential"):  # Starting the peer's workers would take longest.
        table = speed.main([*tiny, "--repeats", "1", "--jobs", "shapes", "wide", "grid", "anycbm"])
    assert set(table["job"]) == {
        *("shape", "probe_layers", "AnyCBM fit"),
        *("intervention_curve", "audit", "counterfactual"),
    }
    assert float(table["quality"][0].split()[-1].rstrip("%")) <= 0.1


def test_shortcuts(tiny):
    pytest.importorskip("concept_erasure")
    from benchmarks.shortcuts import __main__ as shortcuts

    scores = shortcuts.main(tiny).set_index(["setting", "method"])["worst_group"]["95%, all labels"]
    assert min(scores["ConceptEraser"], scores["Discovered, no labels"]) > scores["Black box"] + 15


def test_shortcut_checks(tiny):
    pytest.importorskip("concept_erasure")
    from benchmarks.shortcuts import shortcut_checks

    values = shortcut_checks.main(tiny).set_index("check")["value"]
    for network in "reliance, trained with", "reliance, trained without":
        assert values[f"{network}: estimate"] == pytest.approx(values[f"{network}: truth"], abs=0.1)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_scale(tmp_path):
    table = scale.main(["--sizes", "tiny", "--out", str(tmp_path)])
    assert table["score"][0] > 0.85


def test_an_eraser_in_a_convolutional_net_raises_the_worst_group(tiny):
    scores = erasing_by_depth.main(tiny).set_index("erased_after")["worst_group"]
    assert scores["block 2"] > scores["nowhere"] + 10


def test_edited_inputs(tiny):
    values = edited_inputs.main(tiny).set_index("check")["value"]
    assert values["its distance from reliance, × 1e6"] < 1
    assert (
        values["worst group after erasing from 20 pairs (%)"]
        > values["worst group before (%)"] + 20
    )


def test_a_process_gets_the_package_in_its_folder_although_its_script_imports_ours(tmp_path):
    earlier, script = tmp_path / "earlier", tmp_path / "script.py"
    (earlier / "skanycbm").mkdir(parents=True)
    (earlier / "skanycbm" / "__init__.py").write_text("__version__ = 'earlier'")
    script.write_text(
        f"import pkgutil, sys; sys.path.insert(0, {str(ROOT)!r})\n"
        "import skanycbm; from benchmarks.common.earlier import process_for\n"
        "if __name__ == '__main__':\n"
        "    with process_for(sys.argv[1]) as process:\n"
        "        print(process.submit(pkgutil.resolve_name, 'skanycbm:__version__').result())"
    )
    printed = subprocess.check_output([sys.executable, script, earlier], text=True)
    assert printed.strip() == "earlier"
