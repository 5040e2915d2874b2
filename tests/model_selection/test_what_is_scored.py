"""Which rows, reasons and explainers the scorers, the search and the curve measure."""

import pickle
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline

import sklearn_pear
from sklearn_pear import PearClassifier, PearRegressor, explain, make_agreement_scorer
from sklearn_pear.inspection import reason_codes
from sklearn_pear.metrics import (
    first_reason_agreement,
    pairwise_rank_agreement,
    signed_rank_agreement,
)
from sklearn_pear.model_selection import (
    ConsensusSearchCV,
    TradeoffDisplay,
    make_agreement_scoring,
    tradeoff_curve,
)

TINY = {"hidden_layer_sizes": (8,), "max_epochs": 2, "teacher": None, "random_state": 0}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 4))
SIGNAL = X @ [1, -1, 1, 0.8]
SPLIT = [(np.arange(60), np.arange(60, 90))]
ROWS = X[60:]


def explanations(model, rows, names=("lime", "shap"), **options):
    return [explain(model, rows, name, background=ROWS, **options).values for name in names]


def same_first_reason(model, rows, sign=1, **options):
    first, second = (sign * values for values in explanations(model, rows, **options))
    named = [np.where(each.max(axis=1) > 0, each.argmax(axis=1), -1) for each in (first, second)]
    return np.mean(named[0] == named[1])


def top_third(values):
    return ROWS[np.sort(np.argsort(values)[-10:])]


@pytest.mark.parametrize(("cuts", "target"), [([0], None), ([0], 0), ([-1, 1], None), ([-1, 1], 1)])
def test_the_riskiest_rows_are_scored_against_all_of_them(cuts, target):
    model = LogisticRegression().fit(X, np.digitize(SIGNAL, cuts))
    probabilities = model.predict_proba(ROWS)
    outcome = probabilities.mean(axis=0).argmin() if target is None and len(cuts) == 1 else target
    nearness = probabilities.max(axis=1) if outcome is None else probabilities[:, outcome]
    expected = pairwise_rank_agreement(*explanations(model, top_third(nearness), target=outcome))
    scorer = make_agreement_scorer(riskiest=1 / 3, target=target)
    assert pickle.loads(pickle.dumps(scorer))(model, ROWS) == pytest.approx(expected)
    scoring = make_agreement_scoring(riskiest=1 / 3, target=target)
    found = scoring(model, ROWS, np.digitize(SIGNAL[60:], cuts))
    assert found["pairwise_rank_agreement"] == pytest.approx(expected)


@pytest.mark.parametrize(("target", "sign"), [(None, 1), ("high", 1), ("low", -1)])
def test_each_output_of_a_regressor_has_its_own_riskiest_rows(target, sign):
    Y = np.column_stack([SIGNAL, X @ [-1, 0.9, 0.5, 1]])
    model = LinearRegression().fit(X, Y)
    expected = [
        same_first_reason(model, top_third(sign * Y[60:, output]), sign, target=output)
        for output in range(2)
    ]
    scorer = make_agreement_scorer("reason_agreement", k=1, riskiest=1 / 3, target=target)
    assert scorer(model, ROWS) == pytest.approx(np.mean(expected))


@pytest.mark.parametrize("share", [0, 1.5, "third", True])
def test_a_bad_share_is_refused(share):
    with pytest.raises(ValueError, match="riskiest must be a number"):
        make_agreement_scorer(riskiest=share)


def test_a_constant_model_has_no_reasons_to_agree_on():
    assert sklearn_pear.reason_agreement_scorer(DummyRegressor().fit(X, SIGNAL), ROWS[:5]) == 0


def test_a_logarithm_can_be_scored():
    model = PearRegressor(0, loss="gamma", **TINY).fit(X, np.exp(SIGNAL))
    expected = pairwise_rank_agreement(*explanations(model, ROWS, output="log"))
    assert make_agreement_scorer(output="log")(model, ROWS) == pytest.approx(expected)
    with pytest.raises(ValueError, match="log link"):
        make_agreement_scorer(output="log")(PearRegressor(0, **TINY).fit(X, SIGNAL), ROWS)


def test_the_ready_scorer_the_search_and_the_curve_ask_one_question():
    y = SIGNAL > 0
    model = PearClassifier(hidden_layer_sizes=(8,), max_epochs=2, teacher=None)
    search = ConsensusSearchCV(model, lambdas=[0.5]).fit(X, y)
    curve = tradeoff_curve(model, X, y, lambdas=[0.5], baselines=False)
    ready = cross_val_score(
        model.set_params(random_state=0),
        X,
        y,
        scoring=sklearn_pear.pairwise_rank_agreement_scorer,
        cv=StratifiedKFold(3, shuffle=True, random_state=0),
    )
    searched = [search.cv_results_[f"split{fold}_test_agreement"][0] for fold in range(3)]
    assert searched == curve.agreement.tolist() == ready.tolist()


@pytest.mark.parametrize(
    ("options", "names", "target"),
    [
        ({}, ("lime", "shap"), "bad"),
        ({"reasons_for": "good"}, ("lime", "shap"), "good"),
        ({"explainers": ("grad", "intgrad")}, ("grad_x_input", "intgrad_x_input"), "bad"),
    ],
)
def test_a_focus_on_the_top_is_scored_by_the_riskiest_rows_first_reasons(options, names, target):
    y = np.where(SIGNAL > 0.8, "bad", "good")
    model = PearClassifier(0, consensus_focus="top", **TINY, **options)
    search = ConsensusSearchCV(model, lambdas=[0], cv=SPLIT).fit(X, y)
    model.fit(X[:60], y[:60])
    rows = top_third(model.predict_proba(ROWS)[:, int(target == "good")])
    output = "probability" if "lime" in names else "log_odds"
    expected = same_first_reason(model, rows, names=names, target=target, output=output)
    assert search.cv_results_["mean_test_agreement"] == pytest.approx(expected)
    assert "first reasons" in TradeoffDisplay.from_search(search).ax_.get_ylabel()


def test_reasons_for_a_low_output_push_down():
    model = PearRegressor(0, consensus_focus="top", reasons_for="low", **TINY)
    search = ConsensusSearchCV(model, lambdas=[0], cv=SPLIT).fit(X, SIGNAL)
    curve = tradeoff_curve(model, X, SIGNAL, lambdas=[0], cv=SPLIT, baselines=False)
    model.fit(X[:60], SIGNAL[:60])
    expected = same_first_reason(model, top_third(-model.predict(ROWS)), -1)
    assert search.cv_results_["mean_test_agreement"] == pytest.approx(expected)
    assert curve.agreement[0] == pytest.approx(expected)


LABELS = np.where(SIGNAL > 0.8, "default", "repaid")


@pytest.fixture(scope="module")
def lender():
    """Its outcome is the rarer class, which is not the one that `explain` takes."""
    return PearClassifier(0, **TINY).fit(X, LABELS)


@pytest.mark.parametrize(
    "wrap",
    [
        make_pipeline,
        lambda model: GridSearchCV(model, {}, cv=2),
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: VotingClassifier([("a", LogisticRegression()), ("b", model)], voting="soft"),
    ],
)
def test_the_outcome_is_found_inside_any_wrapper(wrap):
    model = wrap(PearClassifier(0, **TINY)).fit(X, LABELS)
    assert reason_codes(model, ROWS[:1], explainers="shap", background=X[:3]).target[0] == "default"


def test_the_reason_scorer_is_for_the_models_outcome(lender):
    found, default, repaid = (
        [make_agreement_scorer("reason_agreement", k=k, target=target)(lender, X) for k in (1, 2)]
        for target in (None, "default", "repaid")
    )
    assert found == default != repaid


def test_the_first_reason_scorer_takes_the_riskiest_rows_of_the_outcome(lender):
    riskiest = top_third(lender.predict_proba(ROWS)[:, 0])
    expected = same_first_reason(lender, riskiest, target="default")
    assert sklearn_pear.first_reason_agreement_scorer(lender, ROWS) == pytest.approx(expected)
    found = make_agreement_scoring()(lender, ROWS, LABELS[60:])["first_reason_agreement"]
    assert found == pytest.approx(expected)
    on_all = make_agreement_scorer(first_reason_agreement, riskiest=1)(lender, ROWS)
    assert on_all == pytest.approx(same_first_reason(lender, ROWS, target="default"))


def test_a_curves_baselines_give_reasons_for_the_same_outcome():
    curve = tradeoff_curve(
        PearClassifier(**TINY),
        X,
        LABELS,
        lambdas=[0],
        agreement=make_agreement_scorer("first_reason_agreement", riskiest=1),
        baselines={"linear": LogisticRegression()},
        cv=SPLIT,
    )
    linear = LogisticRegression().fit(X[:60], LABELS[:60])
    default, repaid = (same_first_reason(linear, ROWS, target=each) for each in linear.classes_)
    assert curve.agreement[1] == pytest.approx(default)
    assert default != repaid


def test_the_curve_and_the_search_score_the_trained_pair():
    model = PearClassifier(explainers=("smoothgrad", "grad_x_input"), **TINY)
    search = ConsensusSearchCV(model, lambdas=[0], cv=SPLIT).fit(X, LABELS)
    baselines = {"linear": LogisticRegression()}
    with pytest.warns(UserWarning, match="Agreement is NaN"):
        curve = tradeoff_curve(model, X, LABELS, lambdas=[0], cv=SPLIT, baselines=baselines)
    np.testing.assert_array_equal(
        curve.agreement, [*search.cv_results_["mean_test_agreement"], np.nan]
    )


def as_saved_by_format_4(scorer):
    """Through two loads, since a migrated scorer may be saved again."""
    rebuild, arguments, _ = scorer.__reduce__()
    loaded = rebuild(*arguments)
    loaded.__setstate__({"sample_weight": None})
    return pickle.loads(pickle.dumps(loaded))


def test_saved_scorers_keep_their_meaning(lender):
    largest_value = signed_rank_agreement(*explanations(lender, ROWS), k=1)
    assert largest_value != sklearn_pear.first_reason_agreement_scorer(lender, ROWS)
    saved = as_saved_by_format_4(sklearn_pear.first_reason_agreement_scorer)
    assert saved(lender, ROWS) == pytest.approx(largest_value)
    assert "signed_rank_agreement" in repr(saved)
    scores = as_saved_by_format_4(make_agreement_scoring(k=3))(lender, ROWS, LABELS[60:])
    assert scores["first_reason_agreement"] == pytest.approx(largest_value)
    reasons = partial(make_agreement_scorer, "reason_agreement", k=2)
    assert as_saved_by_format_4(reasons())(lender, ROWS) == reasons(target="repaid")(lender, ROWS)


@pytest.mark.parametrize(
    ("agreement", "meaning"),
    [
        ("first_reason_agreement", make_agreement_scorer("signed_rank_agreement", k=1)),
        (first_reason_agreement, make_agreement_scorer("signed_rank_agreement", k=1)),
        ("reason_agreement", make_agreement_scorer("reason_agreement", target="repaid")),
    ],
)
def test_a_saved_search_keeps_its_meaning(agreement, meaning, lender):
    search = ConsensusSearchCV(PearClassifier(**TINY), agreement=agreement)
    assert deepcopy(search).agreement == agreement
    search.__setstate__(dict(vars(search)))  # as format 4 saved it, without a version
    assert deepcopy(search).agreement(lender, ROWS) == meaning(lender, ROWS)
