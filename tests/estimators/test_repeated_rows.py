"""Copies of a row, as a join or oversampling leaves them, act like one row with a weight."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from sklearn_pear import PearClassifier, PearRegressor
from sklearn_pear._rows import repeated_rows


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


def test_copies_of_one_person_do_not_make_a_name_common(quick):
    X, rng = normal_table(300, 3)
    X["title"] = rng.choice([f"clerk {grade}" for grade in range(12)], 300)
    X.loc[7, "title"] = "chief"
    X = X.iloc[np.r_[np.arange(300), [7] * 9]]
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
    return {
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


def test_redundant_columns_leave_nearly_all_such_people_apart():
    codes, y = few_distinct_values()["codes"]
    assert len(set(repeated_rows(np.tile(codes, 4), y))) > 0.95 * len(y)
