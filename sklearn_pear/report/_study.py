"""The rows that every model in a report is measured on, and one model's results on them."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from sklearn_pear._explaining._balancing import balanced_positions, sample_background
from sklearn_pear._explaining._direction import resolve_direction
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._explaining._reference_rows import Background
from sklearn_pear._explaining._subject import ExplanationSubject, NoBackground, feature_names
from sklearn_pear._outcome import riskiest_rows
from sklearn_pear._refitting._losses import Loss, loss_of
from sklearn_pear._rows import Rows
from sklearn_pear._rows._containers import weights_by_class
from sklearn_pear._tables._containers import as_table, copy_of, count_rows, from_records, take_rows
from sklearn_pear._wrappers._unwrap import THRESHOLD_WRAPPERS, Threshold, unwrap
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._lime import Lime
from sklearn_pear.explainers._shap import Shap
from sklearn_pear.inspection._disputes import Contributions, noise_margins
from sklearn_pear.inspection._effects import Effects, Probe, columns_for
from sklearn_pear.nn._tasks import Classification
from sklearn_pear.report._scores import Calibration, Targets
from sklearn_pear.report._statistics import Units

# SHAP's time grows with rows times columns, so a wide table gets fewer rows, down to a floor. The
# decision gets the most, since it takes about 250 rows to see a gain of ten points.
DECISION_CELLS = 30_000
OTHER_CELLS = 2200
LEAST_EXPLAINED_ROWS = 30


@dataclass(frozen=True)
class CutOff:
    """A row gets the decision if one of its outputs is at or above a value, or at or below it."""

    output: int
    value: float
    direction: int = 1

    @classmethod
    def of(cls, model: Any, X: Any) -> "CutOff | None":
        """That of a threshold wrapper, as a probability."""
        wrappers = [each for each in unwrap(model).wrappers if isinstance(each, THRESHOLD_WRAPPERS)]
        if not wrappers:
            return None
        threshold = Threshold.of(wrappers[0])
        if not threshold.is_on_scores:
            return cls(threshold.position, threshold.value)
        # The rows whose scores reach the threshold lie at or above their lowest probability.
        is_chosen = np.ravel(model.predict(copy_of(X))) == model.classes_[threshold.position]
        probabilities = predict(model, X)[is_chosen, threshold.position]
        return cls(threshold.position, float(probabilities.min(initial=1)))

    def selects(self, outputs: np.ndarray, output: int) -> np.ndarray:
        """The rows that get the decision for `output`, which may be the other of two classes."""
        is_reached = self.direction * outputs[:, self.output] >= self.direction * self.value
        return is_reached if output == self.output else ~is_reached

    def on(self, output: int) -> float:
        """The cut-off on either of two classes. A row on the line has the other decision."""
        return self.value if output == self.output else float(np.nextafter(1 - self.value, 1))


def predict(model: Any, X: Any) -> np.ndarray:
    """Probabilities or predictions, as (rows, outputs)."""
    method = model.predict_proba if is_classifier(model) else model.predict
    return np.asarray(method(copy_of(X)), dtype=np.float64).reshape(count_rows(X), -1)


@dataclass(frozen=True)
class Study:
    """The checked arguments of `make_report`. All that follows from them is found on first use."""

    estimator: Any
    rows: Rows
    train: Rows | None
    target: Any  # as the user gave it
    threshold: float | None
    given_background: Any
    max_samples: int
    least_shown: int  # the fewest rows, or groups, whose figures may be shown
    seed: int

    @cached_property
    def model(self) -> "Candidate":
        return Candidate(self, self.estimator, self.cut_off)

    def candidate(self, model: Any, keeps_own_cut_off: bool) -> "Candidate":
        own = None
        if self.cut_off is not None and keeps_own_cut_off:
            own = CutOff.of(model, columns_for(model, self.rows.X))
        return Candidate(self, model, own or self.cut_off)

    @cached_property
    def subject(self) -> ExplanationSubject:
        return prepare(self.estimator, self.rows.X, "probability", self.background, "input")

    @cached_property
    def _outcome(self) -> tuple[Any, int]:
        return resolve_direction(self.estimator, self.target, self.subject)

    @property
    def direction(self) -> int:
        """-1 where low predictions must be explained."""
        return self._outcome[1]

    @property
    def names(self) -> list[str]:
        return self.subject.feature_names

    @cached_property
    def explained_outputs(self) -> np.ndarray:
        """Per row, the position of the class or output that is explained."""
        if self.subject.means_all(self.target):
            raise ValueError("A report is on one class or output; got target='all'.")
        return self.subject.all_targets(self._outcome[0])[0]

    @cached_property
    def blocks(self) -> np.ndarray | None:
        """Labels of the rows that are evidence only together: a group, or the copies of a row."""
        return self.rows.blocks()

    @cached_property
    def targets(self) -> Targets:
        rows = self.rows
        focus = int(np.bincount(self.explained_outputs).argmax())
        units = Units.of(len(rows), rows.weights, self.blocks)
        loss = loss_of(unwrap(self.estimator).final)
        classes = np.asarray(self.estimator.classes_) if is_classifier(self.estimator) else None
        if classes is None:
            y = _read_amounts(rows.y, focus, loss)
        else:
            y = Classification(classes).encode(rows.y)
        return Targets(y, units, loss, focus, classes, self.least_shown)

    @cached_property
    def cut_off(self) -> CutOff | None:
        if self.threshold is None:
            return CutOff.of(self.estimator, self.rows.X)
        if self._outcome[0] is None and self.targets.has_many_classes:
            raise ValueError(
                "threshold is a cut-off on one class's probability, so target must be one of "
                f"{self.subject.task.labels.tolist()}; got None."
            )
        return CutOff(self.targets.focus, self.threshold, self.direction)

    @cached_property
    def background(self) -> Background | None:
        return self.background_of(self.estimator)

    @cached_property
    def population(self) -> Rows:
        """What a background stands for: the given rows, the training rows or the scored ones."""
        if self.given_background is None:
            return self.rows if self.train is None else self.train
        table = from_records(self.given_background, getattr(self.rows.X, "columns", None))
        return Rows(table, np.zeros(count_rows(table)))

    def background_of(self, model: BaseEstimator) -> Background | None:
        """What `reason_codes` compares with: the given rows, or None for those that a model saved.

        A model that saved none gets a sample of the population.
        """
        population = replace(self.population, X=columns_for(model, self.population.X))
        if self.given_background is not None:
            return population.X
        with suppress(NoBackground):
            prepare(model, take_rows(population.X, slice(1))).check(Shap())
            return None
        return sample_background(model, population, self.seed)

    @cached_property
    def probe(self) -> Probe:
        return Probe.of(self.estimator, self.rows.X, self.seed, groups=self.blocks)

    @cached_property
    def sample(self) -> np.ndarray:
        """The positions of the rows that are explained for figures about all rows."""
        return self.sample_of(np.ones(len(self.rows), dtype=bool))

    def sample_of(self, is_inside: np.ndarray, cells: int = OTHER_CELLS) -> np.ndarray:
        """Every sample takes its rows in the same order, so that samples share most rows."""
        order = self._order
        size = min(self.max_samples, max(LEAST_EXPLAINED_ROWS, cells // len(self.names)))
        return order[is_inside[order]][:size]

    @cached_property
    def _order(self) -> np.ndarray:
        """A shuffle of the rows as sorted by risk, so that no seed or order of X moves it."""
        return np.random.default_rng(0).permutation(np.argsort(self.model.risk, kind="stable"))

    def counted(self, rows: np.ndarray) -> Units:
        """The units for a share of these rows, in which each row counts once."""
        return self.targets.units.take(rows).unweighted()


@dataclass(frozen=True)
class Candidate:
    """A fitted model with its predictions, explanations and effects, each computed once."""

    study: Study
    model: Any
    cut_off: CutOff | None
    _explained: dict[tuple[str, int], dict[int, np.ndarray]] = field(default_factory=dict)

    @cached_property
    def X(self) -> Any:
        return columns_for(self.model, self.study.rows.X)

    @cached_property
    def columns(self) -> list[int]:
        """The positions, among the study's, of the columns that the model takes."""
        return [self.study.names.index(name) for name in feature_names(as_table(self.X))]

    @cached_property
    def outputs(self) -> np.ndarray:
        return predict(self.model, self.X)

    @cached_property
    def labels(self) -> np.ndarray | None:
        """The positions of a classifier's predicted classes."""
        classes = self.study.targets.classes
        if classes is None:
            return None
        return (np.ravel(self.model.predict(copy_of(self.X)))[:, None] == classes).argmax(axis=1)

    @cached_property
    def corrected(self) -> np.ndarray:
        """The outputs without the shift that class weights give probabilities on purpose."""
        targets = self.study.targets
        class_weight = getattr(unwrap(self.model).final, "class_weight", None)
        if class_weight is None or targets.classes is None:
            return self.outputs
        rows = self.study.rows if self.study.train is None else self.study.train
        labels = Classification(targets.classes).encode(rows.y)
        by_class = weights_by_class(class_weight, targets.classes, labels, rows.weights)
        corrected = self.outputs / np.where(by_class > 0, by_class, 1)
        corrected /= corrected.sum(axis=1, keepdims=True)
        # Class weights hardly shift a forest of deep trees, and dividing by them would.
        return min(self.outputs, corrected, key=targets.mean_loss)

    @cached_property
    def calibrations(self) -> dict[int, Calibration]:
        """By output. Of two classes, one says it all."""
        targets = self.study.targets
        found = {}
        for j in range(self.outputs.shape[1]) if targets.has_many_classes else [targets.focus]:
            observed = targets.y if targets.classes is None else 1.0 * (targets.y == j)
            found[j] = Calibration(targets, observed, self.outputs[:, j], self.corrected[:, j])
        return found

    @cached_property
    def effects(self) -> Effects:
        return self.study.probe.effects_of(self.model)

    @cached_property
    def background(self) -> Background | None:
        study = self.study
        return study.background if self is study.model else study.background_of(self.model)

    def subject_of(self, rows: np.ndarray, background: Background | None) -> ExplanationSubject:
        return prepare(self.model, take_rows(self.X, rows), "probability", background, "input")

    def explain(
        self, subject: ExplanationSubject, explainer: Explainer, rows: np.ndarray, seed: int
    ) -> np.ndarray:
        """Attributions towards the outcome, for a `subject` that holds these `rows`."""
        found = subject.explain(explainer, self._targets(subject, rows), seed).values
        return self._in_all_columns(self.study.direction * found)

    def contributions(
        self, explainer: Explainer, rows: np.ndarray, seed: int | None = None
    ) -> np.ndarray:
        """Like `explain`, against the model's own background. Each row is explained once."""
        seed = self.study.seed if seed is None else seed
        # A row's values do not depend on the other rows in the call.
        found = self._explained.setdefault((repr(explainer), seed), {})
        new = np.setdiff1d(rows, list(found))
        if len(new):
            subject = self.subject_of(new, self.background)
            if isinstance(explainer, Shap) and explainer.backend == "shap":
                # The package would take very long over a long background.
                subject = subject.against(balanced_positions(subject, seed))
            values = self.explain(subject, explainer, new, seed)
            found.update(zip(new.tolist(), values, strict=True))
        return np.array([found[row] for row in rows.tolist()])

    def shap(self, rows: np.ndarray) -> np.ndarray:
        return self.contributions(Shap(), rows)

    def lime(self, rows: np.ndarray) -> np.ndarray:
        return self.contributions(Lime(), rows)

    def with_noise(self, lime: np.ndarray, rows: np.ndarray) -> Contributions:
        """LIME's values of these rows, with how far those of rare levels may be off."""
        subject = self.subject_of(rows, self.background)
        margins = noise_margins(subject, Lime(), self._targets(subject, rows), self.study.seed)
        return Contributions(lime, None if margins is None else self._in_all_columns(margins))

    def _targets(self, subject: ExplanationSubject, rows: np.ndarray) -> np.ndarray:
        study = self.study
        return subject.targets(study.subject.task.labels[study.explained_outputs[rows]])

    def _in_all_columns(self, values: np.ndarray) -> np.ndarray:
        """With zeros in the columns that the model does not take."""
        widened = np.zeros((len(values), len(self.study.names)))
        widened[:, self.columns] = values
        return widened

    @property
    def threshold(self) -> float | None:
        return None if self.cut_off is None else self.cut_off.on(self.study.targets.focus)

    @property
    def risk(self) -> np.ndarray:
        """Per row, the output that is explained."""
        return self.outputs[np.arange(len(self.outputs)), self.study.explained_outputs]

    @cached_property
    def is_risky(self) -> np.ndarray:
        """Per row, whether it reaches the cut-off, or without one is among the riskiest."""
        if self.cut_off is not None:
            return self.cut_off.selects(self.outputs, self.study.targets.focus)
        return np.isin(np.arange(len(self.risk)), riskiest_rows(self.study.direction * self.risk))

    def risky_sample(self, cells: int = DECISION_CELLS) -> np.ndarray:
        """A sample of those rows, which is empty where they are too few to be shown."""
        may_show = self.study.counted(self.is_risky).count >= self.study.least_shown
        return self.study.sample_of(self.is_risky & may_show, cells)

    @cached_property
    def examined(self) -> np.ndarray:
        """The rows whose reasons are looked into: the risky ones if they may be shown, else all."""
        risky = self.risky_sample(OTHER_CELLS)
        return risky if len(risky) else self.study.sample


def _read_amounts(y: np.ndarray, focus: int, loss: Loss) -> np.ndarray:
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
