"""Copies of a row act like one row with a weight, and a count like that many rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from sklearn_pear import PearClassifier, PearRegressor
from sklearn_pear._rows import Rows, _containers, repeated_rows


def normal_table(n_rows, n_columns, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x"), rng


@pytest.mark.parametrize("early_stopping", [False, True])
def test_copies_give_the_model_of_weights(early_stopping, mixed, as_frame, quick):
    X, y = mixed[0][:150], mixed[1][:150]
    counts = np.random.default_rng(0).integers(1, 5, 150)
    rows = np.arange(150).repeat(counts)
    model = PearClassifier(0, early_stopping=early_stopping, **quick)
    expected = model.fit(as_frame(X), y, sample_weight=3 * counts).predict_proba(as_frame(X))
    model.fit(as_frame(X.iloc[rows]), y.iloc[rows], sample_weight=np.full(len(rows), 3))
    np.testing.assert_allclose(model.predict_proba(as_frame(X)), expected, atol=1e-6)


def test_records_after_a_join_are_predicted_as_well_as_by_boosting():
    X, rng = normal_table(2080, 6, seed=2)
    y = X.x0 + rng.normal(size=2080)
    rows = np.arange(80).repeat(5)
    ours, boosting = (
        model.fit(X.iloc[rows], y.iloc[rows]).score(X[80:], y[80:])
        for model in (PearRegressor(0, random_state=0), HistGradientBoostingRegressor())
    )
    assert ours > boosting


def test_an_oversampled_class_gives_noise_no_importance():
    X, rng = normal_table(1000, 8)
    y = (X.x0 + X.x1 - 3 + rng.logistic(size=1000) > 0).to_numpy()
    rows = np.arange(1000).repeat(np.where(y, 10, 1))
    model = PearClassifier(0, random_state=0).fit(X.iloc[rows], y[rows])
    assert model.feature_importances_[2:].sum() < 0.2


@pytest.mark.parametrize("n_copies", [9, 40])
def test_copies_of_one_person_do_not_make_a_name_common(n_copies, quick):
    X, rng = normal_table(300, 3)
    X["title"] = rng.choice([f"clerk {grade}" for grade in range(12)], 300)
    X.loc[7, "title"] = "chief"
    X = X.iloc[np.r_[np.arange(300), [7] * n_copies]]
    saved = pickle.dumps(PearRegressor(0, teacher=None, **quick).fit(X, X.x0))
    assert b"clerk 3" in saved and b"chief" not in saved


def test_a_row_of_totals_is_found_among_copies():
    X = normal_table(40, 3)[0].abs().iloc[np.arange(40).repeat(3)]
    X.loc[40] = X.sum()
    with pytest.raises(ValueError, match="Row 120 holds the totals"):
        PearRegressor().fit(X, X.x0 + X.x1)


def test_copies_are_equal_in_every_column_the_target_and_the_group():
    X = normal_table(100, 3)[0].assign(note=None).iloc[[*range(100), 0, 1, 2, 3]]
    y = np.r_[np.zeros(103), 1]
    groups = np.r_[np.zeros(102), 1, 0]
    assert repeated_rows(X, y, groups).tolist() == [*range(100), 0, 1, 100, 101]
    assert repeated_rows(X[:100], y[:100]) is None


def test_copies_are_found_in_a_table_of_categories():
    rng = np.random.default_rng(0)
    records = np.arange(80).repeat(5)
    X = rng.integers(4, size=(80, 7))[records]
    assert repeated_rows(X, X[:, 0] > 1).tolist() == records.tolist()


def few_distinct_values():
    rng = np.random.default_rng(0)
    month = rng.integers(12, size=600)
    codes = rng.integers(4, size=(600, 3))
    is_active = rng.random((600, 1)) < 0.7
    amounts = rng.lognormal(size=(600, 8)) * is_active
    items = rng.normal(size=(100, 4))
    item = rng.integers(100, size=1500)
    with_weekday = np.column_stack([items[item], rng.integers(3, size=1500)])
    return {
        "redundant columns": (np.tile(codes, 4), rng.random(600) < 0.5),
        "visits with few sales": (items[item], rng.random(1500) < 0.03),
        "price list": (items[item % 40], item % 40),
        "price list by weekday": (with_weekday, item),
        "one column": (month[:, None], month**2),
        "one-hot": (np.eye(12)[month], month**2),
        "three kinds": (np.tile(month[:, None] % 3, 8), month % 3),
        "codes": (codes, rng.random(600) < 0.5),
        "zeros": (amounts, amounts.sum(axis=1)),
        "zeros by region": (np.column_stack([amounts, codes[:, 0]]), amounts.sum(axis=1)),
    }


@pytest.mark.parametrize("name", few_distinct_values())
def test_equal_rows_of_few_distinct_values_are_different_people(name):
    assert repeated_rows(*few_distinct_values()[name]) is None


def test_oversampled_rows_are_found_among_rows_that_are_equal_by_chance():
    rng = np.random.default_rng(0)
    X, y = rng.integers(3, size=(1000, 7)), np.arange(1000) < 60
    sources = np.arange(1000).repeat(np.where(y, 15, 1))
    labels = repeated_rows(X[sources], y[sources])
    assert len(set(labels[y[sources]])) <= 60
    assert len(set(labels[~y[sources]])) > 0.98 * 940 > len(np.unique(X[60:], axis=0))


def test_one_persons_copies_are_found_beside_a_default_row_that_many_share():
    X, y = few_distinct_values()["zeros by region"]
    sources = np.r_[np.arange(600), [y.argmax()] * 10]
    assert repeated_rows(X[sources], y[sources]).tolist() == sources.tolist()


def test_a_price_list_is_learned_and_groups_can_declare_fewer_orders_different():
    rng = np.random.default_rng(0)
    items = normal_table(30, 2)[0].assign(item=[f"item {each}" for each in range(30)])
    fees = rng.uniform(5, 20, 30)
    for n_orders, groups in [(30, None), (8, np.arange(240))]:
        orders = np.arange(30).repeat(n_orders)
        model = PearRegressor(0, random_state=0)
        assert model.fit(items.iloc[orders], fees[orders], groups=groups).score(items, fees) > 0.9


@pytest.fixture(scope="module")
def frequency_table():
    """With an interaction, which only the counts can bear out."""
    X = pd.DataFrame([(a, b) for a in "pqr" for b in "st"] * 2, columns=["deck", "ticket"])
    chances = np.array([0.2, 0.7, 0.6, 0.3, 0.5, 0.9])
    return X, np.arange(12) < 6, (400 * np.r_[chances, 1 - chances]).round()


def test_a_frequency_table_gives_its_own_shares(frequency_table):
    X, y, counts = frequency_table
    model = PearClassifier(0, random_state=0).fit(X, y, sample_weight=counts)
    np.testing.assert_allclose(model.predict_proba(X[:6])[:, 1], counts[:6] / 400, atol=0.04)


def test_huge_counts_are_scaled_down_and_keep_their_totals(frequency_table, monkeypatch):
    monkeypatch.setattr(_containers, "MOST_COUNTED_ROWS", 500)
    X, y, counts = frequency_table
    rows, places = Rows.of(X, y, 10**7 * counts).observations()
    assert 500 <= len(rows) <= 512
    assert rows.X.iloc[places].equals(X)
    assert rows.weights[rows.y].sum() == pytest.approx(10**7 * counts[y].sum())


@pytest.mark.parametrize("kind", ["numbers", "categories", "amounts by category"])
def test_the_whole_weights_of_a_survey_are_no_counts(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3)) if kind == "numbers" else rng.integers(3, size=(200, 3))
    y = rng.integers(5000, size=200) if kind.startswith("amounts") else rng.random(200) < 0.5
    rows, _ = Rows.of(X, y, rng.integers(500, 3000, 200)).observations()
    assert len(rows) == 200


def test_the_scale_of_other_weights_changes_nothing(numbers, quick):
    X, _, y = numbers
    weights = np.where(y, 4.0, 1)
    whole, summing_to_one = (
        PearClassifier(0, **quick).fit(X, y, sample_weight=each).predict_proba(X)
        for each in (weights, weights / weights.sum())
    )
    np.testing.assert_allclose(whole, summing_to_one, atol=1e-6)
