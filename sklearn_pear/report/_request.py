"""The arguments of `make_report`, checked and brought into one form."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from sklearn_pear._checks import check_count, check_number
from sklearn_pear._refitting._twins import forgotten, warn_of_forgotten
from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import from_records
from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.report._grids import LEAST_SHARED_ROWS
from sklearn_pear.report._segment_labels import SegmentLabels
from sklearn_pear.report._served import ServedModel


@dataclass(frozen=True)
class ReportRequest:
    estimator: Any
    rows: Rows  # to score
    row_numbers: np.ndarray  # their positions in the user's X, which may have rows of weight zero
    train: Rows | None
    compare: dict[str, ServedModel]
    threshold: float | None
    segments: SegmentLabels | None
    target: Any
    background: Any
    max_samples: int
    include_rows: bool
    seed: int

    @classmethod
    def of(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        max_samples: int,
        seed: int,
        sample_weight: Any = None,
        train: Any = None,
        compare: Any = None,
        threshold: Any = None,
        segments: Any = None,
        target: Any = None,
        background: Any = None,
        include_rows: bool = True,
    ) -> "ReportRequest":
        check_count("max_samples", max_samples, 2)
        if np.ndim(target):
            raise ValueError(f"target must be one label for all rows; got {target!r}.")
        check_fitted(estimator)
        rows = read_rows(estimator, X, y, sample_weight)
        request = cls(
            estimator=estimator,
            rows=rows,
            row_numbers=np.arange(len(rows)),
            train=read_train(estimator, train),
            compare=read_compare(estimator, compare, rows.X),
            threshold=read_threshold(estimator, threshold, target),
            segments=None if segments is None else SegmentLabels.of(segments, rows.X),
            target=target,
            background=background,
            max_samples=max_samples,
            include_rows=include_rows,
            seed=seed,
        ).without_zero_weights()
        _check_enough_rows(len(request.rows), include_rows)
        return request

    def without_zero_weights(self) -> "ReportRequest":
        if self.rows.weights is None:
            return self
        kept = np.flatnonzero(self.rows.weights)
        return replace(
            self,
            rows=self.rows.without_zero_weights(),
            row_numbers=self.row_numbers[kept],
            segments=None if self.segments is None else self.segments.take(kept),
        )

    @property
    def scores_lack_weights(self) -> bool:
        return "sample_weight" in forgotten(self.estimator, self.rows)

    @property
    def refits_lack(self) -> list[str]:
        return [] if self.train is None else forgotten(self.estimator, self.train)

    def warn_of_what_is_forgotten(self) -> None:
        if self.train is not None:
            remedy = "Pass train=(X_train, y_train, sample_weight, groups), with None for either."
            warn_of_forgotten(self.estimator, self.train, remedy, stacklevel=4)
        elif self.scores_lack_weights:
            warnings.warn(
                "The model was fitted with sample_weight, but none is given here, so each row "
                "counts once in the scores. Pass sample_weight, which may be all ones.",
                UserWarning,
                stacklevel=3,
            )


def _check_enough_rows(n_rows: int, include_rows: bool) -> None:
    if n_rows < 2:
        raise ValueError(f"A report needs at least 2 rows; got {n_rows}.")
    if n_rows < LEAST_SHARED_ROWS and not include_rows:
        raise ValueError(
            f"With include_rows=False, a report needs at least {LEAST_SHARED_ROWS} rows to hide "
            f"each among the others; got {n_rows}."
        )


def check_fitted(estimator: Any) -> None:
    if not hasattr(estimator, "cv_results_"):
        check_is_fitted(estimator)


def read_rows(
    estimator: Any, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
) -> Rows:
    names = getattr(unwrap(estimator).first, "feature_names_in_", None)
    rows = Rows.of(from_records(X, names), y, sample_weight, groups)
    return replace(rows, y=rows.y[:, 0]) if rows.y.shape[1:] == (1,) else rows


def read_train(estimator: Any, train: Any) -> Rows | None:
    if train is None:
        return None
    is_sequence = isinstance(train, tuple | list)
    if not (is_sequence and 2 <= len(train) <= 4):
        got = f"{len(train)} items" if is_sequence else type(train).__name__
        raise ValueError(
            "train must be the pair (X_train, y_train), which the sample weights and then the "
            f"groups may follow; got {got}."
        )
    try:
        return read_rows(estimator, *train).without_zero_weights()
    except ValueError as error:
        raise ValueError(f"In train: {error}") from error


def read_threshold(estimator: Any, threshold: Any, target: Any) -> float | None:
    if threshold is None:
        return None
    if not is_classifier(estimator):
        is_number = isinstance(threshold, Real) and not isinstance(threshold, bool)
        if not (is_number and math.isfinite(threshold)):
            raise ValueError(f"threshold must be a finite number; got {threshold!r}.")
        return float(threshold)
    check_number("threshold", threshold, high=1)
    classes = np.asarray(estimator.classes_).tolist()
    if target is None and len(classes) > 2:
        raise ValueError(
            f"threshold is a cut-off on one class's probability, so target must be one of "
            f"{classes}; got None."
        )
    return float(threshold)


def read_compare(estimator: Any, compare: Any, X: Any) -> dict[str, ServedModel]:
    if compare is None:
        return {}
    if not isinstance(compare, Mapping):
        raise ValueError(
            "compare must be a dict of fitted models by name, such as {'in use': model}; "
            f"got {type(compare).__name__}."
        )
    models = {}
    for name, model in compare.items():
        _check_comparable(estimator, model, f"compare[{name!r}]")
        models[str(name)] = ServedModel.on_its_columns(model, X)
    return models


def _check_comparable(estimator: Any, model: Any, label: str) -> None:
    try:
        check_fitted(model)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{label} must be a fitted model: {error}") from error
    kind = "classifier" if is_classifier(estimator) else "regressor"
    if is_classifier(model) != is_classifier(estimator):
        raise ValueError(f"{label} must be a {kind} too; got {type(model).__name__}.")
    if not is_classifier(model):
        return
    if not hasattr(model, "predict_proba"):
        raise ValueError(f"{label} has no predict_proba. Wrap it in CalibratedClassifierCV.")
    ours = np.asarray(estimator.classes_).tolist()
    theirs = np.asarray(model.classes_).tolist()
    if ours != theirs:
        raise ValueError(f"{label} must have the classes {ours}; got {theirs}.")
