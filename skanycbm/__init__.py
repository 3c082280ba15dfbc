"""Explain a trained model in concepts, check what that shows, and correct the model."""

from skanycbm import _moved
from skanycbm import edits as edits
from skanycbm import results as results
from skanycbm._anycbm.audit.study import audit
from skanycbm._anycbm.classifier import AnyCBMClassifier
from skanycbm._anycbm.curve.study import intervention_curve
from skanycbm._anycbm.regressor import AnyCBMRegressor
from skanycbm._anycbm.rules.study import class_rules
from skanycbm._blackbox.extraction.function import extract_layers
from skanycbm._data.files.sheets.reader import read_concepts
from skanycbm._data.stack import LayerStack
from skanycbm._discovery.dictionary.estimator import ConceptDictionary
from skanycbm._discovery.phrases.function import label_concepts
from skanycbm._editing.checking.study import check_model
from skanycbm._editing.fixing.study import fix_model
from skanycbm._explain.function import explain_model
from skanycbm._fitting.selector import LayerSelector
from skanycbm._pages.review.session import review
from skanycbm._pages.teach.session import teach
from skanycbm._probing.layers.study import probe_layers
from skanycbm._probing.locating.study import locate
from skanycbm._probing.probe import ConceptProbe
from skanycbm._probing.scorer import ConceptScorer, concept_scorer
from skanycbm._probing.transfer.study import probe_transfer
from skanycbm._shortcuts.eraser.estimator import ConceptEraser
from skanycbm._shortcuts.finding.study import find_shortcuts

__version__ = "0.4.0"

__all__ = [
    "AnyCBMClassifier",
    "AnyCBMRegressor",
    "ConceptDictionary",
    "ConceptEraser",
    "ConceptProbe",
    "LayerSelector",
    "LayerStack",
    "audit",
    "check_model",
    "class_rules",
    "concept_scorer",
    "explain_model",
    "extract_layers",
    "find_shortcuts",
    "fix_model",
    "intervention_curve",
    "label_concepts",
    "locate",
    "probe_layers",
    "probe_transfer",
    "read_concepts",
    "review",
    "teach",
]

# A pickle names the module of each class and function, so these take the one that never moves.
for _name in set(__all__) - {"concept_scorer"}:
    globals()[_name].__module__ = __name__
ConceptScorer.__module__ = __name__
_moved.install()
