"""How well a model predicts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import metrics

from sklearn_pear._refitting._losses import Loss
from sklearn_pear._rows._class_weights import weights_by_class
from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.report._chance import Units
from sklearn_pear.report._served import ServedModel

WITHOUT_CLASS_WEIGHTS = "log loss without class weights"


@dataclass(frozen=True)
class Predictions:
    outputs: np.ndarray  # as served, (rows, outputs)
    # The same without the tilt that class weights give probabilities on purpose.
    untilted: np.ndarray
    labels: np.ndarray | None = None  # a classifier's predicted classes, by position

    @property
    def is_tilted(self) -> bool:
        return self.untilted is not self.outputs


@dataclass(frozen=True)
class Truth:
    """What happened in the scored rows, and the loss by which every model is judged."""

    y: np.ndarray  # a class's position, or the value of the output in focus
    units: Units
    loss: Loss
    focus: int  # the class or output that the report is about
    classes: np.ndarray | None
    least_shown: int  # the fewest rows, or groups, whose figures may be shown
    # The training rows' classes and weights, which "balanced" class weights came from.
    training: tuple[np.ndarray, np.ndarray | None] | None = None

    @property
    def weights(self) -> np.ndarray:
        return self.units.weights

    @property
    def has_many_classes(self) -> bool:
        return self.classes is not None and len(self.classes) > 2

    @property
    def has_one_outcome(self) -> bool:
        return not np.ptp(self.y)

    @property
    def is_amount(self) -> bool:
        """Whether the mean of a count or an amount is predicted."""
        return self.classes is None and self.loss.quantile is None and bool(self.y.min() >= 0)

    def may_show(self, rows: Any) -> bool:
        return self.units.take(rows).count >= self.least_shown

    def predictions_of(self, served: ServedModel, X: Any) -> Predictions:
        outputs = served.outputs(X)
        if self.classes is None:
            return Predictions(outputs, outputs)
        labels = (served.predict(X)[:, None] == self.classes).argmax(axis=1)
        return Predictions(outputs, self._untilted(served.model, outputs), labels)

    def _untilted(self, model: Any, outputs: np.ndarray) -> np.ndarray:
        class_weight = getattr(unwrap(model).final, "class_weight", None)
        if class_weight is None or self.classes is None:
            return outputs
        labels, weights = self.training or (self.y, self.weights)
        by_class = weights_by_class(class_weight, self.classes, labels, weights)
        untilted = outputs / np.where(by_class > 0, by_class, 1)
        untilted /= untilted.sum(axis=1, keepdims=True)
        # Class weights hardly tilt a forest of deep trees, and dividing by them would.
        return untilted if self.mean_loss(untilted) < self.mean_loss(outputs) else outputs

    def losses(self, outputs: np.ndarray) -> np.ndarray:
        found = outputs[:, self.focus] if self.classes is None else outputs
        return self.loss.by_row(self.y, found)

    def mean_loss(self, outputs: np.ndarray, rows: Any = slice(None)) -> float:
        return self._as_shown(np.average(self.losses(outputs)[rows], weights=self.weights[rows]))

    def loss_interval(self, outputs: np.ndarray, rows: np.ndarray) -> list[float] | None:
        interval = self.units.take(rows).estimate(self.losses(outputs)[rows]).interval()
        return None if interval is None else [self._as_shown(max(end, 0)) for end in interval]

    def _as_shown(self, mean: float) -> float:
        return float(np.sqrt(mean) if self.loss.name == "squared_error" else mean)

    def difference(self, first: np.ndarray, second: np.ndarray) -> dict[str, float]:
        """The first outputs' loss less the second's, with a 95% interval over paired rows."""
        differences = self._parts_of_loss(first) - self._parts_of_loss(second)
        mean = self.mean_loss(first) - self.mean_loss(second)
        low, high = self.units.estimate(differences).interval() or (mean, mean)
        return {"mean": mean, "low": low, "high": high}

    def _parts_of_loss(self, outputs: np.ndarray) -> np.ndarray:
        """Values by row whose mean is the loss as it is shown. A root is taken by its tangent."""
        if self.loss.name != "squared_error":
            return self.losses(outputs)
        root = self.mean_loss(outputs)
        return (root + self.losses(outputs) / (root or 1)) / 2

    def constant(self) -> np.ndarray:
        """The outputs of the best prediction that reads no column."""
        if self.classes is not None:
            totals = np.bincount(self.y, self.weights, minlength=len(self.classes))
            return np.tile(totals / totals.sum(), (len(self.y), 1))
        if self.loss.quantile is None:
            value = np.average(self.y, weights=self.weights)
        else:
            level = self.loss.quantile
            value = np.quantile(self.y, level, weights=self.weights, method="inverted_cdf")
        return np.full((len(self.y), self.focus + 1), value)

    def scores(self, predictions: Predictions, any_is_tilted: bool) -> dict[str, float]:
        """The first score is the loss by which models are compared."""
        scores = {}
        if any_is_tilted:
            scores[WITHOUT_CLASS_WEIGHTS] = self.mean_loss(predictions.untilted)
        scores[self.loss.title] = self.mean_loss(predictions.outputs)
        if self.classes is None:
            return scores | self._regression_scores(predictions.outputs[:, self.focus])
        scores["accuracy"] = np.average(predictions.labels == self.y, weights=self.weights)
        if len(self.classes) == 2 and not self.has_one_outcome:
            found = predictions.outputs[:, 1]
            scores["ROC AUC"] = metrics.roc_auc_score(self.y, found, sample_weight=self.weights)
        return scores

    def _regression_scores(self, found: np.ndarray) -> dict[str, float]:
        if self.loss.name == "quantile":
            return {"share covered": np.average(self.y <= found, weights=self.weights)}
        measures = {
            "root mean squared error": metrics.root_mean_squared_error,
            "mean absolute error": metrics.mean_absolute_error,
            "R²": metrics.r2_score,
        }
        return {
            name: measure(self.y, found, sample_weight=self.weights)
            for name, measure in measures.items()
        }
