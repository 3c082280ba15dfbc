"""`label_concepts` with a function as its model: sampling, memory, workers and checks."""

import re
import runpy
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

import skanycbm
from skanycbm import label_concepts

TEXTS = [f"number {row}" for row in range(100)]
DIGITS = ["1", "2", "3"]
EXPECTED = np.array([[digit in text for digit in DIGITS] for text in TEXTS], dtype=float)


class Mentions:
    """Notes each cell that it is asked for."""

    def __init__(self, scale=1.0):
        self.scale, self.asked, self.n_calls = scale, [], 0

    def __call__(self, texts, phrases):
        self.n_calls += 1
        self.asked += [(text, phrase) for text in texts for phrase in phrases]
        return [[self.scale * (phrase in text) for phrase in phrases] for text in texts]


def test_it_is_called_batch_by_batch_and_keeps_names_and_index():
    model, inputs = Mentions(), pd.Series(TEXTS, index=np.arange(100)[::-1])
    names = ["digit::one", "digit::two", "three"]
    table = label_concepts(
        inputs, dict(zip(names, DIGITS, strict=True)), model=model, batch_size=30
    )
    assert_frame_equal(table, pd.DataFrame(EXPECTED, inputs.index, names))
    assert (model.n_calls, len(model.asked)) == (4, 300)
    for same in iter(TEXTS), np.array(TEXTS), tuple(TEXTS):
        assert_frame_equal(
            label_concepts(same, DIGITS, model=model), pd.DataFrame(EXPECTED, None, DIGITS)
        )


def test_a_sample_is_labelled_and_a_larger_one_extends_it():
    model = Mentions()
    few, more, other = (
        label_concepts(TEXTS, DIGITS, model=model, max_rows=n_rows, random_state=seed).dropna()
        for n_rows, seed in [(40, 0), (60, 0), (40, 1)]
    )
    assert len(model.asked) == 3 * 140
    assert_array_equal(few, EXPECTED[few.index])
    assert len(few) == 40
    assert set(few.index) < set(more.index)
    assert set(few.index) != set(other.index)
    assert_array_equal(label_concepts(TEXTS, DIGITS, model=model, max_rows=1000), EXPECTED)


def test_an_added_phrase_or_input_costs_only_itself(tmp_path):
    model = Mentions()
    label_concepts(TEXTS[:90], DIGITS[:2], model=model, memory=tmp_path / "memory", memory_key="a")
    model.asked.clear()
    table = label_concepts(
        TEXTS[::-1], DIGITS, model=model, memory=joblib.Memory(tmp_path / "memory"), memory_key="a"
    )
    assert_array_equal(table, EXPECTED[::-1])
    new = [(text, "3") for text in TEXTS[:90]] + [(t, d) for t in TEXTS[90:] for d in DIGITS]
    assert sorted(model.asked) == sorted(new)


SCRIPT = """
import os, sys
from skanycbm import label_concepts

def model(texts, phrases):
    global n_calls
    n_calls += 1
    if n_calls == int(sys.argv[1]):
        os._exit(9)
    return [[text[-1] in ODD] for text in texts]

ODD = set("13579")
n_calls, texts = 0, [str(number) for number in range(100)]
table = label_concepts(texts, ["odd"], model=model, max_rows=50, batch_size=10, memory="memory")
labelled = table["odd"].dropna()
print(n_calls, len(labelled), (labelled == labelled.index % 2).all())
"""


def test_a_killed_run_resumes(tmp_path):
    def run(fatal_call):
        command = [sys.executable, "-c", SCRIPT, str(fatal_call)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert run(4).returncode == 9
    assert run(0).stdout.split() == ["2", "50", "True"]


def scaled(texts, phrases, scale):
    return Mentions(scale)(texts, phrases)


def closure(scale):
    return lambda texts, phrases: scaled(texts, phrases, scale)


def wrapper(scale):
    inner = (lambda values: values) if scale == 1 else (lambda values: values / 2)
    return lambda texts, phrases: inner(np.array(scaled(texts, phrases, 1)))


def in_globals(scale):
    code = "lambda texts, phrases: [[SCALE * (p in text) for p in phrases] for text in texts]"
    return eval(code, {"SCALE": scale})


@pytest.mark.parametrize(
    "make", [Mentions, closure, wrapper, in_globals, lambda scale: partial(scaled, scale=scale)]
)
def test_another_function_does_not_get_the_firsts_results(make, tmp_path):
    for scale in 1.0, 0.5:
        table = label_concepts(TEXTS, DIGITS, model=make(scale), memory=tmp_path)
        assert_array_equal(table, scale * EXPECTED)


IN_A_SCRIPT = {
    "list": "WORDS = [{word!r}]\ndef wanted(): return WORDS[0]",
    "set": "WORDS = {{{word!r}}}\ndef wanted(): return min(WORDS)",
    "chat": "CHAT = [{{'content': {word!r}}}]\ndef wanted(): return CHAT[0]['content']",
    "number": "import numpy\nN = numpy.int64({word})\ndef wanted(): return str(N)",
    "tensor": "import torch\nN = torch.tensor({word})\ndef wanted(): return str(N.item())",
    "default": "def wanted(*, word={word!r}): return word",
    "cached": "import functools\n@functools.cache\ndef wanted(): return {word!r}",
    "file": "import pathlib\ndef wanted(): return pathlib.Path('prompt.txt').read_text()",
    "path": "from pathlib import Path\ndef wanted(): return Path('prompts', 'a.txt').read_text()",
    "module": "def wanted(): return settings.WORD",
    "environment": "import os\ndef wanted(): return os.environ['WANTED_WORD']",
    "import": "def wanted():\n    from judge_settings import WORD\n    return WORD",
    "docstring": "class Judge: {word!r}\ndef wanted(): return Judge.__doc__",
    "class": """
import dataclasses
@dataclasses.dataclass
class Judge:
    n: int = 0
    @property
    def word(self): return self.choose()
    @staticmethod
    def choose(): return {word!r}
def wanted(): return Judge().word""",
}


@pytest.mark.parametrize("script", IN_A_SCRIPT.values(), ids=IN_A_SCRIPT)
def test_whatever_a_function_uses_is_noticed_and_else_it_is_recalled(
    script, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "prompts").mkdir()
    script += "\ndef model(texts, _): return print('ran') or [[t == wanted()] for t in texts]"
    for word, printed in ("1", "ran\n"), ("2", "ran\n"), ("1", ""):
        monkeypatch.setenv("WANTED_WORD", word)
        for name in "prompt.txt", "prompts/a.txt":
            (tmp_path / name).write_text(word)
        (tmp_path / "judge_settings.py").write_text(f"WORD = {word!r}")
        sys.modules.pop("judge_settings", None)
        (tmp_path / "script.py").write_text(script.format(word=word))
        settings = type(sys)("settings")
        settings.__file__, settings.WORD = "settings.py", word
        model = runpy.run_path("script.py", {"settings": settings})["model"]
        table = label_concepts(DIGITS, ["digit"], model=model, memory="kept")
        assert table["digit"].tolist() == [text == word for text in DIGITS]
        assert capsys.readouterr().out == printed


def test_a_function_that_cannot_be_compared_needs_a_name(tmp_path):
    model = Mentions()
    model.client = threading.Lock()
    with pytest.raises(ValueError, match=r"cannot be compared.*memory_key="):
        label_concepts(DIGITS, DIGITS, model=model, memory=tmp_path)
    for name, n_calls in ("first", 1), ("first", 1), ("second", 2):
        label_concepts(DIGITS, DIGITS, model=model, memory=tmp_path, memory_key=name)
        assert model.n_calls == n_calls


def test_a_file_that_was_replaced_is_labelled_again(tmp_path):
    paths = [tmp_path / "first.txt", tmp_path / "second.txt"]

    def model(paths, phrases):
        return Mentions()([path.read_text() for path in paths], phrases)

    for order in ["1", "2"], ["2", "1"]:
        for path, text in zip(paths, order, strict=True):
            path.write_text(text)
        table = label_concepts(paths, ["1"], model=model, memory=tmp_path / "memory")
        assert table["1"].tolist() == [text == "1" for text in order]


def test_workers_give_the_same_table(tmp_path):
    def model(texts, phrases):
        return [[bool(re.search(phrase, text)) for phrase in phrases] for text in texts]

    table = label_concepts(TEXTS, DIGITS, model=model, n_jobs=2, batch_size=7, memory=tmp_path)
    assert_array_equal(table, EXPECTED)


def test_progress_is_shown_only_if_asked_for(capsys):
    label_concepts(TEXTS, DIGITS, model=Mentions())
    assert capsys.readouterr() == ("", "")
    label_concepts(TEXTS, DIGITS, model=Mentions(), verbose=True)
    assert "100/100" in capsys.readouterr().err


def test_a_phrase_that_scores_every_row_alike_gets_a_warning_and_a_rare_one_none():
    with pytest.warns(UserWarning, match=r"^'number', 'x' scores nearly every row alike"):
        label_concepts(TEXTS, ["number", "77", "x"], model=Mentions())
    with pytest.warns(UserWarning, match="'1' scores nearly"):
        label_concepts(TEXTS, ["1"], model=Mentions(0.05))
    label_concepts(TEXTS[:5], ["x"], model=Mentions())


def test_every_estimator_and_study_takes_the_table(reviews, linear):
    def model(rows, phrases):
        return 0.1 + 0.8 * reviews.cells[rows][:, [0, 1, 3]]

    phrases = {"food::bad": "Bad food.", "food::good": "Good food.", "loud": "It was loud."}
    table = label_concepts(range(900), phrases, model=model, max_rows=400, random_state=0)
    X, stack = reviews.X, skanycbm.LayerStack(reviews.stack, concepts=table)
    assert skanycbm.ConceptProbe().fit(X, table).score(X, table) > 0.98
    assert set(skanycbm.probe_layers(stack, random_state=0).best_layer.values()) <= {
        "middle",
        "final",
    }
    moved = skanycbm.probe_transfer(X, table, domains=np.arange(900) % 2, random_state=0)
    assert set(moved.table["verdict"]) == {"transfers"}
    model = skanycbm.AnyCBMClassifier(reviews.head, **linear).fit(stack)
    assert set(model.intervene(X, {"food::bad": 0, "food::good": 0, "loud": 1})) == {2}
    assert skanycbm.audit(model, stack).table["score"].notna().any()
    assert skanycbm.intervention_curve(model, stack, y=reviews.y).table["score"].min() > 0.9
    study = skanycbm.find_shortcuts(reviews.head, X, reviews.y, concepts=table)
    assert study.table["relied_on"].all()
    erased = skanycbm.ConceptEraser("loud", keep_task=False).fit_transform(X, concepts=table)
    assert abs(np.corrcoef(erased[:, 3], reviews.cells[:, 3])[0, 1]) < 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"concepts": "soup"}, "Pass a list of phrases"),
        ({"concepts": []}, "no phrases"),
        ({"concepts": ["soup", " "]}, "an empty phrase"),
        ({"concepts": {"food": ""}}, "an empty phrase for 'food'"),
        ({"concepts": {"": "soup"}}, "an empty name for 'soup'"),
        ({"concepts": ["cold soup", "cold  soup "]}, "repeats the phrase"),
        ({"concepts": {"a": "soup", "b": "soup"}}, "repeats the phrase 'soup'"),
        ({"concepts": {"a": ["soup", "broth"]}}, "each name and phrase as a string"),
        ({"concepts": {"food": "a", "food::bad": "b"}}, "the name is ambiguous"),
        ({"inputs": "soup"}, "inputs='soup' is not a list"),
        ({"inputs": pd.DataFrame({"text": TEXTS})}, "one column of a table"),
        ({"inputs": []}, "inputs is empty"),
        ({"inputs": range(10**8)}, "more than 100,000,000 cells"),
        ({"model": lambda texts, _: np.zeros(len(texts))}, r"shape \(32,\) for.*shape \(32, 3\)"),
        ({"model": lambda texts, _: np.zeros((3, len(texts)))}, r"returned shape \(3, 32\)"),
        ({"model": lambda texts, _: [["yes"] * 3] * 32}, r"returned \[\['yes'"),
        ({"model": lambda *_: None}, "returned None"),
        ({"model": Mentions(5)}, "returned 5 for '1' and the input 'number 1'.*between 0 and 1"),
        ({"model": Mentions(np.nan)}, "returned nan"),
        ({"model": None}, "model=None is not valid"),
        ({"max_rows": 0.5}, "max_rows=0.5"),
        ({"batch_size": 0}, "batch_size=0"),
        ({"n_jobs": 0}, "n_jobs=0"),
        ({"memory_key": 1}, "memory_key=1"),
        ({"memory_key": "judge"}, "only with memory="),
        ({"memory": True}, "memory=True"),
        ({"memory": __file__}, "is a file"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises((TypeError, ValueError, OSError), match=message):
        label_concepts(**{"inputs": TEXTS, "concepts": DIGITS, "model": Mentions()} | options)


def test_a_damaged_memory_is_named(tmp_path):
    (tmp_path / "label_concepts.db").write_text("not a database, but long enough to be read as one")
    with pytest.raises(OSError, match=r"cannot be used.*Delete"):
        label_concepts(TEXTS, DIGITS, model=Mentions(), memory=tmp_path)


def test_a_damaged_result_is_not_recalled(tmp_path):
    label_concepts(TEXTS, DIGITS, model=Mentions(), memory=tmp_path)
    with closing(sqlite3.connect(tmp_path / "label_concepts.db")) as database, database:
        database.execute("UPDATE results SET value = zeroblob(length(value))")
    with pytest.raises(OSError, match=r"is damaged.*Delete"):
        label_concepts(TEXTS, DIGITS, model=Mentions(), memory=tmp_path)


def test_a_full_disk_is_an_os_error_that_names_the_folder(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fills_the_disk(texts, phrases):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
        return [[0.0]] * len(texts)

    try:
        with pytest.raises(OSError, match="kept' can be written and its disk has room"):
            label_concepts(DIGITS, ["a"], model=fills_the_disk, memory=tmp_path / "kept")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
