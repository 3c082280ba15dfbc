"""Every Python example in the README and the manual runs, page by page."""

import ast
import inspect
import re
from contextlib import nullcontext
from itertools import takewhile
from pathlib import Path

import pytest
from matplotlib import pyplot

import skanycbm

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


def require_downloads(block):
    for name in re.findall(r'"([\w-]+/[\w.-]+)"', block) if "transformers" in block else []:
        transformers = pytest.importorskip("transformers")
        try:
            transformers.AutoConfig.from_pretrained(name)
        except OSError as error:
            pytest.skip(f"the rest of the page needs to download {name}: {error}")


def shown_by(statement, lines):
    """The comments beside and right under each `print` in a statement, which are its output."""
    shown = []
    for node in ast.walk(statement):
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "print":
            beside = lines[node.end_lineno - 1].encode()[node.end_col_offset :].decode().lstrip()
            under = takewhile(
                lambda line: line.startswith("#"), map(str.lstrip, lines[node.end_lineno :])
            )
            shown += [comment[2:] for comment in filter(None, [beside, *under])]
    return shown


def run_block(block, namespace, capsys):
    for statement in ast.parse(block).body:
        is_said_to_warn = "# warns" in block.splitlines()[statement.end_lineno - 1]
        with pytest.warns(UserWarning, match=".") if is_said_to_warn else nullcontext():
            exec(compile(ast.Module([statement], []), "the page", "exec"), namespace)
        printed = capsys.readouterr().out.splitlines()
        if shown := shown_by(statement, block.splitlines()):
            assert printed == shown


@pytest.mark.parametrize("block", ["print(1)  # 2", "print(1)\n# 2", "print(1)\n# 1\n# 2"])
def test_a_wrong_output_is_noticed(block, capsys):
    with pytest.raises(AssertionError):
        run_block(block, {}, capsys)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in BLOCK.findall(page.read_text(encoding="utf-8")):
        require_downloads(block)
        run_block(block, namespace, capsys)
        pyplot.close("all")


@pytest.mark.parametrize("name", skanycbm.__all__)
def test_every_parameter_is_documented_in_place(name):
    thing = getattr(skanycbm, name)
    entries = re.findall(r"^([\w, ]+) : ", inspect.getdoc(thing), re.MULTILINE)
    documented = {parameter for entry in entries for parameter in entry.split(", ")}
    assert set(inspect.signature(thing).parameters) - {"kwargs"} <= documented
