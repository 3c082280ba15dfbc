"""Every Python example in the README and the manual runs, page by page."""

import re
from pathlib import Path

import pytest
from matplotlib import pyplot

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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    """A comment on the line after a `print` is that call's output."""
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in BLOCK.findall(page.read_text(encoding="utf-8")):
        require_downloads(block)
        exec(compile(block, page.name, "exec"), namespace)
        pyplot.close("all")
        printed = capsys.readouterr().out.splitlines()
        for shown in re.findall(r"^print\(.*\n# (.*)", block, re.MULTILINE):
            assert shown in printed
