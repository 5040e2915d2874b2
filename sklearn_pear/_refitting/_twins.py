"""An unfitted copy of a model, which trains as the model did."""

import warnings
from typing import Any

from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import TunedThresholdClassifierCV

from sklearn_pear._estimators._base import BasePear, fitted_model
from sklearn_pear._rows import Rows
from sklearn_pear._wrappers._parts import is_model, parts
from sklearn_pear._wrappers._unwrap import fitted_models, fitted_part, is_search

# A calibrator or a threshold around a frozen model was fitted on rows of its own. Its twin has
# only the training rows, and must hold some of them out.
CALIBRATION_FOLDS = 3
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


def warn_of_forgotten(estimator: Any, rows: Rows, remedy: str, stacklevel: int = 3) -> None:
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


def _unfitted(estimator: Any, repeats_searches: bool) -> Any:
    if isinstance(estimator, FrozenEstimator):
        return _unfitted(estimator.estimator, repeats_searches)
    if hasattr(estimator, "best_estimator_") and not repeats_searches:
        return _unfitted(estimator.best_estimator_, repeats_searches)
    twin = clone(estimator)
    if isinstance(estimator, BasePear):  # its teacher may stay frozen
        return twin
    for name, part in estimator.get_params().items():
        if "__" not in name and is_model(part):
            source = part if repeats_searches else fitted_part(estimator, name)
            twin.set_params(**{name: _unfitted(source, repeats_searches)})
    _hold_rows_out(twin, estimator)
    return twin


def _hold_rows_out(twin: Any, original: Any) -> None:
    if not isinstance(twin, CalibratedClassifierCV | TunedThresholdClassifierCV):
        return
    is_prefit = isinstance(original.cv, str) and original.cv == "prefit"
    if not (is_prefit or isinstance(original.estimator, FrozenEstimator)):
        return
    if isinstance(twin, CalibratedClassifierCV):
        # One model, as in the original. The mean of several would be steadier than it is.
        twin.set_params(cv=CALIBRATION_FOLDS, ensemble=False)
    else:
        twin.set_params(cv=THRESHOLD_SHARE, refit=True, random_state=0)
