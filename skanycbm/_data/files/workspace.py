"""The hidden folder in which an output is made. One that a killed run left goes with the next."""

import errno
import os
import platform
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

LOCK, OWNER = "lock", "owner"
"""Files in a workspace. The system frees a lock when its process ends, however it does."""

DISK_ERRORS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS


@contextmanager
def workspace(output: Path) -> Iterator[Path]:
    """Yield an empty folder on the disk of `output`, and then remove it unless it is kept."""
    home = next(folder for folder in output.absolute().parents if folder.exists())
    folder = home / f".{uuid.uuid4().hex[:8]}.partial"
    owner = os.fsencode(platform.node()), os.fsencode(output.name)
    _clear_abandoned(home, owner)
    is_open = False
    try:
        with ExitStack() as held:
            (stage := folder / folder.name).mkdir(parents=True)
            # Where the file system has no locks, no later run can take this one either.
            with suppress(OSError, NotImplementedError):
                held.enter_context(_lock(folder))
            (folder / OWNER).write_bytes(b"/".join(owner))
            is_open = True
            yield stage
    except OSError as error:
        if is_open and error.errno not in DISK_ERRORS:
            raise
        raise type(error)(
            f"Cannot write '{output}': {error.strerror or error}. Choose a place that you may "
            "write to, and that has room."
        ) from error
    finally:
        if not is_open or (folder / OWNER).exists():
            shutil.rmtree(folder, ignore_errors=True)


def check_writable(output: Path) -> None:
    """So that a full or read-only disk is known before the long work."""
    with workspace(output.expanduser()):
        pass


def keep(stage: Path) -> None:
    """Let a finished output stay in its workspace: one without an owner is never removed."""
    (stage.parent / OWNER).unlink()


def _lock(folder: Path) -> Any:
    # Imported here since it loads asyncio, which `import skanycbm` does without.
    from filelock import FileLock

    return FileLock(folder / LOCK, timeout=0)


def _clear_abandoned(home: Path, owner: tuple[bytes, bytes]) -> None:
    """Locks may not reach across machines, so another's workspace goes only with its output."""
    for file in home.glob(f".????????.partial/{OWNER}"):
        with suppress(OSError, NotImplementedError):
            machine, _, name = file.read_bytes().partition(b"/")
            if machine == owner[0] or name == owner[1]:
                with _lock(file.parent):
                    pass
                shutil.rmtree(file.parent)
