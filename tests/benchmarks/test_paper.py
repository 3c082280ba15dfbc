from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from benchmarks.common import models, report
from benchmarks.paper import few_labels, figure2, table1, table2, tasks
from benchmarks.paper.methods import mean_auc

OURS, AUTHORS = "AnyCBM, defaults", "AnyCBM, authors' recipe"


def run(experiment, data, *arguments):
    """The experiment's CSV after a tiny run, indexed by the columns that name a row."""
    out = data.parent / "results"
    experiment.main([str(data), "--tiny", "--out", str(out), *arguments])
    stem = out / f"{experiment.__name__.rpartition('.')[2]}-tiny"
    with Image.open(stem.with_suffix(".png")) as figure:
        assert len(figure.getcolors(2**24)) > 100
    table = pd.read_csv(stem.with_suffix(".csv"))
    return table.set_index(list(table.columns[: table.columns.get_loc("n_seeds")])).sort_index()


@pytest.fixture
def both_folder(mnist_folder):
    """Adds cached embeddings of eight species, each marked by its own three binary concepts."""
    rng = np.random.default_rng(0)
    folder = mnist_folder / "embeddings" / "cub100"
    (folder / "layers").mkdir(parents=True)
    y, centres = np.arange(8).repeat(60), rng.normal(size=(8, 16))
    for layer, sd in {"block09": 1.2, "final": 0.5}.items():
        np.save(folder / f"layers/{layer}.npy", centres[y] + rng.normal(0, sd, (len(y), 16)))
    np.savez(folder / "head.npz", weight=centres, bias=-(centres**2).sum(axis=1) / 2)
    samples = pd.DataFrame({"split": np.resize(["train", "test"], len(y)), "label": y})
    samples.to_csv(folder / "samples.csv", index=False)
    names = ["wing::red", "wing::long", "bill::hooked"]
    concepts = pd.DataFrame(y[:, None] >> np.arange(3) & 1, columns=names)
    concepts.to_csv(folder / "concepts.csv", index=False)
    return mnist_folder


def test_table1_detours_keep_the_task_and_read_the_concepts(both_folder, capsys):
    table = run(table1, both_folder)
    assert set(table.index.get_level_values("dataset")) == {"MNIST", "CUB-100"}
    for _, rows in table.groupby("dataset"):
        rows = rows.droplevel("dataset")
        assert rows.loc["Black box", "task_auc"] > 95
        assert np.isnan(rows.loc["Black box", "concept_auc"])
        assert rows.loc[OURS, "task_auc"] > rows.loc["Black box", "task_auc"] - 2
        assert rows.loc[OURS, "concept_auc"] > 90
        assert (rows.loc[["CBM", AUTHORS], ["task_auc", "concept_auc"]] > 70).all(axis=None)
    assert AUTHORS in capsys.readouterr().out


def test_table1_extracts_the_official_archive_once_and_names_it_apart(official_cub, download):
    download(models.IMAGE_MODEL)
    data, cache = official_cub.parents[1], official_cub.parents[2] / "cache"
    table = run(table1, data, "--cache", str(cache))
    assert set(table.index.get_level_values("dataset")) == {"Full CUB"}
    assert table.loc[("Full CUB", "Black box"), "task_auc"] > 80
    assert not (data / "embeddings").exists()
    official_cub.unlink()
    again = tasks.load(SimpleNamespace(data=data, cache=cache, tiny=True), "cub200", seed=0)
    assert again.test.inputs.shape == (6, 384)


def test_figure2_starts_from_equal_damage_and_corrections_repair_it(both_folder):
    accuracy = run(figure2, both_folder)["task_accuracy"]
    for dataset, halfway in {"MNIST": 75, "CUB-100": 56}.items():
        curves = accuracy[dataset].unstack()
        assert list(curves) == [0, 1, 2]
        assert_allclose(curves[0], halfway, atol=10)
        assert curves.loc["Black box"].nunique() == 1
        assert curves.loc[OURS, 0] < curves.loc[OURS, 1] < curves.loc[OURS, 2] == 100
        assert curves.loc["CBM", 2] > curves.loc["CBM", 0] + 10


def test_each_turn_corrects_one_whole_concept_group():
    concepts = pd.DataFrame(0, index=range(50), columns=["b::x", "a::x", "b::y", "c"])
    turn = figure2.turns(concepts, np.random.default_rng(0))
    assert (turn[:, 0] == turn[:, 2]).all()
    assert (np.sort(turn[:, 1:]) == [0, 1, 2]).all()
    assert len(np.unique(turn, axis=0)) == 6


def test_table2_detour_follows_its_black_box_where_the_cbm_follows_its_data(mnist_folder):
    auc = run(table2, mnist_folder)["task_auc"].unstack("test_set")
    assert auc.loc["Black box", "colour"] > auc.loc["Black box", "grey"]
    assert_allclose(auc.loc["AnyCBM, mode by fidelity"], auc.loc["Black box"], atol=4)
    assert auc.loc["AnyCBM, mode by fidelity", "colour"] > auc.loc["CBM", "colour"]


def test_more_labels_and_a_cleaner_layer_give_better_concepts(both_folder):
    table = run(few_labels, both_folder)
    digits = table.loc["MNIST", "concept_auc"].unstack()
    assert list(digits) == [50, 1000]
    assert 75 < digits.loc[OURS, 50] < digits.loc[OURS, 1000]
    birds = table.loc["CUB-100"].xs(240, level="n_labelled")
    assert birds.loc["Black box", "fidelity"] == 100
    assert 20 < birds.loc[f"{OURS}, l ≠ q", "fidelity"] < birds.loc[OURS, "fidelity"] - 5


def test_digits_up_to_five_are_red_and_the_others_green(mnist_folder):
    options = SimpleNamespace(data=mnist_folder, tiny=False)
    images, digits = tasks.painted_digits(options, "test")
    lit = images.any(axis=(2, 3))
    assert (lit == np.column_stack([digits <= 5, digits > 5, digits < 0])).all()
    grey, _ = tasks.painted_digits(options, "test", grey=True)
    assert (grey == images.max(axis=1, keepdims=True)).all()


def test_a_constant_guess_scores_half_and_an_absent_concept_nothing():
    truth = np.array([[0, 0, 0], [1, 1, 0]], bool)
    assert mean_auc(truth, np.array([[0.1, 0.3, 0.9], [0.8, 0.3, 0.2]])) == 0.75


def test_summary_is_the_mean_and_its_standard_error():
    records = [{"method": "a", "score": score} for score in (1.0, 2.0, 6.0)]
    summary = report.summarise(records, ["method"], ["score"])
    assert summary.iloc[0].tolist() == ["a", 3, 3, pytest.approx((7 / 3) ** 0.5)]
    assert "3.00 ± 1.53" in report.as_text(summary)


def test_an_empty_data_folder_is_explained(tmp_path, capsys):
    with pytest.raises(SystemExit):
        table1.main([str(tmp_path)])
    assert "holds none of mnist, cub100, cub200" in capsys.readouterr().err
