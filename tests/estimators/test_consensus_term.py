"""What lambda does with no other option set."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear._training import _recipe
from sklearn_pear.model_selection import pairwise_rank_agreement_scorer

FIRST_PAIR = ["grad", "intgrad"]
SECOND_PAIR = ["lime", "shap"]


def test_agreement_rises_at_each_step_of_a_grid_search_on_a_real_table():
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    search = GridSearchCV(
        PearRegressor(random_state=0),
        {"consensus_lambda": [0, 0.5, 0.9]},
        scoring=pairwise_rank_agreement_scorer,
        cv=2,
    )
    assert np.diff(search.fit(X, y).cv_results_["mean_test_score"]).min() > 0.005
    assert search.best_params_ == {"consensus_lambda": 0.9}
    assert search.best_estimator_.score(X, y) > 0.45  # a linear model gets 0.52


def test_lambda_raises_agreement_in_a_pipeline_on_a_real_table():
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    X = X.iloc[:, :6].assign(size=np.where(X["worst area"] > 1200, "large", "small"))
    scale = make_column_transformer((StandardScaler(), ["mean area"]), remainder="passthrough")
    model = make_pipeline(scale.set_output(transform="pandas"), PearClassifier(random_state=0))
    agreement = []
    for value in (0, 0.9):
        model.set_params(pearclassifier__consensus_lambda=value).fit(X[::2], y[::2])
        assert model.score(X[1::2], y[1::2]) > 0.85
        agreement.append(pairwise_rank_agreement_scorer(model, X[1::2]))
    assert agreement[1] > agreement[0] + 0.02


def test_agreement_rises_in_a_grid_search_with_a_ready_scorer():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1200, 3)), columns=["income", "debt", "age"])
    X["amount"] = rng.lognormal(size=1200)
    X["home"] = rng.choice(["own", "rent", "other"], 1200, p=[0.6, 0.3, 0.1])
    X["late"] = rng.random(1200) < 0.25
    risk = X.debt - X.income / 2 - X.age / 3 + X.amount / 3 + (X.home == "rent") + X.late / 2
    y = risk + rng.logistic(size=1200) > 1.5
    search = GridSearchCV(
        PearClassifier(random_state=0),
        {"consensus_lambda": [0, 0.5]},
        scoring={"accuracy": "accuracy", "agreement": pairwise_rank_agreement_scorer},
        refit=False,
        cv=2,
    )
    results = search.fit(X, y).cv_results_
    assert np.diff(results["mean_test_agreement"])[0] > 0.02
    assert np.diff(results["mean_test_accuracy"])[0] > -0.02


def trained(model, X, y):
    criterion = model.set_params(max_epochs=1, random_state=0).fit(X, y).net_.criterion_
    groups = criterion._groups
    return [(list(each.labels), each.output, each.reason_weight > 0) for each in groups]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(FIRST_PAIR, "log_odds", False), (SECOND_PAIR, "probability", True)]),
        (
            {"consensus_focus": "all", "explained_output": "logit", "teacher": None},
            [(FIRST_PAIR, "logit", False), (SECOND_PAIR, "logit", False)],
        ),
        ({"explainers": SECOND_PAIR}, [(SECOND_PAIR, "probability", False)]),
        ({"explainers": FIRST_PAIR}, [(FIRST_PAIR, "log_odds", False)]),
        ({"recipe": "paper"}, [(FIRST_PAIR, "log_odds", False)]),
    ],
)
def test_what_auto_stands_for(options, expected, numbers):
    assert trained(PearClassifier(**options), numbers[0], numbers[2]) == expected


def test_a_table_that_is_too_wide_for_the_second_pair_is_not_refused(numbers, monkeypatch):
    monkeypatch.setattr(_recipe, "MOST_COLUMNS_FOR_BOTH_PAIRS", 4)
    assert trained(PearClassifier(), numbers[0], numbers[2]) == [(FIRST_PAIR, "log_odds", False)]


def test_the_term_of_a_whole_network_is_in_proportion_to_the_held_out_loss(numbers):
    X = numbers[0]
    noise = np.random.default_rng(5).normal(size=400)
    model = PearRegressor(keep_effects=False, max_epochs=1, random_state=0)
    for size in (0.2, 2):
        y = X[:, 0] + size * noise
        scale = model.fit(X, y).net_.criterion_._options.scale
        unexplained = np.var(size * noise) / y.var()
        assert scale / _recipe.STRENGTH == pytest.approx(unexplained, rel=0.15)


@pytest.fixture(scope="module")
def two_sided():
    """One rare flag raises the target and one lowers it, so LIME cites each where it is off."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(1100, 3)), rng.random((1100, 2)) < 0.12])
    y = X @ [0.5, 0.4, 0.3, 0.8, -0.8] + rng.normal(size=1100)
    return X[:800], y[:800], X[800:]


def test_the_focus_serves_the_side_that_must_be_explained(two_sided):
    X, y, rows = two_sided
    found = {}
    for side in ("high", "low"):
        model = PearRegressor(consensus_focus="top", reasons_for=side, random_state=0).fit(X, y)
        order = np.argsort(model.predict(rows))
        for sign, riskiest in ((1, order[-100:]), (-1, order[:100])):
            lime, shap = (sign * explain(model, rows[riskiest], e).values for e in SECOND_PAIR)
            found[side, sign] = np.mean(lime.argmax(axis=1) == shap.argmax(axis=1))
    assert found["high", 1] > found["low", 1] + 0.08
    assert found["low", -1] > found["high", -1] + 0.08


@pytest.mark.parametrize(
    ("reasons_for", "n_classes", "position"),
    [("auto", 2, 0), ("b", 2, 1), ("auto", 3, None), ("c", 3, 2)],
)
def test_the_outcome_of_a_classifier(reasons_for, n_classes, position, numbers):
    y = np.array(list("abc"))[np.digitize(numbers[1], [-2, 1][: n_classes - 1])]
    model = PearClassifier(reasons_for=reasons_for, teacher=None, max_epochs=1).fit(numbers[0], y)
    assert model.net_.criterion_._outcome.position == position


def test_an_unknown_outcome_is_named(numbers):
    with pytest.raises(ValueError, match=r"reasons_for.*\[0, 1\]; got 'high'"):
        PearClassifier(reasons_for="high").fit(numbers[0], numbers[2])
    with pytest.raises(ValueError, match="reasons_for.*'high' or 'low'; got 1"):
        PearRegressor(reasons_for=1).fit(numbers[0], numbers[1])
