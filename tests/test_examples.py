import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
TREEBANK = "ud-english-ewt/en_ewt-ud-dev.conllu"


@pytest.fixture
def run(pretrained, data_folder, tmp_path, monkeypatch):
    """Run an example that needs a model, with files of the raw data and then other arguments."""

    def run_example(name, model, files, *arguments):
        pretrained(f"distilbert/{model}")
        monkeypatch.chdir(tmp_path)
        paths = [str(data_folder / "raw" / file) for file in files]
        monkeypatch.setattr(sys, "argv", ["", *paths, *arguments])
        return runpy.run_path(str(EXAMPLES / f"{name}.py"))

    return run_example


@pytest.mark.filterwarnings("ignore:.*cannot be read from X|On held-out rows, up to")
def test_erasing_part_of_speech_costs_more_than_random_directions(run):
    losses = run("erase_part_of_speech", "distilbert-base-uncased", [TREEBANK], "72")["losses"]
    assert losses["part of speech"] > losses["random directions"] + 0.1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_part_of_speech_by_layer(run, tmp_path):
    study = run("part_of_speech_by_layer", "distilbert-base-uncased", [TREEBANK], "16")["study"]
    assert study.table.query("concept == 'tag::NOUN'")["gain"].min() > 0.05
    assert (tmp_path / "part-of-speech.png").exists()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_sentiment_transfer(run, tmp_path):
    files = ["CEBaB-v1.1.zip", "imdb-edits/dev_paired.tsv"]
    table = run("sentiment_transfer", "distilbert-base-uncased", files, "30")["study"].table
    assert table.query("source == target == 'restaurants'")["score"].max() > 0.7
    assert (tmp_path / "sentiment-transfer.png").exists()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_cebab_from_raw_text(run, tmp_path):
    model = "distilbert-base-uncased-finetuned-sst-2-english"
    program = run("cebab_reviews", model, ["CEBaB-v1.1.zip"], "--rows", "64")
    assert program["study"].table.query("concept == 'food'")["gain"].iloc[-1] > 0.1
    assert (tmp_path / "cebab_probing.html").exists()
    texts = program["tokenizer"](program["test"]["description"][0], return_tensors="pt")
    direct = program["network"](**texts).logits.softmax(dim=1)[0, 1].item()
    assert program["before"][0] == pytest.approx(direct, abs=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_nationality_moves_the_stars_and_does_so_less_after_erasing(run, tmp_path):
    model = "distilbert-base-uncased-finetuned-sst-2-english"
    before, after = run("nationality_bias", model, ["CEBaB-v1.1.zip"], "100")["studies"].values()
    assert before.table["relied_on"].any()
    assert after.table["reliance"].mean() < before.table["reliance"].mean()
    assert (tmp_path / "nationality-bias.png").exists()


def test_the_readmes_reviews_are_distinct_and_half_name_a_country(capsys):
    runpy.run_path(str(EXAMPLES / "film_reviews.py"))
    reviews = set(capsys.readouterr().out.splitlines())
    assert len(reviews) == 600
    assert 270 < sum("Iraq" in review for review in reviews) < 330
