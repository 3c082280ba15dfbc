"""Writing a ``.npy`` file a block of rows at a time."""

from pathlib import Path
from typing import BinaryIO

import numpy as np


class NpyWriter:
    """Appends rows to a file, which is complete after `finish`.

    The file is reopened for each block, since a model can have more layers than a process can
    have open files.
    """

    def __init__(self, file: Path, dtype: np.dtype, width: int) -> None:
        self.file, self.dtype, self.width, self.n_rows = file, dtype, width, 0
        with file.open("wb") as stream:
            self._write_header(stream)

    def append(self, rows: np.ndarray) -> None:
        with self.file.open("ab") as stream:
            stream.write(np.ascontiguousarray(rows, self.dtype).data)
        self.n_rows += len(rows)

    def finish(self) -> None:
        # NumPy pads a header so that its length does not change as the first axis grows.
        with self.file.open("r+b") as stream:
            self._write_header(stream)

    def _write_header(self, stream: BinaryIO) -> None:
        shape = (self.n_rows, self.width)
        header = {"descr": self.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
