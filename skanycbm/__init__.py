"""Explain a trained model in concepts, check what that shows, and correct the model."""

from skanycbm._data.stack import LayerStack
from skanycbm._estimators.classifier import AnyCBMClassifier
from skanycbm._estimators.dictionary import ConceptDictionary
from skanycbm._estimators.eraser import ConceptEraser
from skanycbm._estimators.probe import ConceptProbe
from skanycbm._estimators.regressor import AnyCBMRegressor
from skanycbm._estimators.scorer import concept_scorer
from skanycbm._estimators.selector import LayerSelector
from skanycbm._explaining.explaining import explain_model
from skanycbm._hooks.extraction import extract_layers
from skanycbm._io.sheets.reader import read_concepts
from skanycbm._labelling.labelling import label_concepts
from skanycbm._review.session import review
from skanycbm._review.teaching.session import teach
from skanycbm._studies.auditing import audit
from skanycbm._studies.curve import intervention_curve
from skanycbm._studies.locating.study import locate
from skanycbm._studies.probing.study import probe_layers
from skanycbm._studies.probing.transfer import probe_transfer
from skanycbm._studies.rules.study import class_rules
from skanycbm._studies.shortcuts.study import find_shortcuts

__version__ = "0.3.0"

__all__ = [
    "AnyCBMClassifier",
    "AnyCBMRegressor",
    "ConceptDictionary",
    "ConceptEraser",
    "ConceptProbe",
    "LayerSelector",
    "LayerStack",
    "audit",
    "class_rules",
    "concept_scorer",
    "explain_model",
    "extract_layers",
    "find_shortcuts",
    "intervention_curve",
    "label_concepts",
    "locate",
    "probe_layers",
    "probe_transfer",
    "read_concepts",
    "review",
    "teach",
]
