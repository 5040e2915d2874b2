"""LIME on columns in which many rows share a value, held to closed forms for additive models."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from lime.lime_tabular import LimeTabularExplainer
from sklearn.linear_model import LinearRegression

from sklearn_pear import PearRegressor, explain
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear.explainers import Lime
from sklearn_pear.explainers._cells import Cells
from sklearn_pear.report._explanations import package_faults

N_ROWS = 400
GRADES = list("ABCDEF")
GRADE_COUNTS = [8, 12, 0, 20, 40, 320]


@pytest.fixture(scope="module")
def tied():
    """In each column, the first row lies in the lowest cell."""
    rng = np.random.default_rng(0)

    def column(low, high, n_low):
        values = np.where(np.arange(N_ROWS) < n_low, low, high)
        return np.concatenate([values[:1], rng.permutation(values[1:])])

    X = pd.DataFrame(
        {
            "flag": column(0, 1, 60),
            "coded": column(1, 2, 200),
            "capped": column(rng.uniform(0, 2, N_ROWS), 3, 60),
            "floored": column(-3, rng.uniform(-2, 0, N_ROWS), 200),
            "count": column(0, rng.integers(1, 4, N_ROWS), 200),
        }
    )
    is_low = X.eq(X.min()).assign(capped=X.capped < 3)
    contrasts = X[is_low].mean() - X[~is_low].mean()
    return X, contrasts.to_numpy(), is_low.mean().to_numpy()


@pytest.fixture(scope="module")
def linear(tied):
    X = tied[0]
    model = PearRegressor(0, module=torch.nn.Linear, max_epochs=30, random_state=0)
    model.fit(X, X.sum(axis=1))
    moved = X.iloc[[0] * 5] + np.eye(5)
    return model, model.predict(moved) - model.predict(X[:1])


def test_each_tied_column_gets_its_contrast(tied):
    X, contrasts, shares = tied
    model = LinearRegression().fit(X, X.sum(axis=1))
    plain, centred = (explain(model, X[:1], e, background=X) for e in ("lime", "lime_centered"))
    np.testing.assert_allclose(plain.values[0, :4], contrasts[:4], atol=0.08)
    # LIME draws fractions between the counts, which lowers their mean, so the package decides here.
    package = explain(model, X[:1], Lime(backend="lime", n_samples=50_000), background=X)
    assert plain.values[0, 4] == pytest.approx(package.values[0, 4], abs=0.03)
    np.testing.assert_allclose(centred.values[0], contrasts * (1 - shares), atol=0.08)


@pytest.mark.parametrize("training", [False, True])
def test_saved_statistics_give_it_too_and_in_training(training, tied, linear):
    X, contrasts, _ = tied
    model, slopes = linear
    subject = prepare(model, X[:1], "prediction", None, "input")
    reference = subject.reference
    _, rows, function = next(subject.batches(subject.targets(None)))
    function = replace(function, training=training)
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        lime = Lime(n_train_samples=5000)
        draws = [lime.attribute(function, rows, reference, generator) for _ in range(8)]
    assert (abs(np.mean(draws, axis=0)[0] / (contrasts * slopes) - 1) < 0.07).all()


def test_the_package_runs_as_it_is_with_flags_declared(tied):
    X, contrasts, _ = tied
    model = LinearRegression().fit(X.to_numpy(), X.sum(axis=1))
    rows = X.to_numpy()
    package = LimeTabularExplainer(rows, "regression", categorical_features=[0, 1], random_state=0)
    theirs = dict(package.explain_instance(rows[0], model.predict).local_exp[1])
    ours = explain(model, rows[:1], "lime_package", background=rows).values[0]
    np.testing.assert_allclose(ours, [theirs[j] for j in range(5)], atol=0.15)

    faults = package_faults(prepare(model, rows[:1], "prediction", rows, "input"))
    np.testing.assert_array_equal(faults["blind"], abs(ours) < 1e-9)
    np.testing.assert_array_equal(faults["misplaced"], ours > 0.5)
    np.testing.assert_array_equal(
        faults["blind"] | faults["misplaced"], abs(ours - contrasts) > 0.2
    )
    imitation = explain(model, rows[:1], Lime(zero_tied_minimum=True), background=rows)
    assert imitation.values[0, 3] == pytest.approx(theirs[3], abs=0.15)


@pytest.fixture(scope="module")
def graded():
    rng = np.random.default_rng(0)
    ranks = rng.permutation(np.repeat(np.arange(6), GRADE_COUNTS))
    grade = pd.Categorical.from_codes(ranks, GRADES, ordered=True)
    X = pd.DataFrame({"grade": grade, "insured": rng.random(N_ROWS) < 0.8})
    y = ranks + 3 * X.insured
    X.loc[np.flatnonzero(ranks == 5)[:20], "grade"] = None
    model = PearRegressor(0, monotonic_cst=[1, 1], teacher=None, max_epochs=15, random_state=0)
    return model.fit(X, y), X


@pytest.mark.parametrize("backend", ["torch", "lime"])
def test_constrained_flags_and_grades_are_categories(backend, graded):
    model, X = graded
    rows = X.drop_duplicates("grade").assign(insured=False)
    found = explain(model, rows, Lime(centered=True, backend=backend)).values
    expected = explain(model, rows, background=X).values
    assert np.ptp(expected[:, 0]) > 2 and expected[:, 1].max() < -1
    np.testing.assert_allclose(found, expected, atol=0.35)


def test_the_shares_of_grades_are_recovered(graded):
    model, X = graded
    counts = X.grade.value_counts(sort=False).to_numpy()

    def shares(reference):
        cells = Cells(reference, zero_tied_minimum=False)
        assert cells.shares[0, cells.missing_cell] == pytest.approx(20 / N_ROWS)
        return cells.shares[0, :6]

    saved, given = (prepare(model, X[:1], "prediction", rows, "input") for rows in (None, X))
    np.testing.assert_allclose(shares(given.reference), counts / N_ROWS, atol=0.001)
    np.testing.assert_allclose(shares(saved.reference), counts / N_ROWS, atol=0.02)
