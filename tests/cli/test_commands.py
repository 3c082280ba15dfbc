import re
import shlex
import sys
import warnings

import numpy as np
import pandas as pd
import pytest

from skanycbm import LayerStack, extract_layers, probe_transfer
from skanycbm._cli.main import main
from skanycbm._pages.review.session import Review
from skanycbm._pages.teach.session import Teaching

IDS = [f"{row:03d}" for row in range(200)]


def test_the_demo_mends_a_mistake_fixes_a_shortcut_and_its_next_steps_run(
    tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    printed, complaints = capfd.readouterr()
    assert complaints == ""
    black_box, bottleneck = map(float, re.findall(r"accuracy: +([\d.]+)%", printed))
    assert min(black_box, bottleneck) > 90
    pattern = r"calls it (\w+)\.\s+Told that it is digit (\d), its own head says (\w+)"
    before, digit, after = re.search(pattern, printed).groups()
    assert before != after == ["even", "odd"][int(digit) % 2]
    before, after = map(float, re.findall(r"([\d.]+)% in the worst group", printed))
    assert after > before + 15
    assert re.search(r"Old: .*Failed: .*\n +Fixed: .*Passed: ", printed)
    for name in "probing", "curve", "audit", "shortcuts", "fixed/report":
        path = tmp_path / "skanycbm-demo" / f"{name}.html"
        assert str(path.resolve()) in printed
        assert "<img" in path.read_text(encoding="utf-8")

    def look(page):
        opened.append(page.url)

    warnings.filterwarnings("ignore", ".*scored on the others")
    opened, folder = [], tmp_path / "skanycbm-demo" / "explanation"
    monkeypatch.setattr("webbrowser.open", lambda _: True)
    for page in Review, Teaching:
        monkeypatch.setattr(page, "wait", look)
    report = (folder / "report.html").read_text(encoding="utf-8")
    for place, text in (tmp_path, printed), (folder, report):
        monkeypatch.chdir(place)
        for step in re.findall(r"(?:   |<pre>)skanycbm ([^<\n]+)", text):
            assert main(shlex.split(step)) == 0
    assert len(opened) == 3
    assert "--image-column picture" in report


@pytest.fixture
def folder(reviews, tmp_path, monkeypatch):
    """A layer folder, and a sheet in another order that lacks ten of its rows."""
    monkeypatch.chdir(tmp_path)
    layers = {name: reviews.stack[name][:200] for name in ("noise", "final")}
    LayerStack(layers, ids=IDS).save("layers")
    LayerStack({"inputs": layers["noise"]}, ids=IDS).save("inputs")
    sheet = {
        "id": IDS,
        "author": [f"{row % 50:0{1 + row // 100 * 2}d}" for row in range(200)],
        "=SUM(A1)": reviews.table["loud"][:200].map({0: "no", 1: "Yes"}),
        "length": 100 * reviews.X[:200, 7],
    }
    pd.DataFrame(sheet)[:9:-1].to_csv("labels.csv", index=False, sep=";", decimal=",")
    return tmp_path


GOOD = "probe layers labels.csv --out out --id-column id --groups author --continuous length"


@pytest.mark.filterwarnings("always:10 of 200 ids")
def test_probe_goes_from_files_to_a_report(folder, capsys):
    assert main(f"{GOOD} --baseline inputs --seed 1".split()) == 0
    printed = capsys.readouterr()
    assert "2 of 2 concepts detected" in printed.out
    assert "190 labelled rows in 100 groups" in printed.out
    assert printed.err.startswith("skanycbm: warning: 10 of 200 ids")
    table = pd.read_csv("out/probing.csv")
    assert list(table["concept"]) == ["'=SUM(A1)", "length"] * 2
    assert list(table["encoded"]) == list(table["p_adjusted"] < 0.05)
    assert table["score"][:2].max() < 0.65 < 0.95 < table["score"][2:].min()
    assert list(table["metric"][:2]) == ["roc_auc", "concordance"]
    assert (table["gain"][2:] > 0.3).all()
    assert (folder / "out/probing.png").read_bytes().startswith(b"\x89PNG")
    assert "=SUM(A1)" in (folder / "out/probing.html").read_text(encoding="utf-8")

    assert main(GOOD.split()) == 1
    assert "--overwrite" in capsys.readouterr().err
    in_capitals = GOOD.replace("author", "Author").replace("length", "LENGTH")
    assert main(f"{in_capitals} --overwrite --layers final --jobs 2 --seed 1".split()) == 0
    assert list(pd.read_csv("out/probing.csv")["score"]) == list(table["score"][2:])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("layers", "nowhere", "'nowhere' does not exist"),
        ("labels.csv", "nothing.csv", "nothing.csv"),
        ("--out out", "--out labels.csv", "is a file"),
        ("--out out", "", "required: --out"),
        ("--id-column id", "--id-column key", "--id-column 'key' is not a column"),
        ("--id-column id", "--ignore id", "ids of LAYERS in another order.*--id-column 'id'"),
        (
            "layers labels.csv --out out --id-column id",
            "layers/final.npy labels.csv --out out",
            "190 rows, but X has 200.*--id-column aligns",
        ),
        ("layers", "layers/final.npy", "LAYERS has no ids to match with --id-column 'id'"),
        ("author", "writer", "--groups 'writer' is not a column"),
        ("--continuous length", "", "pass --categorical 'length' or --continuous 'length'"),
        ("--continuous length", "--continuous lenght", "Did you mean 'length'"),
        ("length", "length --ignore length", "named twice"),
        ("length", "length --layers last", "'last'.*'noise', 'final'"),
        ("length", "length --folds 500", "--folds 500"),
        ("length", "length --jobs 0", "--jobs 0"),
        ("length", "length --seed -1", "--seed -1"),
        ("length", "length --encoding klingon", "--encoding 'klingon'"),
    ],
)
@pytest.mark.filterwarnings("ignore:10 of 200 ids")
def test_a_mistake_gives_one_line(folder, capsys, old, new, message):
    with pytest.raises(SystemExit) as stop:
        sys.exit(main(GOOD.replace(old, new, 1).split()))
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code
    assert re.match(f"skanycbm: error: .*{message}", line)
    assert not (folder / "out").exists()


def test_probe_compares_domains_of_a_parquet_file(reviews, tmp_path, monkeypatch):
    pytest.importorskip("pyarrow")
    monkeypatch.chdir(tmp_path)
    X, site = reviews.X[:200].astype("f4"), np.array(["north", "south"] * 100)
    loud = (reviews.table["loud"][:200] == 1) == (site == "north")
    pd.DataFrame({"key": IDS, "embedding": list(X)}).to_parquet("layers.parquet")
    pd.DataFrame({"key": IDS, "site": site, "loud": loud})[::-1].to_csv("labels.csv", index=False)
    command = "probe layers.parquet labels.csv --out out --id-column key --domains site"
    assert main(command.split()) == 0
    table = pd.read_csv("out/transfer.csv")
    assert table["verdict"].tolist() == ["transfers", "inverted", "inverted", "transfers"]
    expected = probe_transfer(X, {"loud": loud}, domains=site, random_state=0).table
    np.testing.assert_allclose(table["score"], expected["score"])
    assert "inverted" in (tmp_path / "out/transfer.html").read_text(encoding="utf-8")
    assert (tmp_path / "out/transfer.png").exists()


def test_extract_writes_what_the_library_gives(pretrained, tmp_path, monkeypatch, capsys):
    name, texts = "sentence-transformers/all-MiniLM-L6-v2", ["Good, and cheap.", "NA", 'Très "bon"']
    net, tokenizer = pretrained(name)
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"key": IDS[:3], "review": texts, "stars": 4}).to_csv("texts.csv", index=False)
    command = f"extract {name} texts.csv --out layers --id-column key --pool first"
    assert main(command.split()) == 1
    assert "Name one with --text-column" in capsys.readouterr().err
    assert main(f"{command} --text-column review --layers hidden_states.2".split()) == 0
    stack = LayerStack.open("layers")
    expected = extract_layers(net, texts, "encoder.layer.1", tokenizer=tokenizer, pool="first")
    assert (stack.names, stack.ids.tolist()) == (["hidden_states.2"], IDS[:3])
    np.testing.assert_allclose(stack["hidden_states.2"], expected["encoder.layer.1"], atol=1e-5)
    assert main(f"{command} --text-column review".split()) == 1
    assert "--overwrite" in capsys.readouterr().err
