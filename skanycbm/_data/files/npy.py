"""One layer's ``.npy`` file: written a block of rows at a time, and read through a memory map."""

import tokenize
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

_UNREADABLE = OSError, ValueError, EOFError, OverflowError, SyntaxError, tokenize.TokenError


class NpyWriter:
    """Writes rows to a file, which is complete after `finish`.

    The file is reopened for each block, since a model can have more layers than a process can
    have open files.
    """

    def __init__(self, file: Path, dtype: np.dtype, width: int) -> None:
        self.file, self.dtype, self.width, self.n_rows = file, dtype, width, 0
        with file.open("wb") as stream:
            self._write_header(stream)
            self._start = stream.tell()

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, self.width

    def put(self, rows: np.ndarray, places: np.ndarray) -> None:
        """Write each row at its place, a run of neighbours at a time."""
        rows = np.ascontiguousarray(rows, self.dtype)
        starts = np.flatnonzero(np.diff(places, prepend=-2) != 1)
        with self.file.open("r+b") as stream:
            for start, run in zip(starts, np.split(rows, starts[1:]), strict=False):
                stream.seek(self._start + int(places[start]) * rows[0].nbytes)
                stream.write(run.data)
        self.n_rows = max(self.n_rows, int(places.max(initial=-1)) + 1)

    def finish(self) -> "NpyWriter":
        # NumPy pads a header so that its length does not change as the first axis grows.
        with self.file.open("r+b") as stream:
            self._write_header(stream)
        return self

    def _write_header(self, stream: BinaryIO) -> None:
        header = {"descr": self.dtype.str, "fortran_order": False, "shape": self.shape}
        np.lib.format.write_array_header_1_0(stream, header)


def map_layer(file: Path) -> np.ndarray:
    """Memory-map one ``.npy`` file, read-only."""
    try:
        return np.lib.format.open_memmap(file, mode="r")
    except _UNREADABLE as error:
        raise ValueError(
            f"'{file}' is missing, cut short, or not a plain array of numbers ({error}). Save it "
            "again with numpy.save, as floats of shape (n_samples, n_features). Pickled arrays "
            "are never loaded."
        ) from error


def file_token(file: Path) -> str:
    """What changes when a file is written again, found without reading it."""
    status = file.stat()
    return f"{file.name}:{status.st_size}:{status.st_mtime_ns};"


class LazyLayer:
    """Stands in for a memory map, and has its file open only while some rows of it are in use."""

    def __init__(self, file: Path) -> None:
        self.file, self.token = file, self._token(file)
        mapped = map_layer(file)
        self.shape, self.dtype, self.ndim = mapped.shape, mapped.dtype, mapped.ndim

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        mapped = map_layer(self.file)
        if self._token(self.file) != self.token:
            raise ValueError(f"'{self.file}' was replaced after it was opened. Open it again.")
        return mapped[rows]

    @staticmethod
    def _token(file: Path) -> tuple[str, int]:
        return file_token(file), file.stat().st_ino
