"""The classes of what the studies return, for type annotations and `isinstance`."""

from typing import Any

from skanycbm._anycbm.audit.result import Audit
from skanycbm._anycbm.curve.result import InterventionCurve
from skanycbm._anycbm.rules.result import Rules
from skanycbm._discovery.dictionary.gallery import Gallery
from skanycbm._editing.checking.result import Check
from skanycbm._editing.checking.versions import EditedPicture
from skanycbm._editing.fixing.result import Fix
from skanycbm._explain.association import Mistake
from skanycbm._explain.editors.columns import ColumnEditor
from skanycbm._explain.editors.regions import RegionEditor
from skanycbm._explain.editors.words import WordEditor
from skanycbm._explain.former import ExplainedCase, Findings
from skanycbm._explain.result import Explanation
from skanycbm._probing.layers.result import ProbingResult
from skanycbm._probing.locating.result import Locations
from skanycbm._probing.transfer.result import TransferResult
from skanycbm._report.marks import Bar, Card, MarkedPicture, MarkedText, Thumbnail
from skanycbm._report.page import Page, Section
from skanycbm._report.result import Result
from skanycbm._shortcuts.finding.result import Shortcuts

__all__ = [
    "Audit",
    "Check",
    "Explanation",
    "Fix",
    "Gallery",
    "InterventionCurve",
    "Locations",
    "ProbingResult",
    "Result",
    "Rules",
    "Shortcuts",
    "TransferResult",
]

_PARTS = (
    Bar,
    Card,
    ColumnEditor,
    EditedPicture,
    ExplainedCase,
    Findings,
    MarkedPicture,
    MarkedText,
    Mistake,
    Page,
    RegionEditor,
    Section,
    Thumbnail,
    WordEditor,
)
"""What results hold. These are here for pickles to name, and are not part of the interface."""

# A pickle names the module of each class, so these take one that never moves.
for _stored in *(globals()[name] for name in __all__), *_PARTS:
    _stored.__module__ = __name__


def __getattr__(name: str) -> Any:
    """Saved networks name the eraser's torch module, whose import must wait until then."""
    if name != "Eraser":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from skanycbm._shortcuts.eraser.module import Eraser

    return Eraser
