"""The rows and the questions that every model in a report is put to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._explaining._background import Background
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._outcome import riskiest_rows
from sklearn_pear._refitting._losses import Loss, loss_of
from sklearn_pear._tables._containers import from_records
from sklearn_pear._wrappers._unwrap import fitted_models, unwrap
from sklearn_pear.inspection._effects import Effects, Probe
from sklearn_pear.nn._tasks import Classification
from sklearn_pear.report._chance import Units
from sklearn_pear.report._explained import ExplanationCache
from sklearn_pear.report._request import ReportRequest
from sklearn_pear.report._scores import Predictions, Truth
from sklearn_pear.report._served import CutOff, ServedModel

# SHAP's time grows with rows times columns.
EXPLAINED_CELLS = 2200
LEAST_EXPLAINED_ROWS = 30


@dataclass(frozen=True)
class Study:
    request: ReportRequest
    subject: ExplanationSubject  # of the user's model
    truth: Truth
    targets: np.ndarray  # the class or output that is explained in each row
    cut_off: CutOff | None
    background: Background
    probe: Probe

    @classmethod
    def of(cls, request: ReportRequest) -> "Study":
        X = request.rows.X
        served = ServedModel(request.estimator)
        background = _sample_background(request)
        subject = _subject_of(served, X, background)
        cut_off = served.own_cut_off(X)
        targets = subject.all_targets(_target(request, subject, cut_off))[0]
        focus = int(np.bincount(targets).argmax())
        if request.threshold is not None:
            cut_off = CutOff(focus, request.threshold, request.direction)
        probe = Probe.of(request.estimator, X, request.seed, groups=request.rows.group_codes)
        truth = _truth(request, focus)
        return cls(request, subject, truth, targets, cut_off, background, probe)

    @property
    def direction(self) -> int:
        return self.request.direction

    @property
    def names(self) -> list[str]:
        return self.subject.feature_names

    @cached_property
    def model(self) -> "Contender":
        return Contender(self, ServedModel(self.request.estimator), self.cut_off)

    def contender(self, model: ServedModel, keeps_own_cut_off: bool) -> "Contender":
        own = None
        if self.cut_off is not None and keeps_own_cut_off:
            own = model.own_cut_off(self.request.rows.X)
        return Contender(self, model, own or self.cut_off)

    @cached_property
    def order(self) -> np.ndarray:
        """Every sample takes its rows in this random order, so that samples share many rows."""
        return np.random.default_rng(self.request.seed).permutation(len(self.targets))

    @cached_property
    def random(self) -> np.ndarray:
        """The positions of a sample of all rows."""
        affordable = max(LEAST_EXPLAINED_ROWS, EXPLAINED_CELLS // len(self.names))
        return self.order[: min(self.request.max_samples, affordable)]

    def sample_of(self, is_inside: np.ndarray) -> np.ndarray:
        return self.order[is_inside[self.order]][: len(self.random)]

    def counted(self, rows: np.ndarray) -> Units:
        """For a share of these rows, in which each counts once."""
        return self.truth.units.take(rows).unweighted()

    def explained(self, served: ServedModel, background: Background) -> ExplanationCache:
        subject = self.subject
        if served.model is not self.request.estimator or background is not self.background:
            subject = _subject_of(served, self.request.rows.X, background)
        return ExplanationCache(subject, self.targets, self.direction, self.request.seed)


@dataclass(frozen=True)
class Contender:
    """A fitted model, with its answers to the study's questions. Each is found on first use."""

    study: Study
    served: ServedModel
    cut_off: CutOff | None

    @cached_property
    def predictions(self) -> Predictions:
        return self.study.truth.predictions_of(self.served, self.study.request.rows.X)

    @cached_property
    def explained(self) -> ExplanationCache:
        return self.study.explained(self.served, self.study.background)

    @cached_property
    def effects(self) -> Effects:
        return self.study.probe.effects_of(self.served.model)

    def shap(self, rows: np.ndarray) -> np.ndarray:
        """On the study's columns, with zeros for those that the model does not take."""
        names = self.study.names
        own = self.explained.subject.feature_names
        if own == names:
            return self.explained.shap(rows)
        values = np.zeros((len(rows), len(names)))
        values[:, [names.index(name) for name in own]] = self.explained.shap(rows)
        return values

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each column's root mean square SHAP value."""
        return np.sqrt(np.mean(self.shap(self.study.random) ** 2, axis=0))

    @property
    def threshold(self) -> float | None:
        return None if self.cut_off is None else self.cut_off.on(self.study.truth.focus)

    @cached_property
    def is_risky(self) -> np.ndarray:
        """Per row, whether it is above the cut-off, or without one among the riskiest."""
        study = self.study
        outputs = self.predictions.outputs
        if self.cut_off is not None:
            return self.cut_off.selects(outputs, study.truth.focus)
        risk = study.direction * outputs[np.arange(len(outputs)), study.targets]
        return np.isin(np.arange(len(risk)), riskiest_rows(risk))

    @cached_property
    def risky(self) -> np.ndarray:
        """A sample of those rows, which is empty where they are too few to be shown."""
        return self.study.sample_of(self.is_risky & self.study.truth.may_show(self.is_risky))


def _target(request: ReportRequest, subject: ExplanationSubject, own: CutOff | None) -> Any:
    """None leaves the choice to the subject."""
    if subject.means_all(request.target):
        raise ValueError("A report is on one class or output; got target='all'.")
    labels = subject.task.labels
    if request.target is not None:
        return request.target
    if own is not None:
        return labels[own.output]
    # As in scikit-learn, a bare cut-off is on the second class.
    network = fitted_model(fitted_models(request.estimator)[0])
    if network is None or len(labels) != 2 or request.threshold is not None:
        return None
    position = network.outcome.position
    return None if position is None else labels[position]


def _subject_of(served: ServedModel, rows: Any, background: Background) -> ExplanationSubject:
    background = replace(background, rows=served.select(background.rows))
    return prepare(served.model, served.select(rows), "probability", background, "input")


def background_pool(request: ReportRequest) -> tuple[Any, np.ndarray | None]:
    """The rows that backgrounds are sampled from, and their weights."""
    if request.background is not None:
        return from_records(request.background, getattr(request.rows.X, "columns", None)), None
    rows = request.rows if request.train is None else request.train
    return rows.X, rows.weights


def _sample_background(request: ReportRequest) -> Background:
    pool, weights = background_pool(request)
    is_weighted = weights is not None and np.ptp(weights) > 0
    return Background.sampled_from(pool, request.seed, weights if is_weighted else None)


def _truth(request: ReportRequest, focus: int) -> Truth:
    rows = request.rows
    units = Units.of(len(rows), rows.weights, rows.group_codes)
    loss = loss_of(unwrap(request.estimator).final)
    if not is_classifier(request.estimator):
        return Truth(_amounts(rows.y, focus, loss), units, loss, focus, None, request.least_shown)
    classes = np.asarray(request.estimator.classes_)
    task = Classification(classes)
    train = request.train
    training = None if train is None else (task.encode(train.y), train.weights)
    return Truth(task.encode(rows.y), units, loss, focus, classes, request.least_shown, training)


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
