import pickle
from itertools import combinations

import joblib
import numpy as np
import pytest
import sklearn
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pear import PearClassifier, explain, make_agreement_scorer, metrics, model_selection
from sklearn_pear.model_selection import best_agreement_within, make_agreement_scoring

SLOPES = ("grad", "intgrad")


def search_over_lambda(quick, **options):
    return GridSearchCV(
        Pipeline(
            [("scale", StandardScaler()), ("model", PearClassifier(explainers=SLOPES, **quick))]
        ),
        {"model__consensus_lambda": [0, 0.5]},
        scoring={"accuracy": "accuracy", "agreement": make_agreement_scorer(max_samples=10)},
        refit=best_agreement_within(1, task="accuracy", agreement="agreement"),
        cv=2,
        error_score="raise",
        **options,
    )


def scores(search):
    return [search.cv_results_[f"mean_test_{name}"] for name in ("accuracy", "agreement")]


def test_a_scorer_is_the_mean_of_its_pairs(classifier, numbers):
    X, names = numbers[0][:40], ["grad", "shap", "lime"]
    found = [explain(classifier, X, name, background=X, output="log_odds") for name in names]
    expected = np.mean([metrics.rank_agreement(*pair, k=2) for pair in combinations(found, 2)])
    scorer = make_agreement_scorer(metrics.rank_agreement, explainers=names, k=2, output="log_odds")
    assert pickle.loads(pickle.dumps(scorer))(classifier, X) == pytest.approx(expected)


def test_one_scoring_equals_the_ready_scorers(as_frame, mixed_classifier, mixed):
    X, y = as_frame(mixed[0][:15]), mixed[1][:15]
    expected = {
        name: getattr(model_selection, f"{name}_scorer")(mixed_classifier, X, y)
        for name in metrics.__all__
    }
    scoring = pickle.loads(pickle.dumps(make_agreement_scoring("accuracy")))
    assert scoring(mixed_classifier, X, y) == {"task": mixed_classifier.score(X, y), **expected}


def test_the_keys_of_a_scoring_keep_their_places_and_meanings(classifier, numbers):
    X, y = numbers[0][:20], numbers[2][:20]
    keys = list(make_agreement_scoring(explainers=SLOPES)(classifier, X, y))
    assert keys == [
        "task",
        "feature_agreement",
        "rank_agreement",
        "sign_agreement",
        "signed_rank_agreement",
        "rank_correlation",
        "pairwise_rank_agreement",
        "first_reason_agreement",
    ]
    with pytest.raises(ValueError, match="other than those of the agreement metrics"):
        make_agreement_scoring({"rank_agreement": "accuracy"})


def test_a_saved_scoring_whose_task_has_the_name_of_a_later_metric_opens(classifier, numbers):
    X, y = numbers[0][:20], numbers[2][:20]
    saved = pickle.dumps(make_agreement_scoring({"first_reason_agreement": "neg_log_loss"}))
    found = pickle.loads(saved)(classifier, X, y)
    assert found["first_reason_agreement"] == get_scorer("neg_log_loss")(classifier, X, y)


def test_parallel_search_equals_serial(numbers, quick):
    X, _, y = numbers
    serial = search_over_lambda(quick).fit(X, y)
    np.testing.assert_array_equal(
        scores(search_over_lambda(quick, n_jobs=2).fit(X, y)), scores(serial)
    )
    assert serial.best_index_ == np.argmax(scores(serial)[1])


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_search_on_a_dask_cluster(numbers, quick):
    distributed = pytest.importorskip("distributed")
    X, _, y = numbers
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        remote = search_over_lambda(quick, n_jobs=2).fit(X, y)
        executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(executed.values()) > 0
    np.testing.assert_array_equal(scores(remote), scores(search_over_lambda(quick).fit(X, y)))


def test_other_models_stand_in_the_same_search(numbers, quick):
    models = [
        PearClassifier(0, **quick),
        LogisticRegression(),
        HistGradientBoostingClassifier(max_iter=5),
    ]
    search = search_over_lambda(quick).set_params(param_grid={"model": models})
    assert np.all(scores(search.fit(numbers[0], numbers[2]))[1] > 0.5)


def test_weights(classifier, numbers):
    X = numbers[0][:30]
    weights = np.arange(30) % 3
    by_row = metrics.rank_correlation(*(explain(classifier, X, n) for n in SLOPES), average=False)
    scorer = make_agreement_scorer("rank_correlation", explainers=SLOPES)
    assert scorer(classifier, X, sample_weight=weights) == pytest.approx(
        np.average(by_row, weights=weights)
    )
    scorer = make_agreement_scorer()
    assert scorer(classifier, X, sample_weight=np.arange(30) < 9) == scorer(classifier, X[:9])


@pytest.mark.parametrize("in_a_dict", [True, False])
def test_weights_reach_scorers_with_and_without_routing(in_a_dict, numbers, quick):
    X, _, y = numbers
    weights = 1 + 5 * (X[:, 0] > 0)
    split = [(np.arange(300), np.arange(300, 400))]
    scorer = make_agreement_scorer(explainers=SLOPES)
    fitted = PearClassifier(0, **quick).fit(X[:300], y[:300], weights[:300])
    expected = scorer(fitted, X[300:], sample_weight=weights[300:])
    assert expected != scorer(fitted, X[300:])
    name, scoring = "pairwise_rank_agreement", make_agreement_scoring(explainers=SLOPES)
    with sklearn.config_context(enable_metadata_routing=True):
        scoring.set_score_request(sample_weight=True)
        if in_a_dict:
            accuracy = get_scorer("accuracy").set_score_request(sample_weight=True)
            scoring = {name: scorer.set_score_request(sample_weight=True), "task": accuracy}
        model = PearClassifier(0, **quick).set_fit_request(sample_weight=True)
        model, scoring = pickle.loads(pickle.dumps((model, scoring)))
        routed = cross_validate(
            model, X, y, scoring=scoring, cv=split, params={"sample_weight": weights}
        )
    assert routed[f"test_{name}"][0] == expected
    search = GridSearchCV(model, {}, scoring=scoring, cv=split, refit=False)
    assert search.fit(X, y, sample_weight=weights).cv_results_[f"mean_test_{name}"] == expected


def test_scoring_survives_a_candidate_that_cannot_be_explained(numbers):
    X, _, y = numbers
    model = LogisticRegression(max_iter=500).fit(X, y)
    with pytest.warns(UserWarning, match="NaN because.*not a Pear network"):
        result = make_agreement_scoring(explainers=SLOPES)(model, X, y)
    assert result.pop("task") == model.score(X, y)
    assert np.isnan(list(result.values())).all()


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "agreement"},
        {"k": 2},
        {"explainers": "lime"},
        {"max_samples": 0},
        {"output": "p"},
    ],
)
def test_bad_options_fail_before_the_search(options):
    ((name, value),) = options.items()
    with pytest.raises(ValueError, match=f"{name}.*got (k=)?{value!r}"):
        make_agreement_scorer(**options)


def test_best_agreement_within():
    def pick(task, agreement, tolerance=0.01):
        rule = best_agreement_within(tolerance, task="t", agreement="a")
        return pickle.loads(pickle.dumps(rule))({"mean_test_t": task, "mean_test_a": agreement})

    assert pick([0.81, 0.80, 0.79], [0.1, 0.2, 0.3]) == 1
    assert pick([-5, -5.5, -7], [0.1, 0.2, 0.3], tolerance=1) == 1
    assert pick([0.895, 0.9], [0.5, 0.5]) == 1
    assert pick([np.nan, 0.9, 0.5], [1, np.nan, 0.1]) == 2
    with pytest.raises(ValueError, match="All 2 candidates failed"):
        pick([np.nan, 0.9], [1, np.nan])
    with pytest.raises(ValueError, match=r"named \['t'\]; got 'task'"):
        best_agreement_within(0, task="task", agreement="t")({"mean_test_t": [1]})
