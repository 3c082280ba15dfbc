"""Replacing files and folders whole or not at all. Nothing old goes before the new is on disk."""

import glob
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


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
    stage = _new_stage(path.parent)
    try:
        yield stage
        _flush(*stage.iterdir(), stage)
    except BaseException:
        shutil.rmtree(stage, ignore_errors=True)
        raise
    try:
        check(path)
        _swap({stage: path})
    except OSError as error:
        with suppress(OSError):
            stage = stage.rename(path.with_name(f"{path.name}{stage.stem}"))
        raise type(error)(
            f"The finished folder could not take the place of '{path}': {error} Nothing is lost: "
            f"it is in '{stage}'. Open it there, or rename it."
        ) from error


@contextmanager
def staged_files(folder: Path) -> Iterator[Path]:
    """Yield an empty folder whose files all move to `folder` if the block succeeds, or none."""
    stage = _new_stage(folder)
    try:
        yield stage
        moves = {file: folder / file.name for file in stage.iterdir()}
        if taken := [target for target in moves.values() if target.is_dir()]:
            raise IsADirectoryError(f"'{taken[0]}' is a folder. Move it, or write elsewhere.")
        _flush(*moves)
        _swap(moves)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def write_text(file: Path, text: str) -> None:
    """Replace one file in a single step, so that a reader finds either the old or the new."""
    stage = _new_stage(file.parent)
    try:
        staged = stage / file.name
        staged.write_text(text, encoding="utf-8")
        _flush(staged)
        staged.replace(file)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def set_aside(path: Path) -> Path | None:
    """Where `path` is, if a process was killed between the two renames that replace it."""
    previous = path.parent.glob(f"{glob.escape(path.name)}.*.previous")
    return max(previous, key=os.path.getmtime, default=None)


def is_vacant(path: Path) -> bool:
    """Whether a folder can be written there without replacing anything."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def _new_stage(parent: Path) -> Path:
    stage = parent / f".{uuid.uuid4().hex[:8]}.partial"
    stage.mkdir(parents=True)
    return stage


def _swap(moves: dict[Path, Path]) -> None:
    """Rename each source to its target, and undo every step if one fails."""
    token, done = uuid.uuid4().hex[:8], []
    aside = {t: t.with_name(f"{t.name}.{token}.previous") for t in moves.values() if t.exists()}
    try:
        for source, target in [*aside.items(), *moves.items()]:
            source.rename(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            with suppress(OSError):
                target.rename(source)
        raise
    _flush(*{target.parent for target in moves.values()})
    for old in aside.values():
        # Windows cannot delete a file that is still mapped.
        with suppress(OSError):
            if old.is_dir():
                shutil.rmtree(old)
            else:
                old.unlink()


def _flush(*paths: Path) -> None:
    for path in paths:
        if path.is_dir():
            # Windows and some network file systems cannot flush a folder.
            with suppress(OSError):
                _fsync(path, os.O_RDONLY)
        else:
            _fsync(path, os.O_RDWR)


def _fsync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
