"""Which lambda a search chooses, and how often it takes noise for a gain."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.model_selection import KFold

from sklearn_pear import PearRegressor, make_agreement_scorer
from sklearn_pear.model_selection import ConsensusSearchCV, TradeoffDisplay
from sklearn_pear.model_selection._choice import Choice, gain_p_values

# The first column says which of three unshuffled folds tests the row.
X = np.column_stack([np.arange(60) // 20, np.random.default_rng(0).normal(size=(60, 2))])
Y = X[:, 1]


class Untrained(PearRegressor):
    def fit(self, X, y):
        return self


def by_lambda_and_fold(scores):
    return lambda model, X, y: scores[model.consensus_lambda][int(X[0, 0])]


def messages(search, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        search.fit(*arguments)
    return [str(each.message) for each in caught]


STEADY = [0.9, 0.8, 0.7]


@pytest.mark.parametrize(
    ("task", "agreement", "chosen", "message"),
    [
        ([0.898, 0.797, 0.699], [0.8, 0.7, 0.8], 0.5, None),
        ([0.8, 0.7, 0.6], [0.8, 0.7, 0.8], 0, "chose lambda 0.*rises by 0.267.*falls by 0.1 "),
        (STEADY, [0.5] * 3, 0, "No lambda gains"),
        ([0.95, 0.85, 0.75], [0.6, 0.4, 0.55], 0.5, "No lambda gains.*within the tolerance"),
        (STEADY, [0.6, 0.4, 0.55], 0, "No lambda gains agreement beyond the noise.*chose lambda 0"),
        ([0.85, 0.83, 0.693], [0.8, 0.7, 0.8], 0.5, "hangs on.*lambda 0.5 costs 0.009 ± 0.023"),
    ],
)
def test_it_says_where_the_choice_is_in_doubt(task, agreement, chosen, message):
    search = ConsensusSearchCV(
        Untrained(),
        lambdas=[0, 0.5],
        scoring=by_lambda_and_fold({0: STEADY, 0.5: task}),
        agreement=by_lambda_and_fold({0: [0.5] * 3, 0.5: agreement}),
        cv=KFold(3),
    )
    told = pd.Series(messages(search, X, Y), dtype=str)
    assert search.best_lambda_ == chosen
    assert len(told) == (message is not None)
    assert told.str.contains(message or "").all()


@pytest.mark.parametrize(
    ("task", "agreement", "message"),
    [
        ([0.85, 0.83, 0.68], [0.9] * 3, "lambda 0.5 costs 0.0133"),
        (STEADY, [0.6, 0.8, 0.67], "only 0.010 ± 0.059 above that of lambda 0.5"),
    ],
)
def test_a_close_rival_is_named(task, agreement, message):
    search = ConsensusSearchCV(
        Untrained(),
        lambdas=[0, 0.25, 0.5],
        scoring=by_lambda_and_fold({0: STEADY, 0.25: STEADY, 0.5: task}),
        agreement=by_lambda_and_fold({0: [0.5] * 3, 0.25: [0.7] * 3, 0.5: agreement}),
        cv=KFold(3),
    )
    with pytest.warns(UserWarning, match=f"The choice of lambda 0.25 hangs on.*{message}"):
        search.fit(X, Y)


def test_a_gain_that_costs_too_much_does_not_vouch_for_a_noisy_one():
    search = ConsensusSearchCV(
        Untrained(),
        lambdas=[0.5, 0.25, 0.1],
        scoring=by_lambda_and_fold({0.1: STEADY, 0.25: STEADY, 0.5: [0.1] * 3}),
        agreement=by_lambda_and_fold({0.1: [0.5] * 3, 0.25: [0.7, 0.4, 0.5], 0.5: [0.9] * 3}),
        cv=KFold(3),
    )
    assert search.fit(X, Y).best_lambda_ == 0.1


def share_of_gains(gain, fit_noise, row_noise):
    """In simulated searches of four lambdas and three folds of 200 rows."""
    rng = np.random.default_rng(0)
    wins = []
    for _ in range(400):
        rows = rng.normal(0, row_noise, (4, 3, 200))
        by_fold = rows.mean(axis=2) + rng.normal(0, fit_noise, (4, 3)) + rng.normal(0.8, 0.03, 3)
        scores = {"task": np.ones((4, 3)), "agreement": by_fold + np.linspace(0, gain, 4)[:, None]}
        influence = (rows - rows.mean(axis=2, keepdims=True)).reshape(4, -1) / 600
        wins.append(Choice(scores, influence, [0, 0.25, 0.5, 0.75], 0.01, np.zeros(4)).index > 0)
    return np.mean(wins)


@pytest.mark.parametrize(("fit_noise", "row_noise"), [(0.01, 0), (0, 0.14), (0.007, 0.1)])
def test_noise_is_seldom_taken_for_a_gain_and_a_real_one_is_found(fit_noise, row_noise):
    assert share_of_gains(0, fit_noise, row_noise) <= 0.05
    assert share_of_gains(0.05, fit_noise, row_noise) >= 0.9


def test_the_gain_of_two_candidates_is_a_paired_t_test_on_folds_or_on_rows():
    scores = np.random.default_rng(0).normal([[0], [1]], size=(2, 5))
    expected = stats.ttest_rel(scores[1], scores[0], alternative="greater").pvalue
    assert gain_p_values(scores, np.zeros((2, 1))) == pytest.approx([expected])

    rows = np.random.default_rng(0).normal([[0], [0.1]], size=(2, 500))
    means = rows.mean(axis=1, keepdims=True)
    expected = stats.ttest_rel(rows[1], rows[0], alternative="greater").pvalue
    assert gain_p_values(means, (rows - means) / 500) == pytest.approx([expected], rel=0.01)


class Linear(PearRegressor):
    """Its explainers agree on every row at a lambda above 0, and on most rows at lambda 0."""

    def fit(self, X, y, groups=None):
        self.n_features_in_ = X.shape[1]
        return self

    def __sklearn_is_fitted__(self):
        return True

    def __deepcopy__(self, memo):
        """scikit-learn 1.8 copies a model to read its routing, and this one has no fit to copy."""
        return self

    def predict(self, X):
        return X[:, 0] + (self.consensus_lambda == 0) * X[:, 1]


def test_rows_show_a_gain_that_one_split_cannot():
    rows = np.random.default_rng(0).normal(size=(120, 2))
    scorer = make_agreement_scorer("rank_agreement", k=1)
    options = {"lambdas": [0, 0.5], "cv": [(np.arange(10), np.arange(10, 120))], "tolerance": 9}
    search = ConsensusSearchCV(Linear(), agreement=scorer, **options)
    assert search.fit(rows, rows[:, 0]).best_lambda_ == 0.5
    gain = np.diff(search.cv_results_["mean_test_agreement"])

    display = TradeoffDisplay.from_estimator(
        Linear(), rows, rows[:, 0], agreement=scorer, baselines=False, **options
    )
    assert display.chosen == (1, 1)

    # The same scores without their rows, or from rows that are all one customer's.
    with pytest.warns(UserWarning, match=f"No lambda gains.*{gain[0]:.3f}"):
        search.fit(rows, rows[:, 0], groups=np.arange(120) < 10)
    assert search.best_lambda_ == 0
    with pytest.warns(UserWarning, match="No lambda gains"):
        search.set_params(agreement=lambda *arguments: scorer(*arguments)).fit(rows, rows[:, 0])
    assert search.best_lambda_ == 0
