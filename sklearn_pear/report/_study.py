"""The rows that every model in a report is measured on, and one model's results on them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._explaining._reference_rows import Background
from sklearn_pear._explaining._subject import ExplanationSubject, feature_names
from sklearn_pear._outcome import riskiest_rows
from sklearn_pear._refitting._losses import Loss, loss_of
from sklearn_pear._rows import Rows
from sklearn_pear._rows._containers import weights_by_class
from sklearn_pear._tables._containers import as_table, copy_of, count_rows, from_records, take_rows
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._wrappers._unwrap import THRESHOLD_WRAPPERS, Threshold, unwrap
from sklearn_pear.inspection import explain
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
    target: Any
    direction: int  # -1 where low predictions must be explained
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

    @property
    def names(self) -> list[str]:
        return self.subject.feature_names

    @cached_property
    def explained_outputs(self) -> np.ndarray:
        """Per row, the position of the class or output that is explained."""
        if self.subject.means_all(self.target):
            raise ValueError("A report is on one class or output; got target='all'.")
        if self.target is None and (own := CutOff.of(self.estimator, self.rows.X)):
            return np.full(len(self.rows), own.output)
        return self.subject.all_targets(self.target)[0]

    @cached_property
    def targets(self) -> Targets:
        rows = self.rows
        focus = int(np.bincount(self.explained_outputs).argmax())
        units = Units.of(len(rows), rows.weights, rows.group_codes)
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
        return CutOff(self.targets.focus, self.threshold, self.direction)

    @cached_property
    def background(self) -> Background:
        return self.sample_background(self.seed)

    def sample_background(self, seed: int, from_half: bool = False) -> Background:
        """From the given rows, or else the training rows, or else the scored ones."""
        source = self.rows if self.train is None else self.train
        pool = source.X
        weights = source.relative_weights
        if self.given_background is not None:
            pool = from_records(self.given_background, getattr(self.rows.X, "columns", None))
            weights = None
        if from_half:
            half = sample_rows(count_rows(pool), (count_rows(pool) + 1) // 2, seed)
            pool = take_rows(pool, half)
            weights = None if weights is None else weights[half]
        return Background.sampled_from(pool, seed, weights)

    @cached_property
    def probe(self) -> Probe:
        return Probe.of(self.estimator, self.rows.X, self.seed, groups=self.rows.group_codes)

    @cached_property
    def sample(self) -> np.ndarray:
        """The positions of the rows that are explained for figures about all rows."""
        return self.sample_of(np.ones(len(self.rows), dtype=bool))

    def sample_of(self, is_inside: np.ndarray, cells: int = OTHER_CELLS) -> np.ndarray:
        """Every sample takes its rows in the same random order, so that samples share most rows."""
        order = np.random.default_rng(self.seed).permutation(len(self.rows))
        size = min(self.max_samples, max(LEAST_EXPLAINED_ROWS, cells // len(self.names)))
        return order[is_inside[order]][:size]

    def counted(self, rows: np.ndarray) -> Units:
        """The units for a share of these rows, in which each row counts once."""
        return self.targets.units.take(rows).unweighted()


@dataclass(frozen=True)
class Candidate:
    """A fitted model with its predictions, explanations and effects, each computed once."""

    study: Study
    model: Any
    cut_off: CutOff | None
    _explained: dict[tuple[Any, ...], dict[int, np.ndarray]] = field(default_factory=dict)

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

    def contributions(
        self,
        explainer: Any,
        rows: np.ndarray,
        seed: int | None = None,
        background: Background | None = None,
    ) -> np.ndarray:
        """Attributions towards the outcome, with zeros in columns that the model does not take."""
        study = self.study
        seed = study.seed if seed is None else seed
        background = background or study.background
        # A row's values do not depend on the other rows in the call.
        found = self._explained.setdefault((repr(explainer), seed, background.seed), {})
        new = np.setdiff1d(rows, list(found))
        if len(new):
            explanation = explain(
                self.model,
                take_rows(self.X, new),
                explainer,
                target=study.subject.task.labels[study.explained_outputs[new]],
                background=replace(background, rows=columns_for(self.model, background.rows)),
                random_state=seed,
            )
            values = np.zeros((len(new), len(study.names)))
            values[:, self.columns] = study.direction * explanation.values
            found.update(zip(new.tolist(), values, strict=True))
        return np.array([found[row] for row in rows.tolist()])

    def shap(self, rows: np.ndarray) -> np.ndarray:
        return self.contributions("shap", rows)

    def lime(self, rows: np.ndarray) -> np.ndarray:
        return self.contributions("lime", rows)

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
