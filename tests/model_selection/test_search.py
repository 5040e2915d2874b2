import pickle
import sys

import numpy as np
import pytest
from distributed import Client, LocalCluster
from joblib import parallel_config
from scipy.stats import loguniform, uniform
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pear import PearClassifier, PearRegressor, explain, make_agreement_scorer
from sklearn_pear._teaching._boosting import Boosting
from sklearn_pear.metrics import first_reason_agreement
from sklearn_pear.model_selection import (
    ConsensusSearchCV,
    TradeoffDisplay,
    make_agreement_scoring,
)

pytestmark = pytest.mark.filterwarnings("ignore:No lambda gains|The search chose|The choice of")
SCORER = make_agreement_scorer(explainers=("grad", "intgrad"), output="log_odds", max_samples=20)


@pytest.mark.parametrize(
    "options",
    [{"teacher": "auto"}, {"teacher": None}, {"early_stopping": True}, {"recipe": "paper"}],
)
def test_it_measures_exactly_what_separate_fits_give(options, numbers, quick):
    X, _, y = numbers
    model = make_pipeline(StandardScaler(), PearClassifier(**{**quick, "max_epochs": 5, **options}))
    lambdas, cv = [0.5, 0, 0.25], KFold(2)
    search = ConsensusSearchCV(
        model, lambdas=lambdas, scoring="neg_log_loss", agreement=SCORER, cv=cv
    ).fit(X, y)
    grid = GridSearchCV(
        model,
        {"pearclassifier__consensus_lambda": lambdas},
        scoring={"task": "neg_log_loss", "agreement": SCORER},
        refit=False,
        cv=cv,
    ).fit(X, y)
    assert search.cv_results_.keys() == grid.cv_results_.keys()
    for key in [key for key in search.cv_results_ if "time" not in key and key != "params"]:
        np.testing.assert_allclose(
            search.cv_results_[key], np.array(grid.cv_results_[key], float), atol=1e-12
        )
    assert search.best_params_ == grid.cv_results_["params"][search.best_index_]
    assert search.best_lambda_ == lambdas[search.best_index_]
    alone = model.set_params(**search.best_params_).fit(X, y)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(search)).predict_proba(X), alone.predict_proba(X)
    )
    assert search.score(X, y) == pytest.approx(-log_loss(y, alone.predict_proba(X)))
    assert search.scorer_(search, X, y) == search.score(X, y)
    assert search.best_score_ == grid.cv_results_["mean_test_task"][search.best_index_]
    assert search.refit_time_ > 0
    for method in ("predict", "predict_log_proba", "decision_function"):
        np.testing.assert_array_equal(getattr(search, method)(X), getattr(alone, method)(X))
    assert not hasattr(search, "set_callbacks")  # its fit would never call them


@pytest.mark.parametrize("lambdas", [[1, 0.3], [0, 1]])
@pytest.mark.filterwarnings("ignore:consensus_lambda=1 ignores")
def test_a_lambda_that_ignores_the_labels_shares_no_anchor(lambdas, numbers, quick):
    X, y, _ = numbers
    model = PearRegressor(keep_effects=[0], teacher=None, **quick)
    *_, shared = model._fit_path(lambdas, X, y)
    alone = model.set_params(consensus_lambda=lambdas[-1]).fit(X, y)
    np.testing.assert_array_equal(shared.predict(X), alone.predict(X))


def test_each_fold_has_one_teacher_and_the_search_one_bar(mixed, quick, monkeypatch, capsys):
    calls, fit = [], Boosting.fit
    monkeypatch.setattr(Boosting, "fit", lambda *arguments: calls.append(1) or fit(*arguments))
    search = ConsensusSearchCV(
        PearClassifier(verbose=1, teacher="auto", explainers=("grad", "intgrad"), **quick),
        agreement=SCORER,
        verbose=1,
    ).fit(*mixed)
    assert len(calls) == 3 + 1
    shown = capsys.readouterr().err
    assert "13/13" in shown and "epoch" not in shown
    rows = mixed[0][:3]
    np.testing.assert_array_equal(
        explain(search, rows).values, explain(search.best_estimator_, rows).values
    )
    display = TradeoffDisplay.from_search(search)
    assert (display.ax_.get_xlabel(), display.ax_.get_ylabel()) == (
        "accuracy",
        "pairwise rank agreement",
    )


def test_the_default_scores_the_trained_pair(numbers, quick):
    X, signal, _ = numbers
    pair, split = ("smoothgrad", "intgrad"), [(np.arange(300), np.arange(300, 400))]
    for steps, space in [((), "input"), ((PCA(4, random_state=0),), "network")]:
        model = make_pipeline(*steps, PearRegressor(explainers=pair, **quick))
        search = ConsensusSearchCV(model, lambdas=[0.5], cv=split).fit(X, signal)
        scorer = make_agreement_scorer(explainers=pair, space=space)
        assert search.cv_results_["mean_test_agreement"] == scorer(
            model.fit(X[:300], signal[:300]), X[300:]
        )
    assert not hasattr(search, "predict_proba")


@pytest.mark.parametrize("cv", [2, GroupKFold(2)])
def test_groups_and_weights(cv, numbers, quick):
    X, seen = np.column_stack([numbers[0], np.arange(400) // 40]), []
    weights, y = 1 + 99 * numbers[2], numbers[2]

    def record(model, X, y, sample_weight):
        seen.append(set(X[:, -1]))
        assert (sample_weight == np.where(y, 100, 1)).all()
        return model.predict(X).mean()

    model = make_pipeline(StandardScaler(), PearClassifier(**quick))
    search = ConsensusSearchCV(model, lambdas=[0], scoring=record, agreement=SCORER, cv=cv)
    search.fit(X, y, sample_weight=weights, groups=X[:, -1])
    assert not seen[0] & seen[1]
    assert min(search.cv_results_["mean_test_task"], search.predict(X).mean()) > y.mean() + 0.15


def test_a_metric_may_be_given_by_name_or_as_itself(numbers, quick):
    model = PearRegressor(teacher=None, **quick)
    found = [
        ConsensusSearchCV(model, lambdas=[0], agreement=metric, cv=2).fit(*numbers[:2])
        for metric in ("first_reason_agreement", first_reason_agreement, "rank_correlation")
    ]
    by_name, by_function, by_ranks = (each.cv_results_["mean_test_agreement"] for each in found)
    assert by_name == by_function != by_ranks


def test_a_subclass_runs_its_own_fit_for_each_lambda(numbers, quick):
    fitted = []

    class InWords(PearRegressor):
        def fit(self, X, y, **params):
            fitted.append((self.consensus_lambda, sorted(params)))
            return super().fit(X, y == "high", **params)

    X, _, y = numbers
    model = make_pipeline(
        StandardScaler(), InWords(teacher=None, explainers=("grad", "intgrad"), **quick)
    )
    slopes = make_agreement_scorer(explainers=("grad", "intgrad"), max_samples=20)
    options = {"scoring": lambda *_, **__: 1, "agreement": slopes, "cv": 2}
    search = ConsensusSearchCV(model, lambdas=[0, 0.5], **options)
    search.fit(X, np.where(y, "high", "low"), 1 + y, groups=np.arange(400) // 4)
    lambdas = [0, 0.5, 0, 0.5, search.best_lambda_]
    assert fitted == [(value, ["groups", "sample_weight"]) for value in lambdas]


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere each worker imports torch anew.")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_bar_on_the_multiprocessing_backend(numbers, quick, capsys):
    search = ConsensusSearchCV(PearRegressor(teacher=None, **quick), lambdas=[0], cv=2)
    expected = clone(search).fit(*numbers[:2]).best_score_
    with parallel_config(backend="multiprocessing"):
        search.set_params(n_jobs=2, verbose=1).fit(*numbers[:2])
    assert search.best_score_ == pytest.approx(expected, rel=1e-4)
    assert "3/3" in capsys.readouterr().err


def test_processes_and_a_dask_cluster_give_the_same_scores(numbers):
    model = PearClassifier(hidden_layer_sizes=8, max_epochs=3, teacher=None)  # the search seeds it
    search = ConsensusSearchCV(
        model, lambdas=[0, 0.5], scoring="neg_log_loss", agreement=SCORER, cv=2
    )

    def scores(**options):
        return (
            clone(search)
            .set_params(**options)
            .fit(numbers[0], numbers[2])
            .cv_results_["mean_test_task"]
        )

    expected = scores()
    np.testing.assert_allclose(scores(n_jobs=2, verbose=1), expected, rtol=1e-4)
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "processes": False,
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, Client(cluster), parallel_config("dask"):
        np.testing.assert_allclose(scores(n_jobs=-1, verbose=1), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lambdas": [2]}, "Each of lambdas.*got 2"),
        ({"tolerance": -1}, "tolerance.*got -1"),
        ({"error_score": "skip"}, "error_score.*got 'skip'"),
        ({"cv": []}, "no folds"),
        ({"scoring": ["accuracy"]}, "one scorer"),
        ({"estimator": CalibratedClassifierCV(PearClassifier())}, "last step of a Pipeline"),
    ],
)
def test_bad_options(options, message, mixed):
    with pytest.raises(ValueError, match=message):
        ConsensusSearchCV(PearClassifier()).set_params(**options).fit(*mixed)


def test_a_random_search_with_several_task_scores_stays_readable(numbers, quick):
    scoring = make_agreement_scoring(
        ["accuracy", "neg_log_loss"], explainers=("grad", "intgrad"), max_samples=9
    )
    search = RandomizedSearchCV(
        PearClassifier(teacher=None, explainers=("grad", "intgrad"), **quick),
        {"consensus_lambda": uniform(0, 0.9), "lr": loguniform(1e-3, 1e-1)},
        n_iter=14,
        scoring=scoring,
        refit="accuracy",
        cv=2,
        random_state=0,
    ).fit(numbers[0], numbers[2])
    display = TradeoffDisplay.from_search(search, task="neg_log_loss", agreement="rank_correlation")
    display.figure_.canvas.draw()
    assert [text.get_text() for text in display.ax_.get_legend().get_texts()] == [
        "candidates",
        "chosen",
    ]
    assert len(display.errorbars_["candidates"].lines[0].get_xdata()) == 14
    boxes = [text.get_window_extent() for text in display.ax_.texts]
    assert {box.count_overlaps(boxes) for box in boxes} == {1}
