"""The arguments of `make_report`, checked and brought into one form."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from sklearn_pear._checks import check_count, check_number
from sklearn_pear._explaining._outputs import resolve_direction
from sklearn_pear._explaining._reading import check_can_predict
from sklearn_pear._refitting._clones import missing_fit_arguments, warn_if_unlike
from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import as_table, from_records
from sklearn_pear._tables._rarity import MIN_PEOPLE
from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.explainers._lime import Lime
from sklearn_pear.explainers._shap import Shap
from sklearn_pear.inspection._limits import check_limits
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
    direction: int  # -1 where low predictions must be explained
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
        sample_weight: Any,
        groups: Any,
        train: Any,
        compare: Any,
        threshold: Any,
        segments: Any,
        target: Any,
        background: Any,
        include_rows: bool,
    ) -> "ReportRequest":
        check_count("max_samples", max_samples, 2)
        if np.ndim(target):
            raise ValueError(f"target must be one label for all rows; got {target!r}.")
        check_can_predict(estimator)
        rows = read_rows(estimator, X, y, sample_weight, groups)
        check_limits(estimator, rows.X, [Lime(), Shap()], makes_dense=True)
        target, direction = resolve_direction(estimator, target)
        request = cls(
            estimator=estimator,
            rows=rows,
            row_numbers=np.arange(len(rows)),
            train=read_train(estimator, train),
            compare=read_compare(estimator, compare, rows.X),
            threshold=read_threshold(estimator, threshold, target),
            segments=None if segments is None else SegmentLabels.of(segments, rows.X),
            target=target,
            direction=direction,
            background=background,
            max_samples=max_samples,
            include_rows=include_rows,
            seed=seed,
        ).without_zero_weights()
        _check_enough(request.rows, include_rows)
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
    def least_shown(self) -> int:
        """The fewest rows, or groups, whose figures may be shown."""
        return 1 if self.include_rows else MIN_PEOPLE

    @property
    def scores_lack_groups(self) -> bool:
        return "groups" in missing_fit_arguments(self.estimator, self.rows)

    @property
    def scores_lack_weights(self) -> bool:
        return "sample_weight" in missing_fit_arguments(self.estimator, self.rows)

    @property
    def refits_lack(self) -> list[str]:
        return [] if self.train is None else missing_fit_arguments(self.estimator, self.train)

    def warn_of_what_is_forgotten(self) -> None:
        if self.train is not None and self.refits_lack:
            remedy = "Pass train=(X_train, y_train, sample_weight, groups), with None for either."
            warn_if_unlike(self.estimator, self.train, remedy, stacklevel=4)
        elif self.train is None and self.scores_lack_weights:
            warnings.warn(
                "The model was fitted with sample_weight, but none is given here, so each row "
                "counts once in the scores. Pass sample_weight, which may be all ones.",
                UserWarning,
                stacklevel=3,
            )


def _check_enough(rows: Rows, include_rows: bool) -> None:
    units = "rows" if rows.groups is None else "groups"
    if rows.n_units < 2:
        raise ValueError(f"A report needs at least 2 {units}; got {rows.n_units}.")
    if rows.n_units < MIN_PEOPLE and not include_rows:
        raise ValueError(
            f"A report needs at least {MIN_PEOPLE} {units} to hide each among the others; got "
            f"{rows.n_units}. Pass include_rows=True if they need not be hidden."
        )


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
        rows = read_rows(estimator, *train).without_zero_weights()
        check_limits(estimator, rows.X, [])
        # The rivals are explained in every column, also in those that a step drops.
        Lime()._check_width(as_table(rows.X).shape[1])
    except ValueError as error:
        raise ValueError(f"In train: {error}") from error
    return rows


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
        served = ServedModel.on_its_columns(model, X)
        check_limits(model, served.select(X), [Lime(), Shap()])
        models[str(name)] = served
    return models


def _check_comparable(estimator: Any, model: Any, label: str) -> None:
    try:
        check_can_predict(model)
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
