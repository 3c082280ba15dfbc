"""What the proof needs of each kind of input."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skanycbm._editing.edits.kinds import Edit


class Edited(NamedTuple):
    """An input with or without a concept, and a like edit of the input in `control_row`."""

    version: Any
    control: Any
    control_row: int


@dataclass(frozen=True, eq=False, repr=False)
class Editor(ABC):
    presence: pd.DataFrame
    """Whether each input of a sample has each concept that can be edited, by the input's row."""

    @abstractmethod
    def edited(self, concept: str, row: int, value: Any, rng: np.random.Generator) -> Edited | None:
        """The input without the concept if it has that, and else with it. None if it cannot be."""

    @abstractmethod
    def edit(self, concepts: Sequence[str], name: str, *, can_put_in: bool = True) -> Edit:
        """One edit of these concepts. `can_put_in` says whether putting them in has an effect."""

    def sparing(self, concepts: Sequence[str]) -> "Editor":
        """With controls that leave these alone, since editing another cause hides this one."""
        return self

    def spread(self) -> pd.Series:
        """1 for a concept in half of the inputs, and 0 for one that is in all or in none."""
        share = self.presence.mean()
        return 4 * share * (1 - share)
