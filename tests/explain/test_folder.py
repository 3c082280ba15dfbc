"""An explanation's folder: what overwriting it spares, and where it can go."""

import json
import os
import shutil
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image

from skanycbm import LayerStack, explain_model
from skanycbm._cli.main import main

FIXTURES = Path(__file__).parents[1] / "fixtures"
ROWS = np.random.default_rng(0).normal(size=(40, 2))
REVIEW = "review {0}/model.joblib {0}/layers --texts {0}/inputs.jsonl --y-column true_class"

# The commands print the package's warnings, which so few inputs give.
pytestmark = [
    pytest.mark.filterwarnings("default::UserWarning"),
    pytest.mark.usefixtures("few_epochs"),
]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def first_picture(monkeypatch):
    """Runs a command that serves a page, and gives the first picture that it passes to that."""

    def run(command):
        name = command.split()[0]
        module = sys.modules[f"skanycbm._cli.{name}"]
        start = Mock(wraps=getattr(module, name))
        with monkeypatch.context() as patch:
            patch.setattr("skanycbm._pages.server.handle.Page.wait", lambda self: None)
            patch.setattr(module, name, start)
            assert main([*command.split(), "--no-browser"]) == 0
        images = start.call_args.kwargs["images"]
        return None if images is None else Path(images[0]).resolve()

    return run


def explain_again():
    net = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False))
    net[0].weight.data = 3 * torch.eye(2)
    explain_model(net, ROWS, n_concepts=2, path="out", overwrite=True, random_state=0)


@pytest.mark.parametrize(
    ("origin", "name"),
    [
        *(("explanation-1", name) for name in (".git/HEAD", "layers/mine.csv", "tokens/mine.npy")),
        *(
            ("explanation-2/explanation", name)
            for name in (".git/HEAD", ".env", "layers/mine.csv", "concepts.csv", "report.html")
        ),
    ],
)
def test_overwriting_spares_what_was_added_or_changed(origin, name):
    shutil.copytree(FIXTURES / origin, "out")
    Path("out", name).parent.mkdir(exist_ok=True)
    Path("out", name).write_text("mine")
    with pytest.raises(FileExistsError, match=f"{Path(name).parts[0]}.*would be lost"):
        explain_again()
    assert Path("out", name).read_text() == "mine"


def test_a_folder_of_format_1_is_set_aside_and_a_later_one_is_replaced():
    shutil.copytree(FIXTURES / "explanation-1", "out")
    Path("out/concepts.csv").write_text("mine")
    with pytest.warns(UserWarning, match="is kept as"):
        explain_again()
    Path("out/layers/.DS_Store").touch()
    explain_again()
    (kept,) = set(Path().iterdir()) - {Path("out")}
    assert Path(kept, "concepts.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("origin", "flags", "picture"),
    [
        ("explanation-1", "", None),
        ("explanation-2/explanation", " --image-column picture", "explanation-2/photos/0.png"),
    ],
)
def test_each_format_opens_in_the_commands_wherever_it_is(origin, flags, picture, first_picture):
    shutil.copytree(FIXTURES / Path(origin).parts[0], Path(origin).parts[0])
    expected = None if picture is None else Path(picture).resolve()
    assert first_picture(REVIEW.format(origin) + flags) == expected
    assert first_picture(f"teach {origin}") == expected
    assert main(f"probe {origin}/layers --out probing".split()) == 0


def test_a_newer_format_is_refused(capsys):
    shutil.copytree(FIXTURES / "explanation-2/explanation", "out")
    Path("out/explanation.json").write_text(json.dumps({"format_version": 3}))
    assert main(["teach", "out", "--no-browser"]) == 1
    assert "Upgrade skanycbm" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' file names are all Unicode")
def test_it_names_no_absolute_path_and_moves_with_its_pictures(
    tiny, spots, tmp_path, first_picture
):
    net, reader = tiny("ViT", id2label={0: "plain", 1: "red"})
    for part in net, reader["processor"]:
        part.save_pretrained("model")
    latin = os.fsdecode("café".encode("latin-1"))
    for row, pixels in enumerate(spots.pictures[:24]):
        folder = Path("study/photos", latin, ["plain", "red"][int(spots.has[row, 0])])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(255 * pixels.transpose(1, 2, 0))).save(
            folder / f"{latin}{row}.png"
        )
    inputs = [str(tmp_path / "model"), str(tmp_path / "study/photos")]
    assert main(["explain", *inputs, "--out", "study/out", "--n-concepts", "3"]) == 0
    written = [file for file in Path("study/out").rglob("*") if file.is_file()]
    assert [file for file in written if bytes(tmp_path) in file.read_bytes()] == []
    assert LayerStack.open("study/out/layers").ids[0].startswith(r"caf\xe9/plain/caf\xe9")
    Path("study").rename("moved")
    assert first_picture(REVIEW.format("moved/out") + " --image-column picture").is_file()
    assert first_picture("teach moved/out").is_file()
