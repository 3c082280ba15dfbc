"""Outputs beside other runs, after killed ones, and on disks that take nothing."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from skanycbm._data.files import workspace
from skanycbm._data.files.staging import staged_files, write_text

TABLE = Path("labels.csv")

KILLED = """
import os, pathlib
from skanycbm._data.files.workspace import workspace
with workspace(pathlib.Path("labels.csv")) as stage:
    (stage / "rows").write_text("half")
    os._exit(1)
"""


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def names():
    return sorted(entry.name for entry in Path().iterdir())


def write(text, overwrite=False, meanwhile=lambda: None):
    with staged_files([TABLE], overwrite) as stage:
        write_text(stage / TABLE, text)
        meanwhile()


def test_of_two_runs_to_one_file_the_later_fails_and_neither_table_is_lost():
    with pytest.raises(FileExistsError, match="Nothing is lost") as caught:
        write("slow", meanwhile=lambda: write("quick"))
    assert TABLE.read_text() == "quick"
    assert Path(str(caught.value).split("'")[-2], TABLE).read_text() == "slow"


def test_a_file_is_overwritten_only_as_it_was_written():
    write("first")
    write("second", overwrite=True)
    assert names() == [".labels.csv.skanycbm", "labels.csv"]
    with pytest.raises(FileExistsError, match="has changed"):
        write("third", overwrite=True, meanwhile=lambda: TABLE.write_text("mended"))
    with pytest.raises(FileExistsError, match="has changed"):
        write("fourth", overwrite=True, meanwhile=pytest.fail)
    assert TABLE.read_text() == "mended"


def test_a_file_without_a_receipt_is_set_aside():
    TABLE.write_text("mine")
    with pytest.warns(UserWarning, match="is kept as"):
        write("new", overwrite=True)
    assert [file.read_text() for file in sorted(Path().glob("labels*"))] == ["new", "mine"]


def test_a_killed_runs_work_is_cleared_and_a_live_runs_is_not(monkeypatch):
    with workspace.workspace(TABLE) as live:
        (live / "rows").write_text("half")
        assert subprocess.run([sys.executable, "-c", KILLED], check=False).returncode == 1
        assert len(names()) == 2
        with monkeypatch.context() as elsewhere:
            elsewhere.setattr("platform.node", lambda: "another machine")
            workspace.check_writable(Path("other.csv"))
        assert len(names()) == 2
        workspace.check_writable(Path("other.csv"))
        assert names() == [live.name]
        assert (live / "rows").read_text() == "half"
    assert names() == []


@pytest.mark.parametrize(
    ("step", "code"),
    [("mkdir", errno.EROFS), ("mkdir", errno.EACCES), ("write_bytes", errno.ENOSPC)],
)
def test_a_disk_that_takes_nothing_is_named_before_the_work(monkeypatch, step, code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, step, refuse)
    with pytest.raises(OSError, match=f"Cannot write 'labels.csv': {os.strerror(code)}"):
        write("text", meanwhile=pytest.fail)
    assert names() == []


def test_text_without_an_encoding_is_spelt_out():
    write("half \ud83d")
    assert TABLE.read_text() == r"half \ud83d"
