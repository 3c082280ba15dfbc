"""The result of `explain_model`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from skanycbm._anycbm.estimator import AnyCBM
from skanycbm._anycbm.rules.result import Rules
from skanycbm._data.stack import LayerStack
from skanycbm._discovery.dictionary.estimator import ConceptDictionary
from skanycbm._editing.edits.kinds import Edit
from skanycbm._explain.editors.base import Editor
from skanycbm._explain.editors.regions import N_FILLERS, RegionEditor
from skanycbm._explain.former import upgraded
from skanycbm._messages.arguments import FLAG, as_list, check_value
from skanycbm._messages.wording import brief, choices
from skanycbm._report.marks import Card
from skanycbm._report.page import Page
from skanycbm._report.result import Overview, Result
from skanycbm._shortcuts.finding.result import Shortcuts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHOWN = 6
"""Concepts that `repr` lists."""


@dataclass(frozen=True, repr=False, eq=False)
class Explanation(Result):
    """What `explain_model` found.

    Attributes
    ----------
    table : DataFrame
        One row per ``concept``, the causes first. Its ``verdict`` is "cause", "rides along",
        "untested" or, if it has no place to edit, "goes with". On ``n_edited`` inputs, its edits
        move the outputs by ``effect``, and like edits of something else by ``control``. A cause's
        ``importance`` is the difference, times ``4p(1 − p)`` if it is in a share p of the inputs;
        any other concept's is 0. ``flips``, from ``low`` to ``high``, is that of a check of the
        cause's edit, and taking it out ``mends`` that many of up to 100 mistakes. ``class`` is the
        output that a cause moves most, by a mean ``change``, or else the one that the concept has
        its highest ``correlation`` with. ``weight`` is its weight in that output's rule, and
        ``read_auc`` the ROC AUC at which `model` reads it in held-out inputs.
    edits : dict
        Each cause's edit by its name, for `check_model` and `fix_model`.
    stack : LayerStack
        One row per input: the mean of the explained layer, the head's input or else the model's
        outputs, and the concept table.
    tokens : LayerStack or None
        That layer's token rows; None if it has none, or if the concepts were given.
    dictionary : ConceptDictionary or None
        Named, and with one concept for each phrase or mark. None without a layer, or for given
        concepts.
    model : AnyCBMClassifier, AnyCBMRegressor or None
        Fitted around the network's head, on three quarters of the inputs. A regressor gives a
        label's log-odds, or a quantity. None with `reader`, or without a linear head.
    rules : Rules or None
        From `class_rules`; None without `model`.
    shortcuts : Shortcuts or None
        From `find_shortcuts`, with `model` and at least 20 inputs whose true class is known.
    """

    stack: LayerStack
    tokens: LayerStack | None
    dictionary: ConceptDictionary | None
    model: AnyCBM | None
    rules: Rules | None
    shortcuts: Shortcuts | None
    edits: dict[str, Edit]
    _editor: Editor | None
    _subject: str
    _leading: Sequence[Card]
    _report: Page
    _columns: Sequence[str] = "concept", "verdict", "importance", "class", "flips"
    """Those that `repr` shows."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgraded(state) if "_findings" in state else state)

    def edit(
        self, concepts: Any, *, name: str | None = None, cover: bool = False, control: bool = False
    ) -> Edit:
        """Make one edit of several concepts, whether they are causes or not.

        Words become an `Add`, and columns take another row's values. A region is covered, in the
        explained pictures that have it, by pictures that have little of it. A small one is also
        pasted on any other picture.

        Parameters
        ----------
        concepts : str or list of str
            From `table`.
        name : str, default=None
            What results call the edit. By default, the concepts' names.
        cover : bool, default=False
            For pictures: cover the region however small it is, as suits a background.
        control : bool, default=False
            For pictures: cover the region by pictures that have the most of it. What that changes
            is the harm of covering, so compare it with the edit of ``cover=True``.

        Returns
        -------
        edit
            For `check_model` and `fix_model`.
        """
        check_value("cover", cover, FLAG)
        check_value("control", control, FLAG)
        names = list(dict.fromkeys(as_list(concepts)))
        known = [] if self._editor is None else self._editor.presence.columns.tolist()
        if self._editor is None or not names:
            cause = "concepts is empty" if known else "These concepts have no place to edit"
            raise ValueError(
                f"{cause}. Name concepts that were found in words, patches or columns."
            )
        if unknown := [concept for concept in names if concept not in known]:
            raise ValueError(
                f"concepts has {brief(unknown[0])}, which cannot be edited. "
                + choices(unknown[0], known)
            )
        name = name or " + ".join(names) + (" (control)" if control else "")
        if not (cover or control):
            return self._editor.edit(names, name)
        if not isinstance(self._editor, RegionEditor):
            raise ValueError("cover and control are for regions of pictures. Leave them out.")
        if not control:
            return self._editor.edit(names, name, can_put_in=False)
        return self._editor.cover(names, name, self._editor.by_area(names)[-N_FILLERS:])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the strongest examples of the first concepts, on `ax` or a new figure."""
        from skanycbm._report.marks_plot import plot_strongest

        return plot_strongest(ax, self._leading)

    def _page(self) -> Page:
        return replace(self._report, lead="\n".join([self._report.lead, *self.cautions]))

    def _overview(self) -> Overview:
        shown = self.table[list(self._columns)].head(SHOWN)
        notes = [] if self.rules is None else [repr(self.rules).partition("\n")[0]]
        return Overview(f"Explanation: {self._subject}", shown, notes=notes, digits=2)
