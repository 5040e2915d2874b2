import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pear import PearClassifier, PearRegressor, make_agreement_scorer
from sklearn_pear.model_selection import TradeoffDisplay, tradeoff_curve

SCORER = make_agreement_scorer(max_samples=4)
SLOPES = ("grad", "intgrad")  # the quickest to train
FOLDS = StratifiedKFold(2, shuffle=True, random_state=0)


def test_curve_on_a_raw_frame(as_frame, mixed, quick):
    X, y = as_frame(mixed[0]), mixed[1]
    model = PearClassifier(0.3, explainers=SLOPES, **quick)
    curve = tradeoff_curve(model, X, y, lambdas=[0, 0.3], agreement=SCORER, cv=2)
    assert curve.model.tolist() == ["pear"] * 4 + ["linear"] * 2 + ["gradient boosting"] * 2
    point = curve[curve.consensus_lambda == 0.3]
    np.testing.assert_array_equal(point.task, cross_val_score(model, X, y, cv=FOLDS))
    np.testing.assert_array_equal(
        point.agreement, cross_val_score(model, X, y, scoring=SCORER, cv=FOLDS)
    )
    baselines = curve[curve.consensus_lambda.isna()]
    assert baselines.task.min() > 0.85 and baselines.agreement.min() > 0.5


def test_baselines_take_the_estimators_place_in_a_pipeline(numbers, quick):
    X, _, y = numbers
    model = make_pipeline(StandardScaler(), PearClassifier(explainers=SLOPES, **quick))
    display = TradeoffDisplay.from_estimator(model, X, y, lambdas=[0, 0.5], agreement=SCORER, cv=2)
    expected = cross_val_score(
        make_pipeline(StandardScaler(), LogisticRegression()), X, y, cv=FOLDS
    )
    np.testing.assert_allclose(display.results.query("model == 'linear'").task, expected)
    assert display.ax_.get_xlabel() == "accuracy"
    assert display.ax_.get_ylabel() == "pairwise rank agreement"
    assert list(display.chosen) in display.errorbars_["pear"].lines[0].get_xydata().tolist()


def test_curve_of_a_regressor_with_two_outputs(numbers, quick):
    X = numbers[0]
    options = {"lambdas": [0], "agreement": SCORER, "cv": 2}
    curve = tradeoff_curve(PearRegressor(**quick), X, X[:, :2], **options)
    assert curve.query("model == 'linear'").task.min() > 0.99 and curve.agreement.notna().all()
    own = tradeoff_curve(
        PearRegressor(**quick), X, X[:, 0], baselines={"mean": DummyRegressor()}, **options
    )
    assert own.query("model == 'mean'").agreement.tolist() == [0, 0]
    with pytest.raises(ValueError, match="exactly one PearClassifier"):
        tradeoff_curve(DummyRegressor(), X, X[:, 0])


def test_display_from_a_search(numbers, quick):
    X, _, y = numbers
    name = r"$x_1$ \cost"
    search = GridSearchCV(
        Pipeline(
            [("scale", StandardScaler()), ("model", PearClassifier(explainers=SLOPES, **quick))]
        ),
        [{"model__consensus_lambda": [0.5, 0]}, {"model": [LogisticRegression()]}],
        scoring={name: "accuracy", "agreement": SCORER},
        refit="agreement",
        cv=2,
    ).fit(X, y)
    display = TradeoffDisplay.from_search(search, task=name, agreement="agreement")
    display.figure_.canvas.draw()
    means = np.column_stack([search.cv_results_[f"mean_test_{n}"] for n in (name, "agreement")])
    np.testing.assert_allclose(display.errorbars_["pear"].lines[0].get_xydata(), means[[1, 0]])
    np.testing.assert_allclose(display.chosen_.get_offsets(), means[[search.best_index_]])
    assert list(display.errorbars_) == ["pear", "LogisticRegression()"]
    assert [text.get_text() for text in display.ax_.texts] == ["λ=0", "λ=0.5"]
    assert display.ax_.get_xlabel() == r"\$x_1\$ \cost"


def test_display_shows_standard_errors_and_owns_up_to_failures():
    results = pd.DataFrame(
        {
            "model": "_mine",
            "consensus_lambda": [0, 0, 0.5, 0.5],
            "task": [0.7, 0.9, 0.8, np.nan],
            "agreement": 0.5,
        }
    )
    display = TradeoffDisplay(results).plot()
    (bar,) = display.errorbars_["_mine"].lines[2][0].get_segments()
    np.testing.assert_allclose(bar, [[0.7, 0.5], [0.9, 0.5]])
    assert display.ax_.get_legend().get_texts()[0].get_text() == "_mine (1 not scored)"


def test_labels_of_close_points_stay_apart():
    points = {"task": [0.9, 0.899, 0.898, 0.7], "agreement": [0.5, 0.501, 0.502, 0.9]}
    results = pd.DataFrame({"model": "pear", "consensus_lambda": [0, 0.25, 0.5, 0.75], **points})
    display = TradeoffDisplay(results).plot()
    display.figure_.canvas.draw()
    boxes = [text.get_window_extent() for text in display.ax_.texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1, 1, 1, 1]
