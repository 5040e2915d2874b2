"""A score belongs to the model: not to a seed, the order of the rows or the classes' names."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression
from torch.quasirandom import SobolEngine

from sklearn_pear import explain, first_reason_agreement_scorer, make_agreement_scorer
from sklearn_pear._explaining._balancing import sample_background
from sklearn_pear._rows import Rows
from sklearn_pear.inspection import agreement_matrix, reason_codes, stability
from sklearn_pear.metrics import first_reason_agreement
from sklearn_pear.model_selection import make_agreement_scoring

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {"age": RNG.normal(size=600), "flag": RNG.random(600) < 0.3, "grade": RNG.choice(3, 600)}
).astype(float)
# In many risky rows the flag and the grade contribute about as much.
RISK = X @ [0.2, 1.6, 1.1] - 3
IS_BAD = RISK + RNG.logistic(size=600) > 0


@pytest.mark.parametrize("is_weighted", [False, True])
def test_shap_against_the_sampled_background_is_that_against_all_rows(is_weighted):
    """A linear model's values are its slopes times the distance from the mean row."""
    model = LinearRegression().fit(X, RISK)
    weights = 1 + 3 * X.flag if is_weighted else None
    expected = model.coef_ * (X[:1] - np.average(X, axis=0, weights=weights))
    for seed in range(5):
        background = sample_background(model, Rows.of(X, RISK, weights), seed)
        assert len(background.chosen) == 100
        found = explain(model, X[:1], background=background).to_frame()
        # The mean of 100 random rows is off by a tenth of each column's spread.
        assert ((found - expected).abs() < 0.025 * model.coef_ * X.std()).all(axis=None)


def test_limes_pools_have_far_less_noise_than_random_samples():
    model = LinearRegression().fit(X, RISK)
    found = [explain(model, X[:1], "lime", background=X, random_state=s).values for s in range(6)]
    # That of a regression on 5,000 random samples, for a column with the share 0.3.
    standard_error = RISK.std() / np.sqrt(5000 * 0.3 * 0.7)
    assert 0 < np.std(found, axis=0).max() < standard_error / 4


def test_a_sobol_point_that_rounds_up_to_one_has_a_category(monkeypatch):
    rows = X[:50].astype({"grade": "category"})
    model = LinearRegression().fit(rows, RISK[:50])
    monkeypatch.setattr(SobolEngine, "draw", lambda self, n, dtype: torch.ones(n, self.dimension))
    assert np.isfinite(explain(model, rows[:1], "lime", background=rows).values).all()


def test_the_first_reason_score_stays_under_other_seeds_and_orders():
    model = LogisticRegression().fit(X, IS_BAD)
    scores = []
    for seed in range(6):
        scorer = make_agreement_scorer("first_reason_agreement", random_state=seed)
        scores.append(scorer(model, X.sample(frac=1, random_state=seed)))
    assert np.std(scores) < 0.02


@pytest.mark.parametrize("labels", [("bad", "good"), (1, 0)])
def test_any_models_outcome_is_its_rarer_class(labels):
    X = np.random.default_rng(0).lognormal(size=(200, 4))
    y = np.where(X.sum(axis=1) + np.sin(np.arange(200)) > 7, *labels)
    model = LogisticRegression().fit(X, y)
    rows = X[:90]
    assert set(reason_codes(model, rows[:2], background=rows).target) == {labels[0]}

    def figures(target):
        options = {"metric": "first_reason_agreement", "target": target}
        matrix = agreement_matrix(model, rows[:30], background=rows, **options)
        refitted = stability(model, X, y, n_fits=2, max_samples=30, target=target)
        return make_agreement_scorer(**options)(model, rows), matrix.loc["lime", "shap"], refitted

    default, rare, common = map(figures, (None, *labels))
    assert default == rare and all(a != b for a, b in zip(rare, common, strict=True))
    assert first_reason_agreement_scorer(model, rows) == rare[0]


def test_the_outcome_follows_the_weights_of_the_scored_rows():
    model = LogisticRegression().fit(X, RISK > 0)
    weights = np.where(RISK > 0, 50, 1)
    found, common = (
        make_agreement_scorer(riskiest=0.1, target=each)(model, X, sample_weight=weights)
        for each in (None, False)
    )
    assert found == common


def test_slopes_have_no_first_reason(classifier, numbers):
    rows, y = numbers[0][:9], numbers[2][:9]
    slopes = ("grad", "intgrad")
    with pytest.warns(UserWarning, match="a slope is no reason"):
        score = make_agreement_scorer(first_reason_agreement, explainers=slopes)(classifier, rows)
    assert np.isnan(score)
    found, expected = (
        make_agreement_scoring(explainers=each)(classifier, rows, y)["first_reason_agreement"]
        for each in (slopes, ("grad_x_input", "intgrad_x_input"))
    )
    assert found == expected
    matrix = agreement_matrix(classifier, rows, explainers=slopes, metric="reason_agreement")
    assert matrix.isna().all(axis=None)
