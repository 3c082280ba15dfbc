"""Edits, which make the versions of an input on which `check_model` runs a model."""

from skanycbm._editing.edits.cover import Cover, Mark
from skanycbm._editing.edits.files import load_edits
from skanycbm._editing.edits.kinds import Add, Custom, Paste, Remove, Swap

__all__ = ["Add", "Custom", "Paste", "Remove", "Swap", "load_edits"]

# A pickle names the module of each class, so these take the one that never moves. Only
# an explanation makes a Cover or a Mark.
for _name in [*__all__, Cover.__name__, Mark.__name__]:
    globals()[_name].__module__ = __name__
