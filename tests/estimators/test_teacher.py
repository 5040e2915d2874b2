import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from scipy.stats import spearmanr
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from skorch.callbacks import Callback

from sklearn_pear import PearClassifier, PearRegressor, explain, paper
from sklearn_pear._rows import EncodedRows
from sklearn_pear._teaching import _folds
from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear._teaching._mixing import draw_sources, mix
from sklearn_pear._training._batches import count_batches
from sklearn_pear._training._build import _hidden_sizes
from sklearn_pear._training._recipe import resolve_recipe
from sklearn_pear._training._teacher import Teacher
from sklearn_pear.nn._tasks import Classification


@pytest.mark.parametrize("teacher", ["auto", None])
def test_a_wide_noisy_table_is_not_overfitted(teacher):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4500, 40))
    chance = expit(X[:, 0] - X[:, 1] - 1.5)
    y = rng.random(len(X)) < chance
    model = PearClassifier(teacher=teacher, random_state=0).fit(X[:500], y[:500])
    assert log_loss(y[500:], model.predict_proba(X[500:])) < 1.15 * log_loss(y[500:], chance[500:])


def test_a_straight_effect_is_learned_about_as_well_as_by_a_linear_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 6))
    y = X @ [3, -2, 1, 0.5, 0, 0] + 0.5 * rng.normal(size=3000)
    ours, linear = (
        np.std(model.fit(X[:1500], y[:1500]).predict(X[1500:]) - y[1500:])
        for model in (PearRegressor(random_state=0), LinearRegression())
    )
    assert ours < 1.1 * linear


def test_collinear_columns_get_no_effects_that_cancel():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1500, 6)), columns=list("abcdef"))
    y = X.a + X.b * X.c + 0.3 * rng.normal(size=1500)
    X["year"] = rng.integers(0, 5, 1500)
    X["order"] = rng.random(1500) - X.year
    sizes = explain(PearRegressor(random_state=0).fit(X, y), X[:50]).to_frame().abs().mean()
    assert sizes[["year", "order"]].max() < 0.1 * sizes["a"]


@pytest.mark.parametrize("teacher", ["auto", None])
def test_no_setting_jumps_with_the_number_of_rows(teacher, numbers):
    data, _ = PearClassifier(teacher=teacher)._read_data(numbers[0], numbers[2])

    def settings(n):
        rows = EncodedRows(np.broadcast_to(0.0, (n, 5)), np.broadcast_to(0, n))
        progress = replace(data.progress, n_rows=n)
        resized = replace(data, all_rows=rows, training=rows, progress=progress)
        fitted = Teacher(mixed=None if teacher is None else rows)
        schedule = resolve_recipe(resized, fitted).first_phase
        n_batches = count_batches(n, schedule.batch_size, schedule.most_batches)
        n_steps = schedule.max_epochs * n_batches
        return [n_steps, schedule.lr, schedule.weight_decay, _hidden_sizes(resized, fitted)[0]]

    found = np.log([settings(int(n)) for n in np.geomspace(100, 1e6, 1000)])
    assert np.abs(np.diff(found, axis=0)).max() < 0.2


def test_mixed_rows_take_each_cell_from_a_real_row(as_frame, mixed):
    X = mixed[0]
    sources = draw_sources(X.shape, 2000, 1.0 * (np.arange(400) < 100), np.random.default_rng(0))
    assert sources.max() < 100
    kept = (sources == pd.DataFrame(sources).mode(axis=1)[[0]].to_numpy()).mean()
    assert 0.7 < kept < 0.85
    assert list(mix(as_frame(X), sources)["age"]) == X.age[sources[:, 0]].tolist()


def test_nothing_of_the_teacher_is_saved(mixed_classifier):
    saved = pickle.dumps(mixed_classifier)
    assert b"Boosting" not in saved and b"_teaching" not in saved and len(saved) < 100_000


@pytest.mark.parametrize(
    "model",
    [paper.make_classifier(), PearClassifier(teacher=None), PearClassifier(module=torch.nn.Linear)],
)
def test_where_there_is_no_teacher(model, numbers):
    is_distilled = []

    class Watch(Callback):
        def on_batch_end(self, net, batch, **kwargs):
            is_distilled.append(batch.for_loss is not None)

    options = {"consensus_lambda": 0, "max_epochs": 1, "callbacks": [Watch()]}
    clone(model).set_params(**options).fit(numbers[0], numbers[2])
    PearClassifier(callbacks=[Watch()]).partial_fit(numbers[0], numbers[2], classes=[0, 1])
    assert not any(is_distilled)
    PearClassifier(**options).fit(numbers[0], numbers[2])
    assert is_distilled[-1]


def test_a_frozen_teacher_is_followed_against_the_labels(mixed):
    X, y = mixed
    X = X.astype({"city": "category"})
    teacher = HistGradientBoostingClassifier(max_iter=30).fit(X, np.where(y == "yes", "no", "yes"))
    model = PearClassifier(0, teacher=FrozenEstimator(teacher), random_state=0).fit(X, y)
    assert np.abs(model.predict_proba(X) - teacher.predict_proba(X)).mean() < 0.06
    tilted = clone(model).set_params(class_weight={"yes": 10}).fit(X, y)
    assert tilted.predict_proba(X)[:, 1].mean() > model.predict_proba(X)[:, 1].mean() + 0.05


def test_a_teacher_is_cloned_and_fitted_on_the_users_table(as_frame, mixed):
    X, y = mixed[0], mixed[0].age + 20 * mixed[0].member
    only_member = make_column_transformer((OneHotEncoder(), ["member"]))
    teacher = make_pipeline(only_member, Ridge())
    try:
        clone(only_member).fit(as_frame(X))
    except AttributeError:
        pytest.skip("This scikit-learn cannot pick columns from this polars.")
    model = PearRegressor(0, teacher=teacher, random_state=0).fit(as_frame(X), y)
    assert not hasattr(teacher[-1], "coef_")
    np.testing.assert_allclose(
        model.predict(as_frame(X)), y.groupby(X.member).transform("mean"), atol=2
    )


# An old forest draws its rows without the weights, and so falls short of the weighted mean.
@pytest.mark.filterwarnings("ignore:loss='squared_error' asks for the mean")
@pytest.mark.parametrize("teacher", [RandomForestRegressor(5), KNeighborsRegressor()])
def test_a_teacher_gets_the_weights_and_the_seed(teacher, numbers, quick):
    X, is_heavy = numbers[0], np.arange(400) % 2
    model = PearRegressor(0, teacher=teacher, **quick)
    first, second = (clone(model).fit(X, is_heavy, 1 + 99 * is_heavy).predict(X) for _ in range(2))
    assert first.mean() > 0.7
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("teacher", "message"),
    [
        ("boosting", "teacher must be 'auto'"),
        (Ridge(), "a classifier with predict_proba"),
        (LinearSVC(), "a classifier with predict_proba"),
        (
            FrozenEstimator(LogisticRegression().fit(np.eye(5), list("ababa"))),
            "predicts the classes",
        ),
    ],
)
def test_bad_teacher(teacher, message, numbers):
    with pytest.raises(ValueError, match=message):
        PearClassifier(teacher=teacher).fit(numbers[0], numbers[2])


def test_rare_classes_many_classes_and_few_rows(numbers):
    X = numbers[0]
    y = np.digitize(X[:, 0], np.linspace(-2, 2, 20))
    y[:3] = [50, 51, 51]
    with pytest.warns(UserWarning, match="classes that fewer than 5 rows share"):
        model = PearClassifier(0, max_epochs=10, random_state=0).fit(X, y)
    # By rank, since the labels 50 and 51 are no amounts.
    assert spearmanr(model.predict(X)[3:], y[3:]).statistic > 0.9
    assert PearClassifier(random_state=0).fit(X[:24], X[:24, 0] > 0).score(X, X[:, 0] > 0) > 0.8


def test_verbose_names_each_stage_in_order(numbers, quick, capsys):
    PearRegressor(0, verbose=True, **quick).fit(*numbers[:2])
    shown = capsys.readouterr().err
    stages = [
        "reading",
        "additive model",
        "boosting, stage 2",
        "soft targets",
        "2/2",
        "importances",
    ]
    assert sorted(stages, key=shown.index) == stages


def test_a_large_table_is_sampled_with_its_rare_rows(monkeypatch):
    monkeypatch.setattr(_folds, "MAX_ROWS", 500)
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20_000, 3)), (np.arange(20_000) < 8).astype(int)
    folds = TeacherFolds.split(Classification(np.arange(2)), EncodedRows(X, y), None, rng)
    assert len(folds.rows) < 600 and folds.targets.sum() == 8
    assert np.average(folds.targets, weights=folds.weights) == pytest.approx(y.mean(), rel=0.2)
    signal = X[:, 0] * X[:, 1]
    assert PearRegressor(0, max_epochs=3, random_state=0).fit(X, signal).score(X, signal) > 0.9
