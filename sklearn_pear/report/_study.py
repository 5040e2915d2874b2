"""The rows and the questions that every model in a report is put to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from sklearn_pear._explaining._background import Background
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._refitting._losses import Loss, loss_of
from sklearn_pear._tables._containers import as_table, from_records, take_rows
from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.nn._tasks import Classification
from sklearn_pear.report._effects import Effects, Probe
from sklearn_pear.report._explained import ExplanationCache
from sklearn_pear.report._grids import LEAST_SHARED_ROWS
from sklearn_pear.report._request import ReportRequest
from sklearn_pear.report._sample import Sample, sample_size
from sklearn_pear.report._scores import Predictions, Truth
from sklearn_pear.report._served import ServedModel


@dataclass(frozen=True)
class Study:
    request: ReportRequest
    names: list[str]  # of the columns
    truth: Truth
    threshold: float | None
    segments: dict[str, np.ndarray]  # per segment, whether each row is in it
    sample: Sample
    targets: np.ndarray  # the class or output that is explained in each of its rows
    background: Background
    probe: Probe

    @classmethod
    def of(cls, request: ReportRequest) -> "Study":
        rows = request.rows
        served = ServedModel(request.estimator)
        cut_off = served.own_cut_off(rows.X)
        target = request.target
        if target is None and cut_off is not None:
            target = request.estimator.classes_[cut_off.output]

        background = sample_background(request, request.seed)
        order = np.random.default_rng(request.seed).permutation(len(rows))
        size = sample_size(request.max_samples, as_table(rows.X).shape[1])
        subject = subject_of(served, take_rows(rows.X, order[:size]), background)
        targets = subject.all_targets(target)[0]
        focus = int(np.bincount(targets).argmax())

        threshold = request.threshold
        if threshold is None and cut_off is not None:
            threshold = cut_off.on(focus)
        is_above = np.zeros(len(rows), dtype=bool)
        if threshold is not None:
            is_above = served.outputs(rows.X)[:, focus] >= threshold
        segments = _segments(request)
        sample = Sample.of(order, size, is_above, segments)
        if len(sample.positions) > len(targets):
            subject = subject_of(served, take_rows(rows.X, sample.positions), background)
            targets = subject.all_targets(target)[0]

        probe = Probe.of(request.estimator, rows.X, request.include_rows, request.seed)
        names = subject.feature_names
        truth = _truth(request, focus)
        return cls(request, names, truth, threshold, segments, sample, targets, background, probe)

    @cached_property
    def model(self) -> "Contender":
        return Contender(self, ServedModel(self.request.estimator))

    def explained(self, served: ServedModel, background: Background) -> ExplanationCache:
        rows = take_rows(self.request.rows.X, self.sample.positions)
        return ExplanationCache(
            subject_of(served, rows, background), self.targets, self.request.seed
        )

    def may_show(self, n_rows: int) -> bool:
        """Whether figures of so few rows may be shown."""
        return n_rows >= (1 if self.request.include_rows else LEAST_SHARED_ROWS)


@dataclass(frozen=True)
class Contender:
    """A fitted model, with its answers to the study's questions. Each is found on first use."""

    study: Study
    served: ServedModel

    @cached_property
    def predictions(self) -> Predictions:
        return self.study.truth.predictions_of(self.served, self.study.request.rows.X)

    @cached_property
    def explained(self) -> ExplanationCache:
        return self.study.explained(self.served, self.study.background)

    @cached_property
    def effects(self) -> Effects:
        return self.study.probe.ask(self.served)

    def shap(self, n_rows: int) -> np.ndarray:
        return self.explained.shap_by_name(n_rows, self.study.names)

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each column's root mean square SHAP value."""
        return np.sqrt(np.mean(self.shap(self.study.sample.n_random) ** 2, axis=0))

    def is_above(self, threshold: float) -> np.ndarray:
        return self.predictions.outputs[:, self.study.truth.focus] >= threshold


def subject_of(served: ServedModel, rows: Any, background: Background) -> ExplanationSubject:
    background = replace(background, rows=served.select(background.rows))
    return prepare(served.model, served.select(rows), "probability", background, "input")


def background_pool(request: ReportRequest) -> tuple[Any, np.ndarray | None]:
    """The rows that backgrounds are sampled from, and their weights."""
    if request.background is not None:
        return from_records(request.background, getattr(request.rows.X, "columns", None)), None
    rows = request.rows if request.train is None else request.train
    return rows.X, rows.weights


def sample_background(request: ReportRequest, seed: int) -> Background:
    pool, weights = background_pool(request)
    is_weighted = weights is not None and np.ptp(weights) > 0
    return Background.sampled_from(pool, seed, weights if is_weighted else None)


def _segments(request: ReportRequest) -> dict[str, np.ndarray]:
    if request.segments is None:
        return {}
    if request.include_rows:
        return request.segments.members()
    return request.segments.without_small(LEAST_SHARED_ROWS).members()


def _truth(request: ReportRequest, focus: int) -> Truth:
    rows = request.rows
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights / rows.weights.max()
    loss = loss_of(unwrap(request.estimator).final)
    if not is_classifier(request.estimator):
        return Truth(_amounts(rows.y, focus, loss), weights, loss, focus, None)
    classes = np.asarray(request.estimator.classes_)
    task = Classification(classes)
    train = request.train
    training = None if train is None else (task.encode(train.y), train.weights)
    return Truth(task.encode(rows.y), weights, loss, focus, classes, training)


def _amounts(y: np.ndarray, focus: int, loss: Loss) -> np.ndarray:
    outputs = y.reshape(len(y), -1)
    if focus >= outputs.shape[1]:
        raise ValueError(f"y must have a column for each output; got shape {y.shape}.")
    amounts = outputs[:, focus].astype(np.float64)
    is_valid = np.isfinite(amounts)
    if loss.power is not None:
        is_valid &= amounts > 0 if loss.power >= 2 else amounts >= 0
    if not is_valid.all():
        raise ValueError(
            f"y must be finite, and possible under the loss {loss.name!r}; got "
            f"{amounts[~is_valid][0]}. Leave such rows out, or give them weight zero."
        )
    return amounts
