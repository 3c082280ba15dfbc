"""Replacing files and folders whole or not at all. Nothing old goes before the new is on disk."""

import glob
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from skanycbm._data.files.receipts import RECEIPT, check_unchanged, read_receipt, write_receipt
from skanycbm._data.files.workspace import keep, workspace
from skanycbm._messages.wording import listing, message_of, parameter, warn


@contextmanager
def staged_folder(path: Path, check: Callable[[Path], None]) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` only if the block succeeds.

    `check` refuses a `path` that must not be replaced. It runs before the block and after it.
    """
    path = path.expanduser().resolve()
    check(path)
    if os.path.ismount(path) or Path.cwd().is_relative_to(path):
        raise ValueError(
            f"path '{path}' is a mount point or the working directory, and cannot be replaced "
            f"whole. Name a folder inside it, such as '{path / 'layers'}'."
        )
    with workspace(path) as stage:
        yield stage
        write_receipt(stage / RECEIPT)
        _flush(*stage.iterdir(), stage)
        with _keeping_on_failure(stage, path):
            with suppress(OSError):
                path.rmdir()
            old = [path] if path.exists() else []
            check(path)
            is_vouched_for = bool(read_receipt(path / RECEIPT))
            previous = _swap({stage: path}, old)
    _discard(previous, is_vouched_for)


@contextmanager
def staged_files(files: Sequence[Path], overwrite: bool) -> Iterator[Path]:
    """Yield a folder in which to write `files`, which are neighbours. All are replaced, or none."""
    receipt = files[0].with_name(f".{files[0].name}{RECEIPT}")
    _replaceable_files(files, receipt, overwrite)
    with workspace(files[0]) as stage:
        yield stage
        write_receipt(stage / receipt.name)
        _flush(*stage.iterdir())
        with _keeping_on_failure(stage, files[0]):
            old = _replaceable_files(files, receipt, overwrite)
            is_vouched_for = bool(read_receipt(receipt))
            previous = _swap({stage / file.name: file for file in files}, old)
            (stage / receipt.name).replace(receipt)
    _discard(previous, is_vouched_for)


def write_text(file: Path, text: str) -> None:
    # Half an emoji, and a byte of a file's name that is not UTF-8, have no encoding.
    write_bytes(file, text.encode(errors="backslashreplace"))


def write_bytes(file: Path, content: bytes) -> None:
    """Replace one file in a single step, so that a reader finds either the old or the new."""
    with workspace(file) as stage:
        (stage / file.name).write_bytes(content)
        _flush(stage / file.name)
        file.parent.mkdir(parents=True, exist_ok=True)
        (stage / file.name).replace(file)


def set_aside(path: Path) -> Path | None:
    """Where `path` is, if a process was killed between the two renames that replace it."""
    previous = path.parent.glob(f"{glob.escape(path.name)}.*.previous")
    return max(previous, key=os.path.getmtime, default=None)


def is_vacant(path: Path) -> bool:
    """Whether a folder can be written there without replacing anything."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def _replaceable_files(files: Sequence[Path], receipt: Path, overwrite: bool) -> list[Path]:
    """Those that exist."""
    old = [file for file in files if os.path.lexists(file)]
    for file in old:
        if file.is_dir():
            raise IsADirectoryError(f"'{file}' is a folder. Move it, or choose another path.")
        if not overwrite:
            remedy = "Choose another path, or pass " + parameter("overwrite", True) + "."
            raise FileExistsError(f"'{file}' exists. " + remedy)
    check_unchanged(receipt, [file.name for file in old])
    return old


@contextmanager
def _keeping_on_failure(stage: Path, output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        try:
            stage = stage.rename(output.with_name(f"{output.name}{stage.stem}"))
        except OSError:
            keep(stage)
        raise type(error)(
            f"The finished work could not take the place of '{output}': "
            + message_of(error)
            + f" Nothing is lost: it is in '{stage}'. Open it there, or rename it."
        ) from error


def _swap(moves: dict[Path, Path], old: list[Path]) -> list[Path]:
    """Set `old` aside and say where, and rename each source to its target. A failure undoes all."""
    token, done = uuid.uuid4().hex[:8], []
    aside = {path: path.with_name(f"{path.name}.{token}.previous") for path in old}
    try:
        for source, target in [*aside.items(), *moves.items()]:
            target.parent.mkdir(parents=True, exist_ok=True)
            if os.name == "posix" and source.is_file():
                # Renaming would replace a file that another run has just put there.
                target.touch(exist_ok=False)
            source.rename(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            with suppress(OSError):
                target.rename(source)
        raise
    _flush(*{target.parent for target in moves.values()})
    return list(aside.values())


def _discard(previous: list[Path], is_vouched_for: bool) -> None:
    """What has no receipt may be a person's work, and stays where it was set aside."""
    if previous and not is_vouched_for:
        warn(
            f"What was replaced is kept as {listing(map(str, previous))}, since nothing shows that "
            "it is as skanycbm wrote it. Delete it if you do not need it."
        )
        return
    for path in previous:
        # Windows cannot delete a file that is still mapped.
        with suppress(OSError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def _flush(*paths: Path) -> None:
    for path in paths:
        is_folder = path.is_dir()
        # Windows and some network file systems cannot flush a folder.
        with suppress(OSError) if is_folder else nullcontext():
            descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
