"""Tuning the student: its last layer alone if that is enough, and otherwise all of it.

The loss of a case is ``‖mean of its versions − target‖² + consistency · variance of its versions``.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skanycbm._blackbox.network.batching import BATCH_SIZE
from skanycbm._editing.fixing.cases import UNEDITED, Case
from skanycbm._editing.fixing.lessons import (
    Lessons,
    Seen,
    case_means,
    deviations,
    flip_rate,
    run_cases,
    survey,
)
from skanycbm._editing.fixing.student import Student
from skanycbm._messages.progress import progress
from skanycbm._messages.wording import counted

CONSISTENCY, MOST_CONSISTENCY = 10, 300
"""It triples after a round that leaves too many flips, unless the outputs are far off already."""

ROUNDS, WARM_UP = 4, 8
"""A round is an epoch, and costs about two bare passes over all versions."""

SMALL, SMALL_ROUNDS, SMALL_STEPS = 10**6, 8, 150
"""A network with fewer weights has less to build on, and its steps cost little."""

LEAST_RATE = 2e-5
"""A small pull on a large, steep network gives a rate too low to change what that has learnt."""

VERSIONS_PER_CASE = 3
RIDGES = 1e-6, 1e-4, 1e-2, 1


class Score(NamedTuple):
    """On validation cases. The first two are in units of the targets' variance."""

    error: float
    variance: float
    flips: float

    def loss(self, consistency: float) -> float:
        return self.error + consistency * self.variance


class Tuner:
    """Keeps the weights that did best on validation, and what was `done` to get them."""

    def __init__(self, student: Student, lessons: Lessons, max_flips: float, seed: int) -> None:
        self.student, self.lessons, self.seed = student, lessons, seed
        self.rng = np.random.default_rng(seed)
        self.is_small = sum(weight.numel() for weight in student.network.parameters()) < SMALL
        # The fix must pass on other inputs, with its whole interval.
        self.wanted_flips, self.consistency = max_flips / 4, CONSISTENCY
        self.first = self._score(lessons.seen_in(lessons.validation))
        self.kept, self.done = self._weights(), ""

    def tune(self, verbose: bool | None) -> str:
        """Leave the best weights in the network, and say which were tuned; "" if none."""
        if self.student.last_layer is not None and self._refit_last_layer():
            return "its last layer"
        self._load(self.kept)
        self._train(verbose)
        self._load(self.kept)
        return self.done

    def _refit_last_layer(self) -> bool:
        """By ridge regression on the cached rows. Returns whether that is enough."""
        layer, lessons = self.student.last_layer, self.lessons
        train, validation = map(lessons.seen_in, (lessons.train, lessons.validation))
        has_bias = layer.bias is not None and layer.bias.requires_grad
        steps = _ridge_steps(train, lessons.targets[lessons.train], has_bias)

        def score_of(step: Tensor) -> Score:
            change = validation.rows @ step[:-1] + step[-1]
            return self._score(validation._replace(logits=validation.logits + change))

        step = min(steps, key=lambda step: score_of(step).loss(MOST_CONSISTENCY))
        with torch.no_grad():
            layer.weight += step[:-1].T
            if has_bias:
                layer.bias += step[-1]
        # The network has the last word, since more may follow the layer, or share its weights.
        return self._is_enough(score_of(step)) and self._is_enough(self._validate())

    def _is_enough(self, score: Score) -> bool:
        """A tenth of the edits' pull may remain, and the outputs must be near their targets."""
        is_blind = score.flips <= self.wanted_flips and score.variance <= self.first.variance / 100
        return is_blind and score.error <= 0.02

    def _train(self, verbose: bool | None) -> None:
        """With Adam, at a rate that falls to 0, until a round gains little."""
        weights, best = self.student.weights, self.first
        n_rounds, n_steps = ROUNDS, len(self._epoch())
        if self.is_small:
            n_rounds, n_steps = SMALL_ROUNDS, max(n_steps, SMALL_STEPS)
        batches, previous, total = self._batches(), self.first, n_rounds * n_steps
        optimizer = torch.optim.Adam(weights, self._rate(batches), fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / WARM_UP, 1) * (1 - step / total)
        )
        for step in progress("Tuning", verbose, range(1, total + 1), unit="step"):
            # The quickest way to agree is to become constant, so that demand starts low.
            self._backward(next(batches), self.consistency ** min(step / n_steps, 1))
            torch.nn.utils.clip_grad_norm_(weights, 0.1)
            optimizer.step()
            schedule.step()
            if step % n_steps:
                continue
            score = self._validate()
            if score.loss(self.consistency) < best.loss(self.consistency):
                best, self.kept = score, self._weights()
                self.done = f"{self.student.extent}, for {counted(step, 'step')}"
            has_room = score.error < 0.25 and self.consistency < MOST_CONSISTENCY
            before, now = (one.loss(self.consistency) for one in (previous, score))
            if score.flips > self.wanted_flips and has_room:
                self.consistency = min(3 * self.consistency, MOST_CONSISTENCY)
            elif before - now < max(0.15 * before, 0.005) and self.done:
                return
            previous = score

    def _rate(self, batches: Iterator[np.ndarray]) -> float:
        """Half of Polyak's. Adam's first step moves each weight by the rate, whatever its slope."""
        loss = slope = 0.0
        for batch in islice(batches, 3):
            loss += self._backward(batch, consistency=1)
            slope += sum(
                float(w.grad.abs().sum()) for w in self.student.weights if w.grad is not None
            )
        return float(
            np.clip(0.5 * loss / max(slope, 1e-12), 0 if self.is_small else LEAST_RATE, 0.01)
        )

    def _backward(self, batch: np.ndarray, consistency: float) -> float:
        """A pass with gradients takes several times the memory, so it has fewer inputs."""
        self.student.network.zero_grad()
        n_inputs, total = self.student.model.batch_size or BATCH_SIZE, 0.0
        size = n_inputs if self.is_small else max(n_inputs // 8, 1)
        for part in np.split(batch, range(size, len(batch), size)):
            seen = run_cases(self.student, self.lessons.cases_in(part), self.rng, VERSIONS_PER_CASE)
            error, variance = self._terms(seen, self.lessons.targets[part])
            loss = (error + consistency * variance) * len(part) / len(batch)
            loss.backward()
            total += loss.item()
        return total

    def _batches(self) -> Iterator[np.ndarray]:
        while True:
            yield from self._epoch()

    def _epoch(self) -> list[np.ndarray]:
        """Every edited case, and at most as many unedited ones, which keep the rest in place."""
        cases = dict(
            zip(self.lessons.train, self.lessons.cases_in(self.lessons.train), strict=True)
        )
        edited = [at for at, case in cases.items() if case.edit is not UNEDITED]
        covered = {cases[at].row for at in edited if cases[at].has_input}
        unedited = [at for at, case in cases.items() if case.edit is UNEDITED]
        others = self.rng.permutation([at for at in unedited if cases[at].row not in covered])
        chosen = self.rng.permutation([*edited, *others[: len(edited)]])
        # Texts of about one length share a batch, which spares padding.
        lengths = np.log([30 + self._length(cases[at]) for at in chosen])
        chosen = chosen[np.argsort(lengths + self.rng.normal(0, 0.05, len(chosen)))]
        size = 32 if self.is_small else int(np.clip(len(chosen) // 32, 4, 8))
        batches = np.array_split(chosen, -(-len(chosen) // size))
        return [batches[at] for at in self.rng.permutation(len(batches))]

    def _length(self, case: Case) -> int:
        is_text = self.student.model.tokenizer is not None
        return len(str(case.sentence or self.student.inputs[case.row])) if is_text else 0

    def _terms(self, seen: Seen, targets: Tensor) -> tuple[Tensor, Tensor]:
        scale, n_cases = self.lessons.scale, len(targets)
        errors = self.student.centred(case_means(seen.logits, seen.case, n_cases) - targets) / scale
        squares = (deviations(seen.logits, seen.case) / scale).square()
        return errors.square().mean(), case_means(squares, seen.case, n_cases).mean()

    def _score(self, seen: Seen) -> Score:
        error, variance = self._terms(seen, self.lessons.targets[self.lessons.validation])
        return Score(error.item(), variance.item(), flip_rate(seen, self.student))

    def _validate(self) -> Score:
        cases = self.lessons.cases_in(self.lessons.validation)
        return self._score(survey(self.student, cases, self.seed))

    def _weights(self) -> list[Tensor]:
        return [weight.detach().to("cpu", copy=True) for weight in self.student.weights]

    @torch.no_grad()
    def _load(self, values: list[Tensor]) -> None:
        for weight, value in zip(self.student.weights, values, strict=True):
            weight.copy_(value)


def _ridge_steps(seen: Seen, targets: Tensor, has_bias: bool) -> list[Tensor]:
    """For each penalty, the change of the weights that minimises the loss, and then the bias's."""
    rows, logits, goals = (part.cpu().double() for part in (seen.rows, seen.logits, targets))
    case, n_cases = seen.case.cpu(), len(targets)
    rows = torch.nn.functional.pad(rows, (0, 1), value=float(has_bias))
    pull = (MOST_CONSISTENCY / torch.bincount(case)[case, None]).sqrt()
    X = torch.cat([case_means(rows, case, n_cases), pull * deviations(rows, case)])
    Y = torch.cat([goals - case_means(logits, case, n_cases), -pull * deviations(logits, case)])
    values, vectors = torch.linalg.eigh(X.T @ X)
    moments, size = vectors.T @ (X.T @ Y), n_cases * rows.var(dim=0).mean() + 1e-12
    return [(vectors @ (moments / (values[:, None] + size * r))).to(targets) for r in RIDGES]
