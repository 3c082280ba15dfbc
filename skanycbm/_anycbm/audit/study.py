"""Checks of whether a concept bottleneck, and corrections to it, deserve trust."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._anycbm.audit.result import Audit
from skanycbm._anycbm.engine.detour import RESIDUALS, Block, Detour, Inputs
from skanycbm._anycbm.estimator import detour_for_study, find_anycbm
from skanycbm._blackbox.head.reliance import Reliance
from skanycbm._data.examples import find_table, read_labels
from skanycbm._data.folds import make_rng
from skanycbm._data.rows import check_groups
from skanycbm._data.targets import Target
from skanycbm._messages.arguments import check_option
from skanycbm._numerics.scaling import Scaling, fit_scaling
from skanycbm._numerics.stats import intervals
from skanycbm._numerics.stats.intervals import Estimate
from skanycbm._numerics.stats.ranking import pair_counts
from skanycbm._report.cautions import interval_cautions

NEEDS = {
    "fidelity": "the target layer in X",
    "concept_auc": "concepts",
    "concept_brier": "concepts",
    "concept_r2": "concepts",
    "influence": "",
    "reliance": "concepts, y and the target layer in X",
    "leakage": "the target layer in X",
    "steering": "the target layer in X",
    "fixed": "concepts and y",
    "broken": "concepts and y",
    "residual_share": "the target layer in X",
}
"""The checks in the table's order, and what each needs."""

Finding = tuple[str, str, Estimate, float]
Terms = dict[str, np.ndarray]


def audit(
    model: Any,
    X: Any,
    concepts: Any = None,
    y: Any = None,
    *,
    residual: str = "drop",
    realign: bool = False,
    groups: Any = None,
    random_state: Any = None,
) -> Audit:
    """Check how faithful a concept bottleneck is, and how its concepts steer it.

    The checks are ``fidelity``, ``concept_auc``, ``concept_brier`` (``concept_r2`` for a
    continuous concept), ``influence``, ``reliance``, ``leakage``, ``steering``, ``fixed``,
    ``broken`` and ``residual_share``. There is no overall verdict. A check whose inputs are missing
    is left out of the table, and the result says so.

    ``influence`` is what a correction does, and includes all that goes with the concept, the class
    too. ``reliance`` holds `y` fixed, and is still a correlation. Whether the model uses a concept
    shows only on edited inputs, in `find_shortcuts` with `pairs`.

    Parameters
    ----------
    model : AnyCBMClassifier, AnyCBMRegressor or a fitted search over one
        The fitted model.
    X : LayerStack or array of shape (n_samples, n_features)
        Rows that the model was not fitted on.
    concepts : DataFrame or array of shape (n_samples, n_columns), default=None
        The true concepts; by default the stack's table, if it has one.
    y : array of shape (n_samples,) or (n_samples, n_outputs), default=None
        The true targets, which ``reliance``, ``fixed`` and ``broken`` need.
    residual : {"drop", "keep"}, default="drop"
        What becomes of the part of the embedding that the concepts do not explain.
    realign : bool, default=False
        Let the corrections update the concepts that go with them. Like `residual`, it affects only
        ``fixed`` and ``broken``.
    groups : array of shape (n_samples,), default=None
        Marks related rows, which then count as one unit in the intervals.
    random_state : int, RandomState or Generator, default=None
        Seeds the random moves of the ``influence`` baseline, and the resampling behind
        ``reliance``; by default the model's seed.

    Returns
    -------
    Audit
        With `table`, `plot` and `to_html`.

    Examples
    --------
    >>> from skanycbm import AnyCBMClassifier, audit
    >>> from skanycbm.datasets import load_even_odd
    >>> data = load_even_odd()
    >>> model = AnyCBMClassifier(data.head, classes=data.classes, random_state=0).fit(data.train)
    >>> table = audit(model, data.test, y=data.y_test).table
    >>> print(table.query("check == 'broken'")["score"].item())
    0.0
    """
    model = find_anycbm(model)
    check_option("residual", residual, RESIDUALS)
    detour, (given, _) = detour_for_study(model, X, realign), find_table(X, concepts)
    inputs = detour.inputs(X, "keep" if detour.layers.has_target(X) else residual)
    labels = None if given is None else read_labels(detour.schema, inputs.rows, given)
    y = None if y is None else inputs.y(y)
    units = check_groups(groups, inputs.rows)
    rng = make_rng(model.random_state if random_state is None else random_state)
    terms = AuditTerms(inputs, labels, y, residual == "keep", rng).collect()
    findings = [*_of_model(terms, units), *_influences(detour, terms, units)]
    if labels is not None:
        findings += _readings(detour, terms["predicted"], labels, units)
    if labels is not None and y is not None and inputs.target is not None:
        scale = np.sqrt(max(terms["output_variance"].mean(), 1e-300))
        held = Target.of(y, detour.head.classifies)
        related = np.arange(len(y)) if units is None else units
        reliance = Reliance(detour.head, inputs.target, held, related, detour.n_outputs, scale, rng)
        estimates = zip(detour.schema.names, reliance(labels, detour.contrasts), strict=True)
        findings += [("reliance", name, estimate, 0.0) for name, estimate in estimates]
    findings.sort(key=lambda finding: list(NEEDS).index(finding[0]))
    table = pd.DataFrame(
        [(check, concept, *estimate, baseline) for check, concept, estimate, baseline in findings],
        columns=["check", "concept", "score", "low", "high", "baseline"],
    )
    done, continuous = set(table["check"]), detour.schema.continuous
    # Each of these two is for one kind of concept, and is not missed where there is none.
    uses = {"concept_brier": (~continuous).any(), "concept_r2": continuous.any()}
    missing = [check for check in NEEDS if check not in done and uses.get(check, True)]
    facts = {
        "n_samples": len(inputs),
        "classifies": detour.head.classifies,
        "residual": residual,
        "realign": realign,
        "not_run": {check: NEEDS[check] for check in missing},
    }
    return Audit(table, facts, cautions=tuple(interval_cautions(table, len(inputs), units)))


@dataclass
class AuditTerms:
    """Without `labels`, `y` or a target layer, the terms that need it are left out."""

    inputs: Inputs
    labels: np.ndarray | None
    y: np.ndarray | None
    keep: bool
    rng: np.random.Generator

    def collect(self) -> Terms:
        """Arrays with one entry per row, or per row and concept."""
        n_samples, output_mean = len(self.inputs), 0.0
        for block in self.inputs.blocks():
            output_mean += block.outputs(block.predicted).sum(axis=0, dtype=float) / n_samples
        scaling = self._target_scaling()
        terms: Terms = {}
        for block in self.inputs.blocks():
            block_terms = self._faithfulness(block, scaling.mean.astype(float), output_mean)
            block_terms |= self._influence(block, scaling) | self._corrections(block)
            for name, values in block_terms.items():
                if name not in terms:
                    terms[name] = np.empty((n_samples, *values.shape[1:]), values.dtype, order="F")
                terms[name][block.rows] = values
        return terms

    def _target_scaling(self) -> Scaling:
        """The first block's decodings stand in for a missing target layer."""
        if self.inputs.target is not None:
            return fit_scaling(self.inputs.target, None)
        block = next(self.inputs.blocks())
        return fit_scaling(block.embed(block.predicted), None)

    def _errors(self, block: Block, concepts: np.ndarray, truth: np.ndarray) -> np.ndarray:
        head = block.detour.head
        return head.errors(head.predictions(block.embed(concepts)), truth)

    def _faithfulness(self, block: Block, embedding_mean: np.ndarray, output_mean: float) -> Terms:
        deviations = np.square(block.outputs(block.predicted) - output_mean)
        terms = {"output_variance": deviations.mean(axis=1)}
        if block.target is None:
            return terms
        head, bottleneck = block.detour.head, block.without_residual()
        answers = head.predictions(block.target)
        hard = true = block.detour.schema.harden(block.predicted)
        if self.labels is not None:
            true = np.where(np.isnan(self.labels[block.rows]), hard, self.labels[block.rows])
        terms |= {"black_box": answers} if head.classifies else {"total": deviations.sum(axis=1)}
        return terms | {
            "soft_error": self._errors(bottleneck, block.predicted, answers),
            "hard_error": self._errors(bottleneck, hard, answers),
            "true_error": self._errors(bottleneck, true, answers),
            "residual": np.square(block.target - block.decoded, dtype=float).sum(axis=1),
            "variance": np.square(block.target - embedding_mean).sum(axis=1),
        }

    def _influence(self, block: Block, scaling: Scaling) -> Terms:
        """Moves are measured in each feature's standard deviations, so units do not matter."""
        # No person gives these values, so the model's trust in people has no part.
        detour, head = replace(block.detour, auto_trust=False), block.detour.head
        block = replace(block, detour=detour)
        moved, by_chance = np.empty((2, *block.predicted.shape), np.float32)
        directions = self.rng.standard_normal((len(block), detour.decoder.n_outputs), np.float32)
        gain = scaling.gain.astype(np.float32)
        directions *= np.sqrt(scaling.variance) / np.linalg.norm(
            directions * (gain > 0), axis=1, keepdims=True
        ).clip(min=1e-30)
        for concept, values in enumerate(detour.contrasts.T):
            low, high = (block.embed(block.with_value(concept, value)) for value in values)
            start = head.outputs(low)
            moved[:, concept] = head.distance(head.outputs(high), start)
            high -= low
            high *= gain
            low += np.sqrt(np.einsum("ij,ij->i", high, high))[:, None] * directions
            by_chance[:, concept] = head.distance(head.outputs(low), start)
        return {"moved": moved, "moved_by_chance": by_chance}

    def _corrections(self, block: Block) -> Terms:
        if self.labels is None:
            return {}
        terms = {"predicted": block.predicted}
        if self.y is not None:
            block, truth = block if self.keep else block.without_residual(), self.y[block.rows]
            corrected = block.correct(self.labels[block.rows])
            terms["error_before"] = self._errors(block, block.predicted, truth)
            terms["error_after"] = self._errors(block, corrected, truth)
        return terms


def _of_model(terms: Terms, units: np.ndarray | None) -> Iterator[Finding]:
    if "soft_error" in terms:
        total, constant = terms.get("total"), 0.0
        if total is None:
            constant = pd.Series(terms["black_box"]).value_counts(normalize=True).max()
        for check, errors in ("fidelity", terms["soft_error"]), ("steering", terms["true_error"]):
            if total is None:
                yield check, "", intervals.share(~errors, None, units), constant
            else:
                yield check, "", intervals.r_squared(errors, total, units), constant
        lost = terms["hard_error"].astype(float) - terms["soft_error"]
        yield "leakage", "", intervals.signed(lost, total, units), 0.0
        unexplained = intervals.positive(terms["residual"], terms["variance"], units)
        yield "residual_share", "", unexplained, 1.0
    if "error_before" in terms:
        before, after = terms["error_before"], terms["error_after"]
        yield "fixed", "", intervals.share(after < before, None, units), 0.0
        yield "broken", "", intervals.share(after > before, None, units), 0.0


def _influences(detour: Detour, terms: Terms, units: np.ndarray | None) -> Iterator[Finding]:
    for index, name in enumerate(detour.schema.names):
        moved, by_chance = terms["moved"][:, index], terms["moved_by_chance"][:, index]
        if not detour.profile.varies[index]:
            score, baseline = intervals.UNDEFINED, np.nan
        elif detour.head.classifies:
            score, baseline = intervals.share(moved, None, units), by_chance.mean(dtype=float)
        else:
            variance = terms["output_variance"]
            real, random = (intervals.positive(d**2, variance, units) for d in (moved, by_chance))
            score, baseline = Estimate(*np.sqrt(real)), np.sqrt(random.score)
        yield "influence", name, score, baseline


def _readings(
    detour: Detour, predicted: np.ndarray, labels: np.ndarray, units: np.ndarray | None
) -> Iterator[Finding]:
    """How well each concept is read."""
    for index, name in enumerate(detour.schema.names):
        read, truth = predicted[:, index], labels[:, index]
        continuous = detour.schema.continuous[[index]]
        if not detour.profile.varies[index]:
            yield "concept_auc", name, intervals.UNDEFINED, 0.5
            yield "concept_r2" if continuous else "concept_brier", name, intervals.UNDEFINED, np.nan
            continue
        wins, pairs = pair_counts(read[None], truth[None], continuous)
        yield "concept_auc", name, intervals.share(wins[0], pairs[0], units, overlap=2), 0.5
        errors, usual = (
            np.nan_to_num((g - truth) ** 2) for g in (read, detour.profile.mean[index])
        )
        if continuous:
            yield "concept_r2", name, intervals.r_squared(errors, usual, units), 0.0
        else:
            brier, constant = (intervals.share(e, ~np.isnan(truth), units) for e in (errors, usual))
            yield "concept_brier", name, brier, constant.score
