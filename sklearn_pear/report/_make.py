"""The function that makes a report, and the checks of its arguments."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from tqdm import tqdm

from sklearn_pear._checks import check_count, check_number, make_seed
from sklearn_pear._explaining._reading import check_can_predict
from sklearn_pear._refitting._clones import missing_fit_arguments, warn_if_unlike
from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import as_table, from_records
from sklearn_pear._tables._rarity import MIN_PEOPLE
from sklearn_pear._typing import Label, Model, Seed, TableLike
from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.explainers._lime import Lime
from sklearn_pear.explainers._shap import Shap
from sklearn_pear.inspection._effects import columns_for
from sklearn_pear.inspection._limits import check_limits
from sklearn_pear.inspection._refits import ignoring_unseen_values
from sklearn_pear.report._comparison import N_FITTING_STEPS, Comparison
from sklearn_pear.report._findings import with_words
from sklearn_pear.report._report import Report
from sklearn_pear.report._segments import read_segments
from sklearn_pear.report._study import Study, classes_of, predict
from sklearn_pear.report._summary import N_MEASURING_STEPS, summarise


def make_report(
    estimator: Model,
    X: TableLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    train: tuple[Any, ...] | None = None,
    compare: Mapping[str, Model] | None = None,
    threshold: float | None = None,
    segments: Label | ArrayLike = None,
    target: Label = None,
    background: TableLike | None = None,
    max_samples: int = 300,
    include_rows: bool = False,
    title: str = "Model report",
    random_state: Seed = 0,
    verbose: bool = True,
) -> Report:
    """Measure a fitted model for a reviewer: whether to switch to it, and what is wrong with it.

    Parameters
    ----------
    estimator : fitted estimator
        Any model that :func:`~sklearn_pear.explain` takes. It is not changed.
    X : DataFrame, array-like or sparse matrix of shape (rows, columns)
        Rows that the model was not trained on.
    y : array-like
        Their target.
    sample_weight : array-like of shape (rows,), default=None
        Weighs the scores and the calibration. A row of weight zero is left out. A share of rows,
        such as that above the cut-off, counts each row once.
    groups : array-like of shape (rows,), default=None
        One label per row, such as a customer. Every interval and test then takes a group's rows
        as varying together, and what must be shared by five rows must be shared by five groups.
        Without groups, the copies of a row count as one.
    train : tuple, default=None
        ``(X_train, y_train)``, ``(X_train, y_train, sample_weight)`` or ``(X_train, y_train,
        sample_weight, groups)``, as the model was fitted. They add the same model at lambda 0, a
        linear model and boosting, and the effects that differ from theirs. They also add ten refits
        on halves, which show how many reasons are sure.
    compare : dict, default=None
        Other fitted models by name, such as the one in use. Each may take only some columns of a
        frame. One inside a threshold wrapper decides by its own cut-off.
    threshold : float, default=None
        The cut-off on the target class's probability, or on a regressor's prediction. It adds a
        part on the rows at or above it, or at or below it where the target is "low". None takes a
        threshold wrapper's own.
    segments : column name or array-like of shape (rows,), default=None
        One label per row, such as a region or a quarter. It adds each segment's figures, and
        flags those that differ by more than chance. The labels need not be a column of X.
    target : label, default=None
        The class or regression output to report on, or "high" or "low" for a regressor. None is
        the model's outcome, as in :func:`~sklearn_pear.inspection.reason_codes`, and of several
        outputs the first. With more than two classes, the default explains each row's predicted
        class, and draws the effects on the class that is predicted most.
    background : table like X, default=None
        The rows that LIME and SHAP compare with. None takes what each model saved, so the reasons
        are those of `reason_codes` and of an ONNX graph. A model that saved none gets a sample of
        the training rows, or else of X.
    max_samples : int, default=300
        The most rows to explain: of all rows, of each model's riskiest, and of each segment. It
        takes about 250 of the riskiest to see a gain of ten points in first reasons that agree. A
        wide table gets fewer, and the real packages get at most 200.
    include_rows : bool, default=False
        True shows the most disputed rows, and the figures of segments however small. False
        shows no row, and no value of X or segment that fewer than five rows share.
    title : str, default="Model report"
        The heading of the page.
    random_state : int, default=0
        Seeds the explainers and the refits. Which rows are explained does not depend on it.
    verbose : bool, default=True
        Show a progress bar.

    Returns
    -------
    Report
        Call its ``to_html`` or ``to_dict``, or show it in a notebook.

    See Also
    --------
    sklearn_pear.inspection.numeric_view : Lets the reviewer run shap and lime themselves.

    Notes
    -----
    The decision says "better" or "worse" where a paired 95% interval excludes zero, and otherwise
    "cannot tell". A finding is one of these problems. What is not listed may still be there.

    - The loss is above that of a constant, a rival or a model in `compare`, at the 0.1% level.
    - Predictions differ from what is observed at the 0.1% level: in all rows, in a tenth of them or
      near the cut-off. All segments together have a level of 1%. The miss must also exceed 3 points
      of probability, a quarter of a rare outcome's share, a fifth of a regression's typical error
      or a tenth of an amount. Class weights are taken out, and a quantile is held to the share of
      targets that it should cover.
    - An effect has turned round, or its share of importance has jumped, against lambda 0 or against
      both rivals. Or it has halved or nearly doubled against lambda 0, or has a quarter of the
      rivals' size. The change must be larger than the refits and the rows allow by chance.

    Intervals are Student's, or Wilson's for shares, and events get an exact binomial test. All rest
    on the spread between groups, or between weighted rows. A few dozen groups make them rough.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_pear import PearClassifier
    >>> from sklearn_pear.report import make_report
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = PearClassifier(random_state=0).fit(X[::2], y[::2])
    >>> report = make_report(model, X[1::2], y[1::2], max_samples=10, verbose=False)
    >>> report.to_dict()["task"]["scores"]["accuracy"] > 0.9
    True
    """
    check_count("max_samples", max_samples, 2)
    if np.asarray(target).ndim:
        raise ValueError(f"target must be one label for all rows; got {target!r}.")
    check_can_predict(estimator)
    all_rows = _read_rows(estimator, X, y, sample_weight, groups)
    check_limits(estimator, all_rows.X, [Lime(), Shap()], makes_dense=True)
    rows = all_rows.without_zero_weights()
    training = _read_train(estimator, train)
    threshold = _read_threshold(estimator, threshold)
    seed = make_seed(random_state)
    _check_enough(rows, include_rows)
    compare = _read_compare(estimator, compare, rows.X)
    least_shown = 1 if include_rows else MIN_PEOPLE
    members = None if segments is None else read_segments(segments, all_rows, least_shown)
    _warn_of_missing_arguments(estimator, rows, training)
    # What is odd in the user's rows is said here, once for each model, and not again below.
    predict(estimator, rows.X)
    for model in compare.values():
        predict(model, columns_for(model, rows.X))

    n_steps = N_MEASURING_STEPS + (0 if train is None else N_FITTING_STEPS)
    with ignoring_unseen_values(), tqdm(total=n_steps, unit="step", disable=not verbose) as bar:
        study = Study(
            estimator, rows, training, target, threshold, background, max_samples, least_shown, seed
        )
        comparison = Comparison(study, compare)
        if training is not None:
            comparison.fit(training, bar.update)
        row_numbers = np.flatnonzero(all_rows.has_weight) if include_rows else None
        summary = summarise(comparison, members, row_numbers, bar.update)
        bar.update(n_steps - bar.n)  # for the fits that were left out
    summary["about"]["title"] = str(title)
    return Report(with_words(Report(summary).to_dict()))


def _warn_of_missing_arguments(estimator: Model, rows: Rows, train: Rows | None) -> None:
    if train is not None:
        if missing_fit_arguments(estimator, train):
            remedy = "Pass train=(X_train, y_train, sample_weight, groups), with None for either."
            warn_if_unlike(estimator, train, remedy, stacklevel=4)
    elif "sample_weight" in missing_fit_arguments(estimator, rows):
        warnings.warn(
            "The model was fitted with sample_weight, but none is given here, so each row counts "
            "once in the scores. Pass sample_weight, which may be all ones.",
            stacklevel=3,
        )


def _read_rows(
    estimator: Model,
    X: TableLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Rows:
    names = getattr(unwrap(estimator).first, "feature_names_in_", None)
    rows = Rows.of(from_records(X, names), y, sample_weight, groups)
    return replace(rows, y=rows.y[:, 0]) if rows.y.shape[1:] == (1,) else rows


def _check_enough(rows: Rows, include_rows: bool) -> None:
    units = "rows" if rows.groups is None else "groups"
    if rows.n_units < 2:
        raise ValueError(f"A report needs at least 2 {units}; got {rows.n_units}.")
    if rows.n_units < MIN_PEOPLE and not include_rows:
        raise ValueError(
            f"A report needs at least {MIN_PEOPLE} {units} to hide each among the others; got "
            f"{rows.n_units}. Pass include_rows=True if they need not be hidden."
        )


def _read_train(estimator: Model, train: tuple[Any, ...] | None) -> Rows | None:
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
        rows = _read_rows(estimator, *train).without_zero_weights()
        check_limits(estimator, rows.X, [])
        # The rivals are explained in every column, also in those that a step drops.
        Lime()._check_width(as_table(rows.X).shape[1])
    except ValueError as error:
        raise ValueError(f"In train: {error}") from error
    return rows


def _read_threshold(estimator: Model, threshold: float | None) -> float | None:
    if threshold is None:
        return None
    is_number = isinstance(threshold, Real) and not isinstance(threshold, bool)
    if is_classifier(estimator):
        check_number("threshold", threshold, high=1)
    elif not (is_number and math.isfinite(threshold)):
        raise ValueError(f"threshold must be a finite number; got {threshold!r}.")
    return float(threshold)


def _read_compare(
    estimator: Model, compare: Mapping[str, Model] | None, X: TableLike
) -> dict[str, Model]:
    if not isinstance(compare, Mapping | None):
        raise ValueError(
            "compare must be a dict of fitted models by name, such as {'in use': model}; "
            f"got {type(compare).__name__}."
        )
    models = {str(name): model for name, model in (compare or {}).items()}
    for name, model in models.items():
        _check_comparable(estimator, model, f"compare[{name!r}]")
        check_limits(model, columns_for(model, X), [Lime(), Shap()])
    return models


def _check_comparable(estimator: Model, model: Model, label: str) -> None:
    try:
        check_can_predict(model)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{label} must be a fitted model: {error}") from error
    kind = "classifier" if is_classifier(estimator) else "regressor"
    if is_classifier(model) != is_classifier(estimator):
        raise ValueError(f"{label} must be a {kind} too; got {type(model).__name__}.")
    if is_classifier(model) and not hasattr(model, "predict_proba"):
        raise ValueError(f"{label} has no predict_proba. Wrap it in CalibratedClassifierCV.")
    ours, theirs = (np.asarray(classes_of(each)).tolist() for each in (estimator, model))
    if ours != theirs:
        raise ValueError(f"{label} must have the classes {ours}; got {theirs}.")
