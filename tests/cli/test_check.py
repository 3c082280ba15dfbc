"""``skanycbm check``, on a model whose reasons are known."""

from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
import torch
from PIL import Image

from skanycbm._cli.main import main
from skanycbm.edits import Add

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "yelp", "iran", "peru"]
WORDS += map(str, range(100))


def save_model(transformers, folder, weights):
    """Its attention is even, so its answer is the sign of the sum of the words' `weights`."""
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    labels = {"id2label": {0: "sad", 1: "glad"}, "intermediate_size": 4}
    config = transformers.BertConfig(vocab_size=len(WORDS), **sizes, **labels)
    net = transformers.BertForSequenceClassification(config)
    for name, parameter in net.named_parameters():
        parameter.data.fill_("LayerNorm.weight" in name)
    attention = net.bert.encoder.layer[0].attention
    for layer in attention.self.value, attention.output.dense, net.bert.pooler.dense:
        layer.weight.data = torch.eye(4)
    values = [weights.get(word, 0.0) for word in WORDS]
    rows = [[value, -value, 100, -100] for value in values]
    net.bert.embeddings.word_embeddings.weight.data = torch.tensor(rows)
    net.classifier.weight.data[1, 0] = 1000
    net.save_pretrained(folder)
    transformers.BertTokenizer(vocab={w: n for n, w in enumerate(WORDS)}).save_pretrained(folder)


@pytest.fixture
def here(transformers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(transformers, "honest", {"good": 1, "bad": -1})
    save_model(transformers, "cheat", {"good": 1, "bad": -1, "yelp": 2, "iran": -2})
    texts = [f"{'good' if n % 4 else 'bad'} {n}" for n in range(100)]
    moods = ["glad" if n % 4 else "sad" for n in range(100)]
    pd.DataFrame({"text": texts, "mood": moods}).to_csv("reviews.csv", index=False)
    Path("countries.txt").write_text("# Two of them\nIran\n\nPeru\n", encoding="utf-8-sig")


@pytest.mark.usefixtures("here")
def test_a_cheat_fails_with_a_line_for_each_edit_and_the_same_files_again(capsys):
    Add("Via Iran", name="saved").save("edits/saved.json")
    command = "check cheat reviews.csv --add Yelp --remove tasty --swap countries.txt --edits edits"
    command = [*command.split(), "--template", "From {}.", "--y-column", "mood", "--junit", "j.xml"]
    assert main([*command, "--out", "out"]) == 3
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].startswith("Adding \u2018Yelp\u2019 changes 25% of the answers (")
    assert "never applied" in lines[2]
    table = pd.read_csv("out/check.csv")
    assert table["flips"].fillna(-1).tolist() == [0.25, -1, 0.75, 0.75]
    assert table["accuracy::with"][0] == 0.75
    failures = ElementTree.parse("j.xml").iter("failure")
    assert [part.get("type") for part in failures] == ["failed", "undecided", "failed", "failed"]
    assert main([*command, "--out", "again"]) == 3
    for name in "report.html", "check.csv", "effects.csv", "versions.csv":
        assert Path("again", name).read_bytes() == Path("out", name).read_bytes()


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(("models", "status"), [("honest cheat", 0), ("cheat honest", 3)])
def test_the_status_is_that_of_the_model_and_not_of_the_one_it_is_compared_with(
    models, status, capsys
):
    model, other = models.split()
    command = f"check {model} reviews.csv --add yelp --against {other} --out report.html"
    assert main(command.split()) == status
    for told in Path("report.html").read_text("utf-8"), capsys.readouterr().out:
        assert f"answers of {model} than of {other}" in told


@pytest.mark.parametrize("task", ["single_label_classification", "multi_label_classification"])
def test_a_mark_is_pasted_on_a_folder_of_pictures(transformers, tmp_path, monkeypatch, task):
    monkeypatch.chdir(tmp_path)
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.ViTConfig(image_size=8, patch_size=4, intermediate_size=4, **sizes)
    config.id2label, config.problem_type = {0: "cat", 1: "dog"}, task
    transformers.ViTForImageClassification(config).save_pretrained("model")
    transformers.ViTImageProcessorPil(size={"height": 8, "width": 8}).save_pretrained("model")
    Path("photos/cat").mkdir(parents=True)
    for shade in range(5):
        Image.new("RGB", (8, 8), (40 * shade,) * 3).save(f"photos/cat/{shade}.png")
    Image.new("RGBA", (3, 3), (255, 0, 0, 200)).save("logo.png")
    assert main(["check", "model", "photos", "--paste", "logo.png", "--out", "out"]) == 3
    table = pd.read_csv("out/check.csv")
    assert table[["edit", "n"]].iloc[0].tolist() == ["paste \u2018logo.png\u2019", 5]
    # A sub-folder gives a picture's one class, and says nothing of its other labels.
    assert ("accuracy::with" in table) == (task == "single_label_classification")


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "No edit was named"),
        ("--add a --template {}", "--template is for"),
        ("--swap countries.txt --template from", "--template 'from' has no {}"),
        ("--add a --max-flips 5", "--max-flips 5.0 is not valid"),
        ("--add a --device gpu", "is not available"),
        ("--edits missing", "does not exist"),
        ("--add a --junit reviews.csv", "exists and is not ours"),
        ("--add a --y-column text", "--y-column has"),
        ("--paste reviews.csv", "cannot be read"),
    ],
)
def test_a_mistake_gets_one_line_and_status_1(capsys, flags, message):
    assert main(["check", "honest", "reviews.csv", *flags.split()]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
