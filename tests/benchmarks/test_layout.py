"""Who may import whom, and that the manual's commands and links lead somewhere."""

import argparse
import ast
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text(encoding="utf-8")
    for path in sorted((ROOT / "benchmarks").rglob("*.py"))
}
SCRIPTS = {name for name, source in SOURCES.items() if '__name__ == "__main__"' in source}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text("utf-8") for page in PAGES)
COMMANDS = sorted(set(re.findall(r"python -m (benchmarks\b[^`\n]*)", MANUAL)))


def imports_from_benchmarks(source):
    """Each name counts as a module too, since ``from a import b`` may be either."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {node.module or "", *(f"{node.module}.{alias.name}" for alias in node.names)}
    return {name for name in names if name.partition(".")[0] == "benchmarks"}


def script_of(command):
    name = command.split()[0]
    return name if name in SOURCES else f"{name}.__main__"


def test_no_module_imports_a_script():
    imported = {name: imports_from_benchmarks(source) & SCRIPTS for name, source in SOURCES.items()}
    assert {name: scripts for name, scripts in imported.items() if scripts} == {}


def test_common_holds_no_script_and_needs_no_other_folder():
    common = {name for name in SOURCES if name.startswith("benchmarks.common.")}
    imported = {module for name in common for module in imports_from_benchmarks(SOURCES[name])}
    assert {module for module in imported if not module.startswith("benchmarks.common")} == set()
    assert not common & SCRIPTS


def test_the_products_tests_take_nothing_from_benchmarks():
    paths = [path for path in (ROOT / "tests").rglob("*.py") if path.parent.name != "benchmarks"]
    assert [path for path in paths if imports_from_benchmarks(path.read_bytes())] == []


def test_each_of_the_manuals_commands_names_a_script():
    assert COMMANDS
    assert set(map(script_of, COMMANDS)) <= SCRIPTS


class Parsed(Exception):
    """Stops a script once it has read its command line."""


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")  # concept-erasure calls it.
@pytest.mark.parametrize("command", COMMANDS)
def test_a_script_accepts_the_manuals_arguments(command, monkeypatch):
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_stop(*arguments, **options):
        parse_args(*arguments, **options)
        raise Parsed

    try:
        script = importlib.import_module(script_of(command))
    except ModuleNotFoundError as error:
        if error.name.startswith(("benchmarks", "skanycbm")):
            raise
        pytest.skip(f"needs {error.name}")
    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    with pytest.raises(Parsed):
        script.main(command.split()[1:])


def test_the_files_that_the_manual_names_exist():
    paths = re.findall(r"benchmarks/[\w/]+\.\w+", MANUAL)
    assert paths
    assert [path for path in paths if not (ROOT / path).is_file()] == []
