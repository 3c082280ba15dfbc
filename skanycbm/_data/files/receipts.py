"""A hidden receipt lists the files that were written, so that no other is ever overwritten.

In format 1, it is JSON with `format_version`, and `files`: each one's `fingerprint` by its path.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath

from skanycbm._messages.wording import listing

FORMAT_VERSION = 1
RECEIPT = ".skanycbm"
"""Its name inside a folder. Beside a file, it follows a dot and that file's name."""

MOST_HASHED_BYTES = 16 << 20
"""Larger files are layers, which nobody edits by hand, and which take long to read again."""

CLUTTER = ".DS_Store", "Thumbs.db", "desktop.ini"
"""What file browsers leave in a folder."""

SIDECAR = "._"
"""On some drives, macOS keeps a file's attributes in another with this before its name."""


def fingerprint(file: Path) -> str:
    status = file.stat()
    if status.st_size > MOST_HASHED_BYTES:
        return f"{status.st_size} bytes at {status.st_mtime_ns}"
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def write_receipt(receipt: Path) -> None:
    """For all files in the folder that holds it."""
    folder = receipt.parent
    files = sorted(entry for entry in folder.rglob("*") if entry.is_file())
    listed = {file.relative_to(folder).as_posix(): fingerprint(file) for file in files}
    text = json.dumps({"format_version": FORMAT_VERSION, "files": listed}, indent=1)
    receipt.write_text(text, encoding="utf-8")


def read_receipt(receipt: Path) -> dict[str, str]:
    """Each file's fingerprint. A receipt that is missing or damaged vouches for none."""
    try:
        return dict(json.loads(receipt.read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def check_unchanged(receipt: Path, names: Iterable[str]) -> None:
    """Refuse files that are not as their receipt has them, if there is one."""
    if not (listed := read_receipt(receipt)):
        return
    for name in sorted(names):
        if (file := receipt.parent / name).is_file() and fingerprint(file) != listed.get(name):
            raise FileExistsError(
                f"'{file}' has changed since it was written, or is a large file that was copied "
                "without its date. A change would be lost. Move or delete it, or choose "
                "another path."
            )


def check_holds_only(folder: Path, names: Collection[str]) -> None:
    """Refuse a folder that holds anything but the files of these `names`, as they were written."""
    if others := sorted(_other_entries(folder, PurePosixPath(), {*names, RECEIPT})):
        raise FileExistsError(
            f"'{folder}' holds {listing(others, 3)}, which would be lost. Move that away, or "
            "choose another path."
        )
    check_unchanged(folder / RECEIPT, names)


def _other_entries(folder: Path, inside: PurePosixPath, names: set[str]) -> Iterator[str]:
    for entry in (folder / inside).iterdir():
        path = inside / entry.name
        if entry.is_symlink():
            yield str(path)
        elif entry.is_dir() and any(name.startswith(f"{path}/") for name in names):
            yield from _other_entries(folder, path, names)
        elif entry.is_dir() or not (str(path) in names or _is_clutter(entry)):
            yield str(path)


def _is_clutter(file: Path) -> bool:
    is_sidecar = file.name.startswith(SIDECAR) and (file.parent / file.name[2:]).exists()
    return file.name in CLUTTER or is_sidecar
