"""Whole fits on a table whose true effects are known."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from sklearn_pear import PearClassifier, PearRegressor, explain, paper
from sklearn_pear.metrics import pairwise_rank_agreement
from sklearn_pear.model_selection import ConsensusSearchCV

CONTRIBUTIONS = ("lime", "shap")


def make_table(n_rows, seed, effect=1.0):
    """LIME weighs the rare flag ten times as much as SHAP does in the rows that lack it."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=["a", "b", "c", "d"])
    X["flag"] = rng.random(n_rows) < 0.1
    signal = 0.6 * X.a + 0.5 * X.b.abs() + 0.4 * X.c * X.d + effect * X.flag
    return X, signal + rng.normal(size=n_rows)


ROWS = make_table(200, seed=1)[0]


@cache
def fitted(consensus_lambda, effect=1.0, **options):
    model = PearRegressor(consensus_lambda, random_state=0, **options)
    return model.fit(*make_table(800, seed=0, effect=effect))


def flag_effect(model):
    with_flag = model.predict(ROWS.assign(flag=True))
    return np.mean(with_flag - model.predict(ROWS.assign(flag=False)))


def agreement(metric, model, names):
    return metric(*(explain(model, ROWS, name).values for name in names))


@pytest.mark.parametrize("focus", ["auto", "top"])
def test_a_rare_flag_keeps_its_effect(focus):
    plain = flag_effect(fitted(0))
    assert plain == pytest.approx(1, abs=0.3)
    assert flag_effect(fitted(0.5, consensus_focus=focus)) == pytest.approx(plain, rel=0.25)


def test_a_weak_effect_that_a_free_term_erases_is_kept():
    plain = flag_effect(fitted(0, effect=0.5))
    assert plain == pytest.approx(0.5, abs=0.2)
    assert flag_effect(fitted(0.5, effect=0.5, keep_effects=False)) < 0.5 * plain
    assert flag_effect(fitted(0.5, effect=0.5)) == pytest.approx(plain, rel=0.25)


@pytest.mark.parametrize("focus", ["all", "top"])
def test_a_named_column_keeps_its_effect(focus):
    model = fitted(0.25, explainers=CONTRIBUTIONS, keep_effects=("flag",), consensus_focus=focus)
    assert flag_effect(model) == pytest.approx(flag_effect(fitted(0)), rel=0.1)


def test_a_named_column_keeps_what_a_high_lambda_would_change():
    plain = flag_effect(fitted(0, effect=-1.0))
    options = {"effect": -1.0, "consensus_focus": "top"}
    assert abs(flag_effect(fitted(0.9, **options)) / plain - 1) > 0.15
    listed = fitted(0.9, keep_effects=("flag",), **options)
    assert flag_effect(listed) == pytest.approx(plain, rel=0.03)


@pytest.mark.parametrize("pair", [CONTRIBUTIONS, ("grad", "intgrad")])
def test_the_agreement_of_a_named_pair_rises_with_lambda(pair):
    path = PearRegressor(explainers=pair, random_state=0)._fit_path(
        [0, 0.5, 0.9], *make_table(800, 0)
    )
    assert (
        np.diff([agreement(pairwise_rank_agreement, model, pair) for model in path]).min() > 0.015
    )


def test_auto_keeps_effects_except_in_the_papers_recipe(numbers, quick):
    X, _, y = numbers
    assert PearClassifier(teacher=None, **quick).fit(X, y).net_.criterion_.keep_effects is True
    assert paper.make_classifier(0.5, max_epochs=1).fit(X, y).net_.criterion_.keep_effects is False


def test_names_and_positions_give_the_same_model(mixed, quick):
    X, y = mixed
    by_name = PearClassifier(keep_effects=["city"], teacher=None, **quick).fit(X, y)
    by_position = PearClassifier(keep_effects=[2], teacher=None, **quick).fit(X, y)
    unnamed = PearClassifier(teacher=None, **quick).fit(X, y)
    np.testing.assert_array_equal(by_name.predict_proba(X), by_position.predict_proba(X))
    assert not np.array_equal(by_name.predict_proba(X), unnamed.predict_proba(X))


def test_an_unknown_column_is_named(mixed, quick):
    with pytest.raises(ValueError, match="keep_effects.*'town'"):
        PearClassifier(keep_effects=["town"], **quick).fit(*mixed)


@pytest.mark.filterwarnings("ignore:The search chose|No lambda gains")
@pytest.mark.parametrize("lambdas", [[0.25, 0.5], [0, 0.25]])
def test_a_search_shares_the_first_phase_and_gets_what_separate_fits_give(lambdas, numbers, quick):
    X, signal, _ = numbers
    model = PearRegressor(explainers=CONTRIBUTIONS, keep_effects=[0], **quick)
    model.set_params(max_epochs=4, background_size=10)
    train, test = np.split(np.arange(len(X)), [380])
    search = ConsensusSearchCV(model, lambdas=lambdas, cv=[(train, test)])
    found = search.fit(X, signal).cv_results_["mean_test_task"]
    for value, score in zip(lambdas, found, strict=True):
        alone = clone(model).set_params(consensus_lambda=value).fit(X[train], signal[train])
        assert score == pytest.approx(alone.score(X[test], signal[test]), abs=1e-12)


def test_a_model_with_listed_columns_goes_on_after_saving(mixed, quick):
    X, y = mixed
    model = PearClassifier(keep_effects=["age"], warm_start=True, teacher=None, **quick).fit(X, y)
    copy = pickle.loads(pickle.dumps(model))
    before = model.predict_proba(X)
    after = model.fit(X, y).predict_proba(X)
    assert not np.array_equal(after, before)
    np.testing.assert_array_equal(copy.fit(X, y).predict_proba(X), after)
