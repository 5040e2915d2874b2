import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from skorch.callbacks import Callback

from sklearn_pear import PearClassifier, PearRegressor


def patients(n_patients, rng):
    """Eight visits each. The columns tell who a patient is, but not the patient's own effect."""
    who = rng.permutation(np.arange(n_patients).repeat(8))
    X = rng.normal(size=(n_patients, 5))[who] + rng.normal(0, 0.02, (len(who), 5))
    return X, X[:, 1] + rng.normal(size=n_patients)[who], who


def test_new_groups_are_predicted_as_well_as_by_a_ridge():
    rng = np.random.default_rng(0)
    X, y, who = patients(150, rng)
    X_new, y_new, _ = patients(500, rng)
    ridge = Ridge().fit(X, y).score(X_new, y_new)
    model = PearRegressor(0, max_epochs=10, random_state=0)
    assert model.fit(X, y, groups=who).score(X_new, y_new) > ridge - 0.02
    assert model.fit(X, y).score(X_new, y_new) < ridge - 0.05


def test_columns_of_the_site_have_only_as_much_evidence_as_there_are_sites():
    rng = np.random.default_rng(0)
    site = np.arange(40).repeat(30)
    X_new = rng.normal(size=(500, 6))
    errors = []
    for _ in range(4):
        X = np.column_stack([rng.normal(size=1200), rng.normal(size=(40, 5))[site]])
        y = X[:, 0] + rng.normal(size=40)[site] + 0.3 * rng.normal(size=1200)
        model = PearRegressor(0, random_state=0).fit(X, y, groups=site)
        errors.append(np.var(model.predict(X_new) - X_new[:, 0]))
    assert np.mean(errors) < 5 / (40 - 7)  # what least squares on the 40 sites would add


@pytest.mark.parametrize("n_groups", [2, 3, 50])
def test_the_hold_out_shares_no_group_with_the_training_rows(n_groups, quick):
    rng = np.random.default_rng(0)
    groups = rng.integers(n_groups, size=400)
    seen = []

    class Watch(Callback):
        def on_epoch_end(self, net, dataset_train, dataset_valid, **kwargs):
            seen[:] = [set(part.X[:, 0].tolist()) for part in (dataset_train, dataset_valid)]

    X = np.column_stack([groups, rng.normal(size=(400, 2))])
    model = PearClassifier(0, early_stopping=True, callbacks=[Watch()], **quick)
    model.fit(X, X[:, 1] > 0, groups=groups)
    training, held_out = seen
    assert len(held_out) == max(1, n_groups // 10)
    assert len(training | held_out) == n_groups == len(training) + len(held_out)


@pytest.mark.parametrize(
    "convert",
    [
        lambda who: [f"P{each}" for each in who],
        lambda who: pd.Series(who, index=np.arange(len(who))[::-1], dtype="category"),
        lambda who: pd.DataFrame({"id": who + 2**60}),
        lambda who: pd.to_datetime(who, unit="D"),
        lambda who: pl.Series(who).cast(pl.String),
    ],
)
def test_any_labels_and_containers_give_the_same_fit(convert, quick):
    X, y, who = patients(20, np.random.default_rng(0))
    model = PearRegressor(0, teacher=None, **quick)
    expected = model.fit(X, y, groups=who).predict(X)
    np.testing.assert_array_equal(model.fit(X, y, groups=convert(who)).predict(X), expected)


def test_a_row_of_weight_zero_needs_no_group(quick):
    X, y, who = patients(20, np.random.default_rng(0))
    model = PearRegressor(0, teacher=None, **quick)
    expected = model.fit(X[9:], y[9:], groups=who[9:]).predict(X)
    is_kept = np.arange(len(y)) >= 9
    model.fit(X, y, 1.0 * is_kept, groups=np.where(is_kept, who, np.nan))
    np.testing.assert_array_equal(model.predict(X), expected)


def test_groups_that_cannot_be_held_out(numbers, quick):
    X, _, y = numbers
    model = PearClassifier(0, **quick)
    assert model.fit(X, y, groups=y).score(X, y) > 0.8
    with pytest.warns(UserWarning, match="one group 'north'.*splits by rows"):
        found = model.fit(X, y, groups=["north"] * len(y)).predict_proba(X)
    np.testing.assert_array_equal(found, model.fit(X, y).predict_proba(X))


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (["a", "b", None, np.nan], "missing value in 2 rows; the first is row 2"),
        (pd.array([1, None, 2, 2], dtype="Int64"), "first is row 1"),
        ([1, 2, 3], r"shape \(4,\); got shape \(3,\)"),
        (np.zeros((4, 2)), "ngroup"),
        ("customer", "got 'customer'. Pass a column"),
    ],
)
def test_bad_groups(groups, message):
    with pytest.raises(ValueError, match=message):
        PearRegressor().fit(np.eye(4), np.arange(4), groups=groups)


@pytest.mark.parametrize("is_wanted", [True, False])
def test_routed_groups_arrive_unless_they_are_declined(is_wanted, quick):
    X, y, who = patients(20, np.random.default_rng(0))
    model = PearRegressor(0, teacher=None, **quick)
    with sklearn.config_context(enable_metadata_routing=True):
        if not is_wanted:
            model.set_fit_request(groups=False)
        search = GridSearchCV(model, {"lr": ["auto"]}, cv=GroupKFold(2)).fit(X, y, groups=who)
    expected = model.fit(X, y, groups=who if is_wanted else None).predict(X)
    np.testing.assert_array_equal(search.predict(X), expected)


def test_a_saved_model_knows_that_it_had_weights_or_groups(quick):
    X, y, who = patients(20, np.random.default_rng(0))
    model = PearRegressor(0, teacher=None, **quick)

    def had():
        progress = pickle.loads(pickle.dumps(model))._model.progress
        return progress.had_weights, progress.had_groups

    model.fit(X, y, np.full(len(y), 2), groups=who)
    assert had() == (False, True)
    model.partial_fit(X, y, who % 2)
    assert had() == (True, True)
    model.fit(X, y)
    assert had() == (False, False)
