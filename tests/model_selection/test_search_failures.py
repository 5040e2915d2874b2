"""What a search survives, and what it tells the user."""

import warnings

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_pear import PearClassifier, PearRegressor
from sklearn_pear._tables import _containers
from sklearn_pear.model_selection import ConsensusSearchCV, TradeoffDisplay, tradeoff_curve

TINY = {"hidden_layer_sizes": (4,), "max_epochs": 1, "teacher": None, "random_state": 0}
TINY["explainers"] = ("grad", "intgrad")  # the quickest to train
# The first column says which of three unshuffled folds tests the row.
X = np.column_stack([np.arange(60) // 20, np.random.default_rng(0).normal(size=(60, 2))])
Y = X[:, 1]


def lambda_itself(model, X, y):
    return model.consensus_lambda


def messages(search, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        search.fit(*arguments)
    return [str(each.message) for each in caught]


class Fragile(PearRegressor):
    def fit(self, X, y):
        if self.consensus_lambda == 0.5 and 0 not in X[:, 0]:
            raise RuntimeError("out of luck")
        return super().fit(X, y)


@pytest.mark.parametrize("error_score", [np.nan, -7, 7])
@pytest.mark.filterwarnings("ignore:One or more of the test scores")
def test_a_failed_fit_is_recorded_as_in_grid_search(error_score):
    lambdas = [0, 0.5, 0.25]
    options = {"cv": KFold(3), "error_score": error_score}
    search = ConsensusSearchCV(
        Fragile(**TINY), lambdas=lambdas, tolerance=1, agreement=lambda_itself, **options
    )
    grid = GridSearchCV(Fragile(**TINY), {"consensus_lambda": lambdas}, **options)
    with pytest.warns(FitFailedWarning, match="1 of 9 fits failed.*RuntimeError: out of luck"):
        search.fit(X, Y)
    with pytest.warns(FitFailedWarning):
        grid.fit(X, Y)
    for key in ("split0_test", "split1_test", "mean_test", "rank_test"):
        np.testing.assert_allclose(
            search.cv_results_[f"{key}_task"], grid.cv_results_[f"{key}_score"]
        )
    assert search.best_lambda_ == 0.25
    with pytest.raises(RuntimeError, match="out of luck"):
        search.set_params(error_score="raise").fit(X, Y)


def test_shared_work_goes_on_after_a_failed_lambda(monkeypatch):
    adopt = PearRegressor._adopt

    def fail_at_one_lambda(model, *arguments):
        if model.consensus_lambda == 0.5:
            raise FloatingPointError("diverged")
        return adopt(model, *arguments)

    monkeypatch.setattr(PearRegressor, "_adopt", fail_at_one_lambda)
    search = ConsensusSearchCV(
        PearRegressor(**TINY), lambdas=[0, 0.5, 0.25], tolerance=1, agreement=lambda_itself
    )
    with pytest.warns(FitFailedWarning, match="3 of 9"):
        search.fit(X, Y)
    np.testing.assert_array_equal(search.cv_results_["mean_test_agreement"], [0, np.nan, 0.25])


@pytest.mark.parametrize("error_score", [np.nan, 0])
def test_without_task_scores_a_lambda_that_fits_is_still_preferred(error_score):
    def fails(*_):
        raise ValueError("no score")

    options = {"scoring": fails, "agreement": fails, "error_score": error_score, "cv": KFold(3)}
    search = ConsensusSearchCV(Fragile(**TINY), lambdas=[0.5, 0.75], **options)
    assert "fell back on lambda 0.75" in messages(search, X, Y)[-1]


@pytest.mark.parametrize(
    "run", [lambda model, X, y: ConsensusSearchCV(model).fit(X, y), tradeoff_curve]
)
def test_size_limits_are_met_before_any_fit(run, monkeypatch):
    monkeypatch.setattr(PearRegressor, "_read_data", lambda *_, **__: pytest.fail("It was fitted."))
    model = PearRegressor(explainers=("shap", "lime"))
    with pytest.raises(ValueError, match="LIME's limit"):
        run(model, np.zeros((60, 2001)), Y)
    with pytest.raises(ValueError, match="too large to make dense: 30,000 rows"):
        run(model, sparse.eye(30_000, 20_000, format="csr"), np.arange(30_000))


@pytest.mark.parametrize(
    "run", [lambda *args: ConsensusSearchCV(args[0]).fit(*args[1:]), tradeoff_curve]
)
@pytest.mark.parametrize("steps", [[], [FunctionTransformer()]])
def test_a_table_that_is_too_large_once_encoded_is_refused_before_any_fit(steps, run, monkeypatch):
    monkeypatch.setattr(PearRegressor, "_fit_path", lambda *_, **__: pytest.fail("It was fitted."))
    # Two thirds of the rows lie under this limit.
    monkeypatch.setattr(_containers, "MAX_DENSE_CELLS", 250_000)
    table = pd.DataFrame({"shop": pd.Categorical(np.arange(6000) % 50)})
    model = make_pipeline(*steps, PearRegressor(**TINY)) if steps else PearRegressor(**TINY)
    with pytest.raises(ValueError, match="6,000 rows by .* after one-hot encoding"):
        run(model, table, np.arange(6000) % 7)


def test_it_raises_when_every_fit_fails():
    search = ConsensusSearchCV(PearRegressor(loss="gamma", **TINY), lambdas=[0])
    with pytest.raises(ValueError, match="All the 3 fits failed.*strictly positive"):
        search.fit(X, Y)
    with pytest.raises(ValueError, match="unexpected keyword argument 'epochs'"):
        search.fit(X, np.exp(Y), epochs=3)


@pytest.mark.parametrize(("n_rare", "n_scored"), [(2, 2), (1, 0)])
def test_a_rare_class_costs_only_the_folds_that_lack_it(n_rare, n_scored):
    y = np.where(np.arange(60) < n_rare, "rare", np.where(Y > 0, "yes", "no"))
    options = {"scoring": "neg_log_loss", "agreement": lambda_itself, "cv": StratifiedKFold(3)}
    search = ConsensusSearchCV(PearClassifier(**TINY), lambdas=[0.5, 0.1], tolerance=9, **options)
    told = messages(search, X, y)
    assert sum("The task score is NaN because" in each for each in told) == 1
    folds = np.array([search.cv_results_[f"split{fold}_test_task"][0] for fold in range(3)])
    assert np.isfinite(folds).sum() == n_scored
    assert list(search.classes_) == ["no", "rare", "yes"]
    if not n_scored:
        assert "fell back on lambda 0.1" in told[-1]
        return
    assert search.best_lambda_ == 0.5
    assert search.best_score_ == pytest.approx(np.nanmean(folds))
    points = TradeoffDisplay.from_search(search).errorbars_["pear"].lines[0].get_xdata()
    assert points[1] == pytest.approx(search.best_score_)


def test_the_first_step_decides_what_a_table_is():
    texts = [f"{word} w{row % 7} w{row % 5}" for row, word in enumerate(["good", "bad"] * 30)]
    model = make_pipeline(CountVectorizer(), TruncatedSVD(3), PearClassifier(**TINY))
    search = ConsensusSearchCV(model, lambdas=[0], agreement=lambda *_: 1, cv=2)
    assert search.fit(texts, [1, 0] * 30).predict(texts).shape == (60,)


def test_a_missing_target_is_named_by_the_users_row():
    with pytest.raises(ValueError, match="in row 41"):
        ConsensusSearchCV(PearRegressor(**TINY)).fit(X, np.where(np.arange(60) == 41, np.nan, Y))


@pytest.mark.parametrize("backend", ["sequential", "threading"])
def test_each_warning_comes_once(backend):
    table = pd.DataFrame(X[:, 1:], columns=["a", "b"])
    table["id1"] = [f"customer {row}" for row in range(60)]
    table["id2"] = [f"account {row}" for row in range(60)]
    table["town"] = np.array(["Oslo", "Lima", "Pune"])[np.arange(60) // 20]
    options = {"agreement": lambda_itself, "tolerance": 9, "cv": KFold(3), "n_jobs": 2}
    search = ConsensusSearchCV(PearRegressor(**TINY), lambdas=[0, 0.5], **options)
    with parallel_config(backend=backend):
        told = messages(search, table, Y)
    for phrase in ("Column 'id1'", "Column 'id2'", "unseen in training"):
        assert sum(phrase in each for each in told) == 1, told
    with pytest.raises(UserWarning, match="Column 'id1'"):  # the tests turn warnings into errors
        search.set_params(n_jobs=None).fit(table, Y)
