"""Cross-validates the trade-off between the task score and agreement."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import Bunch
from tqdm import tqdm

from sklearn_pear._checks import make_seed
from sklearn_pear._refitting._rivals import make_rivals
from sklearn_pear._rows import PerRow
from sklearn_pear._typing import Model, Seed, TableLike
from sklearn_pear._wrappers._unwrap import find_pear
from sklearn_pear.model_selection._cross_validation import BASELINE, SCORES, Lambdas, Sweep, Trials
from sklearn_pear.model_selection._folds import CV, as_rows
from sklearn_pear.model_selection._notices import warn_once
from sklearn_pear.model_selection._objectives import outcome_as_target
from sklearn_pear.model_selection._scorers import AgreementScorer, Scoring

PEAR = "pear"


def tradeoff_curve(
    estimator: Model,
    X: TableLike,
    y: ArrayLike,
    *,
    lambdas: Lambdas = (0, 0.25, 0.5, 0.75),
    scoring: Scoring = None,
    agreement: Scoring = None,
    baselines: bool | Mapping[str, Model] = True,
    cv: CV = 3,
    sample_weight: PerRow = None,
    groups: PerRow = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: bool = False,
) -> pd.DataFrame:
    """Cross-validate a range of lambdas, with baselines on the same folds and scorers.

    Parameters
    ----------
    estimator : estimator
        A Pear estimator, bare or inside a Pipeline or another wrapper.
    X, y, lambdas, scoring, agreement : see ConsensusSearchCV
        The defaults and the explainers follow the estimator, exactly as they do there.
    baselines : bool or dict, default=True
        True puts a linear model, and then gradient boosting, in the Pear estimator's place. A
        dict gives whole models of your own by name. Their reasons are for the estimator's outcome.
        They have no gradients, so gradient explainers leave their agreement NaN, with a warning.
        To compare with them then, pass a scorer on LIME and SHAP as `agreement`.
    cv, sample_weight, groups, n_jobs, random_state, verbose : see ConsensusSearchCV
        The baselines get the same folds, weights and groups. The built-in ones also get the seed.

    Returns
    -------
    DataFrame
        One row per model and fold: ``model`` ("pear" or a baseline's name), ``consensus_lambda``
        (NaN for a baseline), ``fold``, ``task``, ``agreement`` and ``fit_time``. A fit or a
        scorer that fails leaves NaN, with a warning.

    See Also
    --------
    ConsensusSearchCV : Also chooses a lambda and refits.
    TradeoffDisplay : Draws the result.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_pear import PearRegressor
    >>> from sklearn_pear.model_selection import tradeoff_curve
    >>> X, y = load_diabetes(return_X_y=True)
    >>> curve = tradeoff_curve(PearRegressor(random_state=0), X, y, lambdas=[0.5], cv=2)
    >>> curve["model"].unique().tolist()
    ['pear', 'linear', 'gradient boosting']
    """
    return cross_validate_curve(Bunch(**locals()))[0]


def cross_validate_curve(given: Bunch) -> tuple[pd.DataFrame, Trials]:
    """From all the arguments of `tradeoff_curve`, its result and the Pear estimator's trials."""
    seed = make_seed(given.random_state)
    rows = as_rows(given.X, given.y, given.sample_weight, given.groups, {})
    options = given.lambdas, given.scoring, given.agreement, given.cv
    sweep = Sweep.of(given.estimator, rows, seed, *options)

    baselines = given.baselines
    if not isinstance(baselines, Mapping):
        baselines = make_rivals(sweep.estimator, seed) if baselines else {}
    if PEAR in baselines:
        raise ValueError(f"A baseline cannot be named {PEAR!r}; that is the curve's own name.")
    agreement = sweep.agreement
    if baselines and isinstance(agreement.scorer, AgreementScorer):
        target = outcome_as_target(find_pear(sweep.estimator)[1], sweep.rows)
        agreement = replace(agreement, scorer=agreement.scorer.for_outcome(target))
    sweeps = {PEAR: sweep}
    for name, baseline in baselines.items():
        sweeps[name] = replace(sweep, estimator=baseline, lambdas=[BASELINE], agreement=agreement)

    n_fits = sum(each.n_fits for each in sweeps.values())
    with tqdm(total=n_fits, unit="fit", disable=not given.verbose) as bar:
        trials = {name: each.run(given.n_jobs, bar) for name, each in sweeps.items()}
    notices = []
    for each in trials.values():
        notices += [*each.notices, each.failure_notices(np.nan)]
    warn_once(notices, stacklevel=4)
    frames = [_as_frame(name, each) for name, each in trials.items()]
    return pd.concat(frames, ignore_index=True), trials[PEAR]


def _as_frame(name: str, trials: Trials) -> pd.DataFrame:
    n_folds = len(trials.units)
    columns = {
        "model": name,
        "consensus_lambda": np.repeat(np.array(trials.lambdas, dtype=np.float64), n_folds),
        "fold": np.tile(np.arange(n_folds), len(trials.lambdas)),
        **{score: trials.scores(score).ravel() for score in SCORES},
        "fit_time": trials.seconds("fit").ravel(),
    }
    return pd.DataFrame(columns)
