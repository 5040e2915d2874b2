"""A fitted model as it is served: its columns, its outputs and its own cut-off."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from sklearn_pear._tables._containers import copy_of, count_rows, is_polars
from sklearn_pear._wrappers._unwrap import THRESHOLD_WRAPPERS, unwrap


@dataclass(frozen=True)
class CutOff:
    """A row gets the decision if one of its outputs is at or above a value, or at or below it."""

    output: int
    value: float
    direction: int = 1

    def selects(self, outputs: np.ndarray, output: int) -> np.ndarray:
        """The rows that get the decision for `output`, which may be the other of two classes."""
        is_reached = self.direction * outputs[:, self.output] >= self.direction * self.value
        return is_reached if output == self.output else ~is_reached

    def on(self, output: int) -> float:
        """The cut-off on either of two classes. A row on the line has the other decision."""
        return self.value if output == self.output else float(np.nextafter(1 - self.value, 1))


@dataclass(frozen=True)
class ServedModel:
    model: Any
    columns: list[str] | None = None  # where it takes only some of the table's, or reorders them

    @classmethod
    def on_its_columns(cls, model: Any, X: Any) -> "ServedModel":
        names = getattr(unwrap(model).first, "feature_names_in_", None)
        if names is None or not (isinstance(X, pd.DataFrame) or is_polars(X)):
            return cls(model)
        is_part = set(names) <= set(X.columns) and list(names) != list(X.columns)
        return cls(model, list(names) if is_part else None)

    def select(self, X: Any) -> Any:
        return X if self.columns is None else X[self.columns]

    def outputs(self, X: Any) -> np.ndarray:
        """Probabilities or predictions, (rows, outputs)."""
        predict = self.model.predict_proba if is_classifier(self.model) else self.model.predict
        found = predict(copy_of(self.select(X)))
        return np.asarray(found, dtype=np.float64).reshape(count_rows(X), -1)

    def predict(self, X: Any) -> np.ndarray:
        return np.ravel(self.model.predict(copy_of(self.select(X))))

    def own_cut_off(self, X: Any) -> CutOff | None:
        """That of a threshold wrapper. Which class it is for shows in what the model predicts."""
        wrappers = unwrap(self.model).wrappers
        wrapper = next((each for each in wrappers if isinstance(each, THRESHOLD_WRAPPERS)), None)
        if wrapper is None:
            return None
        classes = np.asarray(self.model.classes_).tolist()
        named = getattr(wrapper, "pos_label", None)
        candidates = [1, 0] if named is None else [classes.index(named)]
        outputs = self.outputs(X)
        predicted = self.predict(X)
        if wrapper.response_method != "decision_function":
            value: Any = getattr(wrapper, "best_threshold_", getattr(wrapper, "threshold", None))
            value = 0.5 if isinstance(value, str) else float(value)
            for output in candidates:
                if np.array_equal(outputs[:, output] >= value, predicted == classes[output]):
                    return CutOff(output, value)
        # The wrapper cuts a score. The same rows lie at or above their lowest probability.
        output = candidates[0]
        return CutOff(output, float(outputs[predicted == classes[output], output].min(initial=1)))
