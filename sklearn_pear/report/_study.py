"""The rows that every model in a report is measured on, and one model's results on them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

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
from sklearn_pear._typing import Label, Model, TableLike
from sklearn_pear._wrappers._unwrap import Threshold, ThresholdWrapper, classifies, unwrap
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

_Background = TableLike | Background | None  # as `prepare` takes it


@dataclass(frozen=True)
class CutOff:
    """A row gets the decision if one of its outputs is at or above a value, or at or below it."""

    output: int
    value: float
    direction: int = 1

    @classmethod
    def of(cls, model: Model, X: TableLike) -> "CutOff | None":
        """That of a threshold wrapper, as a probability."""
        wrappers = [each for each in unwrap(model).wrappers if isinstance(each, ThresholdWrapper)]
        if not wrappers:
            return None
        threshold = Threshold.of(wrappers[0])
        if not threshold.is_on_scores:
            return cls(threshold.position, threshold.value)
        # The rows whose scores reach the threshold lie at or above their lowest probability.
        is_chosen = predict_positions(model, X) == threshold.position
        probabilities = predict(model, X)[is_chosen, threshold.position]
        return cls(threshold.position, float(probabilities.min(initial=1)))

    def selects(self, outputs: np.ndarray, output: int) -> np.ndarray:
        """The rows that get the decision for `output`, which may be the other of two classes."""
        is_reached = self.direction * outputs[:, self.output] >= self.direction * self.value
        return is_reached if output == self.output else ~is_reached

    def on(self, output: int) -> float:
        """The cut-off on either of two classes. A row on the line has the other decision."""
        return self.value if output == self.output else float(np.nextafter(1 - self.value, 1))


def predict(model: Model, X: TableLike) -> np.ndarray:
    """Probabilities or predictions, as (rows, outputs)."""
    method = model.predict_proba if classifies(model) else model.predict
    return np.asarray(method(copy_of(X)), dtype=np.float64).reshape(count_rows(X), -1)


def classes_of(model: Model) -> np.ndarray | None:
    """None for a regressor."""
    return np.asarray(model.classes_) if classifies(model) else None


def predict_positions(model: Model, X: TableLike) -> np.ndarray:
    """Of each row's predicted class, among the model's classes."""
    return (np.ravel(model.predict(copy_of(X)))[:, None] == classes_of(model)).argmax(axis=1)


@dataclass
class Study:
    """The checked arguments of `make_report`, and all that follows from them."""

    estimator: Model
    rows: Rows
    train: Rows | None
    target: Label  # as the user gave it
    threshold: float | None
    given_background: TableLike | None
    max_samples: int
    least_shown: int  # the fewest rows, or groups, whose figures may be shown
    seed: int

    def __post_init__(self) -> None:
        rows = self.rows
        # What a background stands for: the given rows, the training rows or the scored ones.
        self.population = rows if self.train is None else self.train
        if self.given_background is not None:
            table = from_records(self.given_background, getattr(rows.X, "columns", None))
            self.population = Rows(table, np.zeros(count_rows(table)))
        self.background = self.background_of(self.estimator)
        self.subject = prepare(self.estimator, rows.X, background=self.background)
        self.names = self.subject.feature_names
        self.labels = self.subject.task.labels  # of the classes or outputs

        if self.subject.means_all(self.target):
            raise ValueError("A report is on one class or output; got target='all'.")
        # The direction is -1 where low predictions must be explained.
        outcome, self.direction = resolve_direction(self.estimator, self.target, self.subject)
        self.explained_outputs = self.subject.all_targets(outcome)[0]  # per row, among the labels
        self.focus = int(np.bincount(self.explained_outputs).argmax())

        blocks = rows.blocks()  # a group, or the copies of a row, are evidence only together
        units = Units.of(len(rows), rows.weights, blocks)
        loss = loss_of(unwrap(self.estimator).final)
        classes = classes_of(self.estimator)
        if classes is None:
            y = _read_amounts(rows.y, self.focus, loss)
        else:
            y = Classification(classes).encode(rows.y)
        self.targets = Targets(y, units, loss, self.focus, classes, self.least_shown)

        if self.threshold is None:
            self.cut_off = CutOff.of(self.estimator, rows.X)
        elif outcome is None and self.targets.has_many_classes:
            raise ValueError(
                "threshold is a cut-off on one class's probability, so target must be one of "
                f"{self.labels.tolist()}; got None."
            )
        else:
            self.cut_off = CutOff(self.focus, self.threshold, self.direction)
        self.model = Candidate(self, self.estimator, keeps_own_cut_off=False)
        self.probe = Probe.of(self.estimator, rows.X, self.seed, groups=blocks)
        # A shuffle of the rows as sorted by risk, so that no seed or order of X moves it.
        by_risk = np.argsort(self.model.risk, kind="stable")
        self._order = np.random.default_rng(0).permutation(by_risk)
        # The rows that are explained for figures about all rows.
        self.sample = self.sample_of(np.ones(len(rows), dtype=bool))

    def background_of(self, model: Model) -> _Background:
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

    def sample_of(self, is_inside: np.ndarray, cells: int = OTHER_CELLS) -> np.ndarray:
        """Every sample takes its rows in the same order, so that samples share most rows."""
        size = min(self.max_samples, max(LEAST_EXPLAINED_ROWS, cells // len(self.names)))
        return self._order[is_inside[self._order]][:size]

    def counted(self, rows: np.ndarray) -> Units:
        """The units for a share of these rows, in which each row counts once."""
        return self.targets.units.take(rows).unweighted()


class Candidate:
    """A fitted model with its predictions, explanations and effects, each computed once."""

    def __init__(self, study: Study, model: Model, keeps_own_cut_off: bool) -> None:
        self.study = study
        self.model = model
        self.X = columns_for(model, study.rows.X)
        # Their positions among the study's columns.
        self.columns = [study.names.index(name) for name in feature_names(as_table(self.X))]
        is_main = model is study.estimator
        self.background = study.background if is_main else study.background_of(model)
        self.outputs = predict(model, self.X)
        self.risk = self.outputs[np.arange(len(self.outputs)), study.explained_outputs]
        self._explained: dict[tuple[str, int], dict[int, np.ndarray]] = {}

        # A row is risky if it reaches the cut-off, or without one if it is among the riskiest.
        self.threshold: float | None = None
        if (cut_off := study.cut_off) is None:
            riskiest = riskiest_rows(study.direction * self.risk)
            self.is_risky: np.ndarray = np.isin(np.arange(len(self.risk)), riskiest)
        else:
            if keeps_own_cut_off:
                cut_off = CutOff.of(model, self.X) or cut_off
            self.threshold = cut_off.on(study.focus)
            self.is_risky = cut_off.selects(self.outputs, study.focus)

    @cached_property
    def labels(self) -> np.ndarray | None:
        """The positions of a classifier's predicted classes."""
        return predict_positions(self.model, self.X) if classifies(self.model) else None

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

    def explain(
        self, explainer: Explainer, rows: np.ndarray, seed: int, background: _Background
    ) -> np.ndarray:
        """Attributions towards the outcome, (rows, the study's columns)."""
        subject, targets = self._subject(rows, background)
        if isinstance(explainer, Shap) and explainer.backend == "shap":
            # The package would take very long over a long background.
            subject = subject.against(balanced_positions(subject, seed))
        found = subject.explain(explainer, targets, seed).values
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
            values = self.explain(explainer, new, seed, self.background)
            found.update(zip(new.tolist(), values, strict=True))
        return np.array([found[row] for row in rows.tolist()])

    def shap(self, rows: np.ndarray) -> np.ndarray:
        return self.contributions(Shap(), rows)

    def lime(self, rows: np.ndarray) -> np.ndarray:
        return self.contributions(Lime(), rows)

    def with_noise(self, lime: np.ndarray, rows: np.ndarray) -> Contributions:
        """LIME's values of these rows, with how far those of rare levels may be off."""
        subject, targets = self._subject(rows, self.background)
        margins = noise_margins(subject, Lime(), targets, self.study.seed)
        return Contributions(lime, None if margins is None else self._in_all_columns(margins))

    def _subject(
        self, rows: np.ndarray, background: _Background
    ) -> tuple[ExplanationSubject, np.ndarray]:
        """The model with these rows, and the output to explain in each."""
        subject = prepare(self.model, take_rows(self.X, rows), background=background)
        return subject, subject.targets(self.study.labels[self.study.explained_outputs[rows]])

    def _in_all_columns(self, values: np.ndarray) -> np.ndarray:
        """With zeros in the columns that the model does not take."""
        widened = np.zeros((len(values), len(self.study.names)))
        widened[:, self.columns] = values
        return widened

    def risky_sample(self, cells: int = DECISION_CELLS) -> np.ndarray:
        """A sample of the risky rows, which is empty where they are too few to be shown."""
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
