"""An unfitted copy of a model, which trains as the model did."""

import warnings
from typing import Any

from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from sklearn_pear._estimators._base import BasePear, fitted_model
from sklearn_pear._refitting._calibrators import (
    CALIBRATION_FOLDS,
    KeptCalibration,
    LevelledCalibration,
)
from sklearn_pear._rows import Rows
from sklearn_pear._wrappers._parts import is_model, last_step, parts
from sklearn_pear._wrappers._unwrap import fitted_models, fitted_part, is_search, positive_label

# An unfitted threshold around a frozen model has no cut-off to keep, so its twin holds rows out.
THRESHOLD_SHARE = 0.25  # of the rows


def fresh_twin(estimator: Any, seed: int | None = None) -> Any:
    """A frozen model inside is thawed, since it would ignore the fit. A frozen step stays.

    A `seed` replaces each ``random_state`` inside.
    """
    twin = _unfitted(estimator, repeats_searches=True)
    if seed is None:
        return twin
    names = [name for name in twin.get_params() if name.split("__")[-1] == "random_state"]
    return twin.set_params(**dict.fromkeys(names, seed))


def chosen_model(estimator: Any) -> Any:
    """A twin in which each fitted search is replaced by what it chose."""
    return _unfitted(estimator, repeats_searches=False)


def frame_for_rivals(estimator: Any) -> Any:
    """Like `chosen_model`, for a twin whose innermost model will be replaced by another kind."""
    return _unfitted(estimator, repeats_searches=False, calibration=LevelledCalibration)


def plain_twin(estimator: Any) -> Any:
    """A twin at lambda 0, or None where the model has no consensus term."""
    twin = chosen_model(estimator)
    inside = parts(twin).values()
    if any(is_search(part) for part in inside):
        return None  # a search that cannot be seen into would choose its own lambda again
    ours = [part for part in inside if isinstance(part, BasePear)]
    if not any(part.consensus_lambda > 0 for part in ours):
        return None
    seeds = [model.progress.seed for model in _networks(estimator)]
    for part in ours:
        part.set_params(consensus_lambda=0)
        if len(seeds) == 1:  # the same start leaves the term as the only difference
            part.set_params(random_state=seeds[0])
    return twin


def forgotten(estimator: Any, rows: Rows) -> list[str]:
    """The arguments that the estimator was fitted with, and that `rows` lack."""
    progress = [model.progress for model in _networks(estimator)]
    names = []
    if rows.weights is None and any(each.had_weights for each in progress):
        names.append("sample_weight")
    if rows.groups is None and any(each.had_groups for each in progress):
        names.append("groups")
    return names


def why_unlike(estimator: Any) -> str | None:
    """Why no twin can be fitted as the model was, whatever rows it is given."""
    progress = [model.progress for model in _networks(estimator)]
    if any(each.came_in_steps for each in progress):
        return "it was trained in steps, by partial_fit or a warm start"
    if any(each.had_validation for each in progress):
        return "it stopped on validation rows of its own"
    return None


def warn_of_forgotten(estimator: Any, rows: Rows, remedy: str, stacklevel: int = 3) -> None:
    if cause := why_unlike(estimator):
        warnings.warn(
            f"The model's refits cannot be like it: {cause}. Each is one plain call of fit.",
            UserWarning,
            stacklevel=stacklevel,
        )
    if names := forgotten(estimator, rows):
        warnings.warn(
            f"The model was fitted with {' and '.join(names)}, but none are given here, so its "
            f"refits are not like it. {remedy}",
            UserWarning,
            stacklevel=stacklevel,
        )


def _networks(estimator: Any) -> list[Any]:
    found = [fitted_model(each) for each in fitted_models(estimator)]
    return [model for model in found if model is not None]


def _unfitted(estimator: Any, repeats_searches: bool, calibration: Any = KeptCalibration) -> Any:
    def twin_of(part: Any) -> Any:
        return _unfitted(part, repeats_searches, calibration)

    if isinstance(estimator, FrozenEstimator):
        return twin_of(estimator.estimator)
    if hasattr(estimator, "best_estimator_") and not repeats_searches:
        return twin_of(estimator.best_estimator_)
    if _has_rows_of_its_own(estimator):
        return _keep_what_it_learned(estimator, twin_of(estimator.estimator), calibration)
    twin = clone(estimator)
    if isinstance(estimator, BasePear):  # its teacher may stay frozen
        return twin
    for name, part in estimator.get_params().items():
        if "__" not in name and is_model(part):
            twin.set_params(**{name: twin_of(fitted_part(estimator, name))})
    return twin


def _has_rows_of_its_own(estimator: Any) -> bool:
    """A calibrator or a tuned threshold around a model that was fitted before."""
    if not isinstance(estimator, CalibratedClassifierCV | TunedThresholdClassifierCV):
        return False
    cv = getattr(estimator, "cv", None)
    is_prefit = isinstance(cv, str) and cv == "prefit"
    return is_prefit or isinstance(last_step(estimator.estimator), FrozenEstimator)


def _keep_what_it_learned(original: Any, model: Any, calibration: Any) -> Any:
    if isinstance(original, CalibratedClassifierCV):
        if hasattr(original, "calibrated_classifiers_"):
            return calibration.like(original, model)
        # One model, as in the original. The mean of several would be steadier than it is.
        return clone(original).set_params(estimator=model, cv=CALIBRATION_FOLDS, ensemble=False)
    if hasattr(original, "best_threshold_"):
        return FixedThresholdClassifier(
            model,
            threshold=float(original.best_threshold_),
            pos_label=positive_label(original),
            response_method=original.response_method,
        )
    options = {"cv": THRESHOLD_SHARE, "refit": True, "random_state": 0}
    return clone(original).set_params(estimator=model, **options)
