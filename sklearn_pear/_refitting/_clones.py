"""Unfitted copies of a model that train as the model did, through any wrapper."""

import warnings
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.utils.metadata_routing import MetadataRequest

from sklearn_pear._estimators._base import BasePear, fitted_model
from sklearn_pear._rows import PerRow, Rows
from sklearn_pear._tables._containers import copy_of
from sklearn_pear._training._fitted import Progress
from sklearn_pear._typing import Model, TableLike
from sklearn_pear._wrappers._fitting import count_folds
from sklearn_pear._wrappers._unwrap import (
    fitted_models,
    fitted_part,
    is_model,
    is_search,
    last_step,
    parts,
    positive_label,
)

# An unfitted threshold around a frozen model has no cut-off to keep, so its copy tunes one on
# this share of the rows.
THRESHOLD_SHARE = 0.25

CALIBRATION_FOLDS = 3  # fewer than scikit-learn's 5, since each costs a fit
LEVELLING_STEPS = 100  # of iterative proportional fitting, which converges well before that


def unfitted_copy(estimator: Model, seed: int | None = None) -> Model:
    """Like `clone`, but a frozen model inside is unfrozen, since it would ignore the fit.

    A frozen transformer stays frozen. A `seed` replaces each ``random_state`` inside.
    """
    unfitted = _unfitted(estimator, on_other_rows=True, for_rival=False)
    if seed is None:
        return unfitted
    names = [name for name in unfitted.get_params() if name.split("__")[-1] == "random_state"]
    return unfitted.set_params(**dict.fromkeys(names, seed))


def adapt_to_subset(unfitted: Model, y: np.ndarray) -> Model:
    """Keep the parts of a model from failing on a level or class that is rare in some rows."""
    for part in parts(unfitted).values():
        if type(part) is CalibratedClassifierCV and (n_folds := count_folds(part.cv)):
            # It refuses more folds than its rarest class has rows.
            n_rarest = np.unique(y, return_counts=True)[1].min()
            part.set_params(cv=max(2, min(int(n_rarest), n_folds)))
        if isinstance(part, OneHotEncoder) and part.handle_unknown == "error":
            part.set_params(handle_unknown="ignore")
        if isinstance(part, OrdinalEncoder) and part.handle_unknown == "error":
            # -1 is no level's code, but the user may have given it to missing values.
            code = -2 if part.encoded_missing_value == -1 else -1
            part.set_params(handle_unknown="use_encoded_value", unknown_value=code)
    return unfitted


def without_searches(estimator: Model, for_rival: bool = False) -> Model:
    """An unfitted copy in which each fitted search is replaced by what it chose.

    `for_rival` says that another kind of model will take the place of the innermost one.
    """
    return _unfitted(estimator, on_other_rows=False, for_rival=for_rival)


def at_lambda_zero(estimator: Model) -> Model | None:
    """An unfitted copy at lambda 0, or None where the model has no consensus term."""
    unfitted = without_searches(estimator)
    inside = parts(unfitted).values()
    if any(is_search(part) for part in inside):
        return None  # a search that cannot be seen into would choose its own lambda again
    ours = [part for part in inside if isinstance(part, BasePear)]
    if not any(part.consensus_lambda > 0 for part in ours):
        return None
    seeds = [each.seed for each in _progress(estimator)]
    for part in ours:
        part.set_params(consensus_lambda=0)
        if len(seeds) == 1:  # with the same seed, the consensus term is the only difference
            part.set_params(random_state=seeds[0])
    return unfitted


def missing_fit_arguments(estimator: Model, rows: Rows) -> list[str]:
    """The arguments that the estimator was fitted with, and that `rows` lack."""
    progress = _progress(estimator)
    names = []
    if rows.weights is None and any(each.had_weights for each in progress):
        names.append("sample_weight")
    if rows.groups is None and any(each.had_groups for each in progress):
        names.append("groups")
    return names


def why_not_repeatable(estimator: Model) -> str | None:
    """Why no call of `fit` can train as the model was trained, or None if one can."""
    progress = _progress(estimator)
    if any(each.came_in_steps for each in progress):
        return "it was trained in steps, by partial_fit or a warm start"
    if any(each.had_validation for each in progress):
        return "it stopped on validation rows of its own"
    return None


def warn_if_unlike(estimator: Model, rows: Rows, remedy: str, stacklevel: int = 3) -> None:
    if cause := why_not_repeatable(estimator):
        warnings.warn(
            f"The model's refits cannot be like it: {cause}. Each is one plain call of fit.",
            stacklevel=stacklevel,
        )
    if names := missing_fit_arguments(estimator, rows):
        warnings.warn(
            f"The model was fitted with {' and '.join(names)}, but none are given here, so its "
            f"refits are not like it. {remedy}",
            stacklevel=stacklevel,
        )


def _progress(estimator: Model) -> list[Progress]:
    """How each fitted Pear model inside was trained."""
    found = [fitted_model(each) for each in fitted_models(estimator)]
    return [model.progress for model in found if model is not None]


def _unfitted(estimator: Model, on_other_rows: bool, for_rival: bool) -> Model:
    """`on_other_rows`, nothing that the first rows decided is kept: no search and no teacher."""
    copy_part = partial(_unfitted, on_other_rows=on_other_rows, for_rival=for_rival)
    if isinstance(estimator, FrozenEstimator):
        return copy_part(estimator.estimator)
    if hasattr(estimator, "best_estimator_") and not on_other_rows:
        return copy_part(estimator.best_estimator_)
    if isinstance(estimator, CalibratedClassifierCV) and _wraps_a_fitted_model(estimator):
        return _with_calibration(estimator, copy_part(estimator.estimator), for_rival)
    if isinstance(estimator, TunedThresholdClassifierCV) and _wraps_a_fitted_model(estimator):
        return _with_cut_off(estimator, copy_part(estimator.estimator))
    unfitted = clone(estimator)
    if isinstance(estimator, BasePear):
        teacher = estimator.get_params().get("teacher", "auto")
        # A frozen teacher has seen all rows, and would hand them on to a fit on some.
        if on_other_rows and is_model(teacher):
            unfitted.set_params(teacher=copy_part(teacher))
        return unfitted
    for name, part in estimator.get_params().items():
        if "__" not in name and is_model(part):
            unfitted.set_params(**{name: copy_part(fitted_part(estimator, name))})
    return unfitted


def _wraps_a_fitted_model(wrapper: CalibratedClassifierCV | TunedThresholdClassifierCV) -> bool:
    """If so, the wrapper was fitted on rows of its own, and a copy keeps what it learned there.

    Those rows are gone, and may come from a later period with more risk. A refit that was
    calibrated on the training rows would differ from the model for that reason.
    """
    cv = getattr(wrapper, "cv", None)
    is_prefit = isinstance(cv, str) and cv == "prefit"
    return is_prefit or isinstance(last_step(wrapper.estimator), FrozenEstimator)


def _with_calibration(original: CalibratedClassifierCV, model: Model, for_rival: bool) -> Model:
    if not hasattr(original, "calibrated_classifiers_"):
        # One model, as in the original. The mean of several would be steadier than it is.
        return clone(original).set_params(estimator=model, cv=CALIBRATION_FOLDS, ensemble=False)
    if for_rival:
        # A function, since a clone would copy the whole model behind a method.
        return LevelledCalibration(
            model, lambda X: original.predict_proba(X), original.method, CALIBRATION_FOLDS
        )
    maps = [_with_estimator(None, each) for each in original.calibrated_classifiers_]
    return KeptCalibration(model, maps, original.method)


def _with_cut_off(original: TunedThresholdClassifierCV, model: Model) -> Model:
    if hasattr(original, "best_threshold_"):
        return FixedThresholdClassifier(
            model,
            threshold=float(original.best_threshold_),
            pos_label=positive_label(original),
            response_method=original.response_method,
        )
    options = {"cv": THRESHOLD_SHARE, "refit": True, "random_state": 0}
    return clone(original).set_params(estimator=model, **options)


class KeptCalibration(CalibratedClassifierCV):
    """Fits its model anew, but keeps the original's map from scores to probabilities."""

    def __init__(self, estimator: Model, maps: list[Any], method: str) -> None:
        self.estimator = estimator
        self.maps = maps
        self.method = method

    def fit(
        self, X: TableLike, y: ArrayLike, sample_weight: PerRow = None, groups: PerRow = None
    ) -> Self:
        model = Rows.of(X, y, sample_weight, groups).fit(clone(self.estimator))
        self.classes_ = self.maps[0].classes
        if not np.array_equal(model.classes_, self.classes_):
            raise ValueError(
                f"The model was calibrated on the classes {self.classes_.tolist()}, but the rows "
                f"of its refit have {np.asarray(model.classes_).tolist()}."
            )
        self.calibrated_classifiers_ = [_with_estimator(model, each) for each in self.maps]
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """It takes weights and groups itself, and has no splitter to pass them to."""
        return BaseEstimator.get_metadata_routing(self)


class LevelledCalibration(CalibratedClassifierCV):
    """For another kind of model, whose scores the original's map would not suit.

    It is calibrated on folds. Its odds are then scaled until, on the training rows, each class has
    the mean probability that the original gives it.
    """

    def __init__(
        self, estimator: Model, predict_original: Callable[..., np.ndarray], method: str, cv: int
    ) -> None:
        super().__init__(estimator, method=method, cv=cv, ensemble=False)
        self.predict_original = predict_original

    def fit(
        self, X: TableLike, y: ArrayLike, sample_weight: np.ndarray | None = None, **params: Any
    ) -> Self:
        level = np.average(self.predict_original(copy_of(X)), axis=0, weights=sample_weight)
        super().fit(X, y, sample_weight, **params)
        found = super().predict_proba(X)
        self.odds_ = np.ones(len(level))
        for _ in range(LEVELLING_STEPS):
            means = np.average(_scale_odds(found, self.odds_), axis=0, weights=sample_weight)
            self.odds_ *= np.divide(level, means, out=np.ones(len(level)), where=means * level > 0)
        return self

    def predict_proba(self, X: TableLike) -> np.ndarray:
        return _scale_odds(super().predict_proba(X), self.odds_)


def _with_estimator(model: Model | None, calibrated: Any) -> Any:
    """A copy of one of a calibrator's `calibrated_classifiers_`, around another model."""
    found = copy(calibrated)
    found.estimator = model
    return found


def _scale_odds(probabilities: np.ndarray, odds: np.ndarray) -> np.ndarray:
    scaled = probabilities * odds
    return scaled / scaled.sum(axis=1, keepdims=True)
