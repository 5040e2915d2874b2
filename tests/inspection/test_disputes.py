import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin

from sklearn_pear import PearClassifier, explain, make_agreement_scorer
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear.explainers import Lime
from sklearn_pear.explainers._cells import Cells
from sklearn_pear.inspection import reason_codes
from sklearn_pear.inspection._disputes import Contributions, compare_reasons, noise_margins
from sklearn_pear.metrics._agreement import top_reasons


class Formula(RegressorMixin, BaseEstimator):
    """It ignores the zip code."""

    def fit(self, X, y=None):
        self.n_features_in_ = X.shape[1]
        return self

    def predict(self, X):
        return (3 * X.a + X.b + X.c / 2).to_numpy()


@pytest.fixture(scope="module")
def zips():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1500, 3)), columns=list("abc"))
    return X.assign(zip=[f"z{i % 150}" for i in range(1500)])


def test_a_zip_code_of_pure_noise_is_not_limes_objection(zips):
    model = PearClassifier(0, teacher=None, hidden_layer_sizes=(8,), max_epochs=5, random_state=0)
    model.fit(zips, Formula().predict(zips) > 0)
    rows = zips[:60]
    unguarded = top_reasons(explain(model, rows, "lime").values, None)
    assert (unguarded == 3).any(axis=1).sum() > 10
    codes = reason_codes(model, rows)
    assert not codes.disputed.dropna().str.contains("zip").any()
    assert set(codes.noise.dropna()) == {"LIME has too few samples to judge zip"}
    assert codes.agreed.equals(codes.disputed.isna())
    expected = reason_codes(model, rows, background=zips[:300]).agreed.mean()
    for pair in [("lime", "shap"), ("shap", "lime")]:
        scorer = make_agreement_scorer("reason_agreement", explainers=pair, background=zips[:300])
        assert scorer(model, rows) == expected


def test_the_margin_covers_limes_noise_and_is_not_idle(zips, monkeypatch):
    # The margin must hold for the lime package too, whose samples are random.
    monkeypatch.setattr(Cells, "draw_evenly", Cells.draw)
    model, rows = Formula().fit(zips), zips[:150]
    subject = prepare(model, rows, "prediction", zips, "input")
    margins = noise_margins(subject, Lime(), subject.targets(None), 0)
    assert not margins[:, :3].any()
    # The true value is 0, so all of LIME's is noise.
    used = np.abs(explain(model, rows, "lime", background=zips).values[:, 3]) / margins[:, 3]
    assert 0.4 < used.max() < 1
    assert noise_margins(subject, Lime(n_samples=50_000), subject.targets(None), 0) is None


def test_a_group_with_a_rare_level_is_excused_under_its_wording(zips):
    options = {"groups": {"Address": "zip"}, "background": zips[:300]}
    codes = reason_codes(Formula().fit(zips), zips[:20], **options)
    assert set(codes.noise.dropna()) == {"LIME has too few samples to judge Address"}


def test_a_table_without_rare_levels_has_no_noise_column(zips):
    X = zips[:100].assign(zip=["z0", "z1"] * 50)
    assert reason_codes(Formula().fit(X), X[:3], background=X).columns[-1] == "disputed"


@pytest.mark.parametrize(
    ("steady", "noisy", "agreed"),
    [
        ([5, 4, 1, 0], [5, 4, 1, 4.5], False),  # far beyond the margin of 2
        ([5, 1, 0.5, 0], [5, 1, 0.5, 1.5], True),  # named by chance
        ([5, 1, 0.5, 1.5], [5, 1, 0.5, 0], True),  # missed by chance
        ([5, 1, 0.5, 0], [5, 0.5, 1, 1.5], False),  # a real dispute lies behind the noise
        ([5, -1, -1, 1], [5, -1, -1, -0.5], True),
    ],
)
def test_only_what_noise_can_explain_is_excused(steady, noisy, agreed):
    steady = Contributions(np.array([steady], dtype=float))
    noisy = Contributions(np.array([noisy], dtype=float), np.array([[0, 0, 0, 2.0]]))
    assert compare_reasons(steady, noisy, k=2).agreed.tolist() == [agreed]
    assert compare_reasons(noisy, steady, k=2).agreed.tolist() == [agreed]


@pytest.mark.parametrize("min_share", [0, 0.2])
def test_the_steady_side_keeps_its_reasons(min_share):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-2, 4, size=(2, 500, 6)) + rng.random((2, 500, 6)) / 9
    plain = compare_reasons(Contributions(a), Contributions(b), 3, min_share)
    np.testing.assert_array_equal(plain.second, top_reasons(b, 3, min_share))
    noisy = compare_reasons(
        Contributions(a), Contributions(b, 2.0 * (rng.random(b.shape) < 0.3)), 3, min_share
    )
    np.testing.assert_array_equal(noisy.first, top_reasons(a, 3, min_share))
