"""The black box, the CBM and both AnyCBMs behind one interface, and how they are scored.

Each is fitted when it is built. ``hidden(split)`` runs it as far as the layer where noise may be
added. From there ``concepts(hidden)`` gives concept probabilities, and ``proba(hidden, mask,
values)`` gives class probabilities, after setting the concepts under `mask` to `values`.
"""

import numpy as np
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from benchmarks.common import baselines
from benchmarks.paper.tasks import enough_epochs
from skanycbm import AnyCBMClassifier


def _probabilities(logits):
    if logits.shape[1] == 1:
        logits = np.hstack([np.zeros_like(logits), logits])
    # In single precision confident rows would tie at 1, which lowers ROC AUC.
    return softmax(logits.astype(float), axis=1)


def _corrected(concepts, mask, values):
    return concepts if mask is None else np.where(mask, values, concepts)


class BlackBox:
    """It has no concepts, so corrections leave it as it is."""

    def __init__(self, task, seed=None):
        self.task = task

    def hidden(self, split):
        return split.layer(self.task.noisy_layer)

    def concepts(self, hidden):
        return None

    def proba(self, hidden, mask=None, values=None):
        return _probabilities(self.task.head(self.task.onward(hidden)))


class Bottleneck:
    """The standard CBM, which alone is given the task's labels."""

    def __init__(self, task, seed):
        epochs = enough_epochs(task.cbm_epochs, len(task.train), task.tiny)
        self.model = baselines.CBM(epochs, task.cbm_width, task.n_outputs, seed)
        self.model.fit(task.train.inputs, task.train.concepts, task.train.y)

    def hidden(self, split):
        return self.model.hidden(split.inputs)

    def concepts(self, hidden):
        return self.model.transform(hidden)

    def proba(self, hidden, mask=None, values=None):
        return _probabilities(self.model.logits(_corrected(self.concepts(hidden), mask, values)))


class Authors(BlackBox):
    """AnyCBM by the authors' recipe."""

    def __init__(self, task, seed):
        super().__init__(task)
        epochs = enough_epochs(task.recipe_epochs, len(task.train), task.tiny)
        self.model = baselines.Recipe(epochs, task.reconstruction_weight, seed, task.rectified)
        self.model.fit(task.onward(self.hidden(task.train)), task.train.concepts)

    def concepts(self, hidden):
        return self.model.transform(self.task.onward(hidden))

    def proba(self, hidden, mask=None, values=None):
        concepts = _corrected(self.concepts(hidden), mask, values)
        return _probabilities(self.task.head(self.model.decode(concepts)))


class Ours:
    """`AnyCBMClassifier`, with its defaults apart from `params`. The residual is dropped."""

    def __init__(self, task, seed, **params):
        length = {"max_iter": 8} if task.tiny else {}
        self.model = AnyCBMClassifier(task.head, random_state=seed, **length, **params)
        self.model.fit(task.train.layers, concepts=task.train.table)
        self.layer = params.get("layer", task.noisy_layer)
        self.onward = np.asarray if "layer" in params else task.onward

    def hidden(self, split):
        return split.layer(self.layer)

    def concepts(self, hidden):
        return self.model.transform(self.onward(hidden))

    def proba(self, hidden, mask=None, values=None):
        if mask is None:
            return self.model.predict_proba(self.onward(hidden))
        return self.model.intervene_proba(self.onward(hidden), mask, values)


METHODS = {
    "Black box": BlackBox,
    "CBM": Bottleneck,
    "AnyCBM, authors' recipe": Authors,
    "AnyCBM, defaults": Ours,
}


def mean_auc(truth, scores):
    """The mean ROC AUC over the columns in which `truth` takes both values."""
    varies = truth.any(axis=0) & ~truth.all(axis=0)
    return roc_auc_score(truth[:, varies], scores[:, varies])


def measure(method, task, split):
    """Every score of a method on a split, in percent. Fidelity is agreement with the black box."""
    hidden, black_box = method.hidden(split), BlackBox(task)
    proba, concepts = method.proba(hidden), method.concepts(hidden)
    original = black_box.proba(black_box.hidden(split)).argmax(axis=1)
    # The second of two classes says all, and the first's probability is rounded more coarsely.
    classes = np.arange(proba.shape[1])[-task.n_outputs :]
    scores = {
        "task_auc": mean_auc(split.y[:, None] == classes, proba[:, classes]),
        "task_accuracy": np.mean(proba.argmax(axis=1) == split.y),
        "fidelity": np.mean(proba.argmax(axis=1) == original),
    }
    if concepts is not None:
        truth = split.concepts.to_numpy(bool)
        scores["concept_auc"] = mean_auc(truth, concepts)
        scores["concept_accuracy"] = np.mean((concepts > 0.5) == truth)
    return {name: 100 * score for name, score in scores.items()}
