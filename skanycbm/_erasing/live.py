"""The eraser as a change that an edit makes in a running network."""

from torch import Tensor

from skanycbm._hooks.attaching import Copies
from skanycbm._nets.erasing import Eraser


class Erasing:
    n_values, is_idle, reads_concepts = 1, False, False

    def __init__(self, eraser: Eraser) -> None:
        self.eraser = Copies(eraser)

    def read(self, rows: Tensor) -> Tensor:
        return self.eraser.like(rows).read(rows)

    def move(self, read: Tensor, values: Tensor) -> Tensor:
        return -read @ self.eraser.like(read).directions
