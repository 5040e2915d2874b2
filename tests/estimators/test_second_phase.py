"""The second phase of a fit, which trains a correction on linearised explanations."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import pearsonr, rankdata
from sklearn.base import clone
from skorch.callbacks import Callback

from sklearn_pear import PearClassifier, PearRegressor, explain, make_agreement_scorer
from sklearn_pear.nn import ConsensusLoss

SMALL = {"hidden_layer_sizes": (16,), "random_state": 0}
CHEAP = {"teacher": None, "max_epochs": 5, **SMALL}
N_ROWS = 500


def make_table(n_rows, seed):
    """LIME and SHAP weigh the skewed column, the levels and the flag differently."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["debt", "age"])
    X["amount"] = rng.lognormal(sigma=0.6, size=n_rows)
    X["home"] = rng.choice(["own", "rent", "other"], n_rows, p=[0.6, 0.3, 0.1])
    X["late"] = rng.random(n_rows) < 0.25
    signal = 0.7 * X.debt - 0.5 * X.age + 0.7 * X.amount + 0.8 * (X.home == "rent") + X.late
    signal += X.debt * X.age / 4
    X.loc[rng.random(n_rows) < 0.1, "age"] = None
    return X, signal + rng.normal(size=n_rows)


X, Y = make_table(N_ROWS, seed=0)
ROWS, ROWS_Y = make_table(150, seed=1)
AMOUNTS = np.exp(Y / 3)


def agreement(model, rows=ROWS, **options):
    return make_agreement_scorer("pairwise_rank_agreement", **options)(model, rows)


def before_and_after(model, *arguments, **fit_params):
    """From one fit: a model with the weights that its last phase began with, and the final one."""
    states = []

    class Record(Callback):
        def on_train_begin(self, net, **kwargs):
            states.append(deepcopy(net.module_.state_dict()))

    after = model.set_params(callbacks=[Record()]).fit(*arguments, **fit_params)
    assert len(states) == 2
    before = deepcopy(after.set_params(callbacks=None))
    before.net_.module_.load_state_dict(states[1])
    assert torch.equal(states[1]["layers.0.weight"], after.net_.module_.layers[0].weight)
    return before, after


@pytest.mark.parametrize(
    ("model", "y", "fit_params"),
    [
        (PearClassifier(), np.digitize(Y, [0.5, 2]), {}),
        (PearClassifier(class_weight="balanced"), Y > 2, {}),
        (PearClassifier(teacher=None), Y > 1, {}),
        (PearClassifier(), Y > 1, {"sample_weight": 1 + 3 * (X.debt > 0)}),
        (PearClassifier(), Y > 1, {"X_val": ROWS, "y_val": ROWS_Y > 1}),
        (PearRegressor(), Y, {"groups": np.arange(N_ROWS) // 5}),
        (PearRegressor(monotonic_cst={"debt": 1, "late": 1}), Y, {}),
        (PearRegressor(loss="absolute_error"), Y, {}),
        (PearRegressor(loss="quantile", quantile=0.8), Y, {}),
        (PearRegressor(loss="poisson"), np.round(3 * AMOUNTS), {}),
        (PearRegressor(loss="gamma"), AMOUNTS, {}),
        (PearRegressor(loss="tweedie"), AMOUNTS * (Y > 0), {}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else None,
)
def test_agreement_rises_and_predictions_stay_near(model, y, fit_params):
    model = clone(model).set_params(consensus_lambda=0.75, max_epochs=5, **SMALL)
    before, after = before_and_after(model, X, y, **fit_params)
    assert agreement(after) > agreement(before) + 0.015
    outputs = [getattr(each, "predict_proba", each.predict)(ROWS) for each in (before, after)]
    assert pearsonr(*outputs, axis=None).statistic > 0.9


def test_each_of_several_outputs_gains():
    other = 100 * (X.debt.abs() + X.amount - 2 * X.late + np.roll(Y, 1))
    before, after = before_and_after(PearRegressor(0.75, **CHEAP), X, np.column_stack([Y, other]))
    for target in (0, 1):
        assert agreement(after, target=target) > agreement(before, target=target) + 0.01


def test_a_wide_table_gains():
    rng = np.random.default_rng(2)
    wide, rows = (
        each.join(pd.DataFrame(rng.normal(size=(len(each), 60))).add_prefix("noise "))
        for each in (X, ROWS[:60])
    )
    before, after = before_and_after(PearRegressor(0.9, **CHEAP), wide, Y)
    assert agreement(after, rows) > agreement(before, rows) + 0.005


def test_a_warm_start_gains_and_can_be_repeated():
    model = PearRegressor(0, warm_start=True, **CHEAP).fit(X, Y)
    plain, score = agreement(model), model.score(ROWS, ROWS_Y)
    model.set_params(consensus_lambda=0.6)
    for _ in range(3):
        model.fit(X, Y)
        assert agreement(model) > plain + 0.01
        assert model.score(ROWS, ROWS_Y) > score - 0.04


@pytest.mark.parametrize(
    "pair", [("lime_centered", "shap"), ("grad_x_input", "shap"), ("smoothgrad", "lime")]
)
def test_named_explainers_are_trained(pair):
    before, after = before_and_after(PearRegressor(0.75, explainers=pair, **SMALL), X, Y)
    assert agreement(after, explainers=pair) > agreement(before, explainers=pair) + 0.015


def test_mu_chooses_between_the_order_and_the_values():
    spearman, pearson = {}, {}
    for mu, value in [(None, 0), (0, 0.9), (1, 0.9)]:
        model = PearRegressor(value, consensus_mu=mu or 0, explainers=("lime", "shap"), **CHEAP)
        model.fit(X, Y)
        pair = np.array([explain(model, ROWS, name).values for name in ("lime", "shap")])
        spearman[mu] = pearsonr(*rankdata(np.abs(pair), axis=2), axis=1).statistic.mean()
        pearson[mu] = pearsonr(*pair, axis=1).statistic.mean()
    assert spearman[1] > spearman[0] + 0.01
    assert pearson[0] > pearson[None] + 0.005
    assert spearman[0] < spearman[None] + 0.01


def test_a_classifiers_focus_serves_the_class_that_must_be_explained():
    """One rare flag raises the odds and one lowers them, so LIME cites each where it is off."""
    rng = np.random.default_rng(0)
    table = np.column_stack([rng.normal(size=(1800, 3)), rng.random((1800, 2)) < 0.12])
    y = 1 * (table @ [0.9, 0.7, 0.5, 1.5, -1.5] + rng.logistic(size=1800) > 0)
    found = np.zeros((2, 2))
    for trained in (0, 1):
        model = PearClassifier(0.9, consensus_focus="top", reasons_for=trained, **CHEAP)
        model.fit(table[:1500], y[:1500])
        for asked in (0, 1):
            scorer = make_agreement_scorer("first_reason_agreement", target=asked)
            found[trained, asked] = scorer(model, table[1500:])
    assert found[0, 0] > found[1, 0] + 0.08
    assert found[1, 1] > found[0, 1] + 0.08


@pytest.mark.parametrize("kind", [PearClassifier, PearRegressor])
def test_a_correction_that_agrees_less_is_dropped(kind):
    y = Y > 1 if kind is PearClassifier else Y

    class Climb(Callback):
        """Turns the second phase's first steps uphill, and lets it take no others."""

        def on_train_begin(self, net, **kwargs):
            self.last_epoch_ = len(net.history) + 2 if len(net.history) else None

        def on_grad_computed(self, net, **kwargs):
            for weight in net.optimizer_.param_groups[0]["params"] if self.last_epoch_ else []:
                weight.grad = -weight.grad if len(net.history) <= self.last_epoch_ else None

    model = kind(0.9, callbacks=[Climb()], **CHEAP).fit(X, y)
    terms = [term for term in model.history_[:, "consensus_loss"] if term > 0]
    assert terms[-1] > terms[0]
    plain = kind(0, **CHEAP).fit(X, y)
    found, expected = (
        getattr(each, "predict_proba", each.predict)(ROWS) for each in (model, plain)
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [{}, {"teacher": "auto", "keep_effects": False}, {"keep_effects": False}, {"recipe": "paper"}],
    ids=["correction", "whole network after a teacher", "whole network", "paper"],
)
def test_every_step_minimises_what_the_criterion_gives_to_get_loss(options, monkeypatch):
    forward = ConsensusLoss.forward
    from_criterion = []
    by_epoch = {}

    def spy(self, *arguments, **keywords):
        from_criterion.append(forward(self, *arguments, **keywords))
        return from_criterion[-1]

    class Check(Callback):
        def on_train_begin(self, net, **kwargs):
            def get_loss(*arguments, **keywords):
                loss = type(net).get_loss(net, *arguments, **keywords)
                assert loss is from_criterion.pop() and not from_criterion
                groups = net.optimizer_.param_groups
                self.weights_ = [weight for group in groups for weight in group["params"]]
                self.gradients_ = torch.autograd.grad(loss, self.weights_, retain_graph=True)
                by_epoch.setdefault(len(net.history), []).append(loss.item())
                return loss

            net.get_loss = get_loss

        def on_grad_computed(self, net, **kwargs):
            gradients = tuple(weight.grad for weight in self.weights_)
            torch.testing.assert_close(gradients, vars(self).pop("gradients_"))

    monkeypatch.setattr(ConsensusLoss, "forward", spy)
    model = PearClassifier(0.3, callbacks=[Check()], early_stopping=False, batch_size=100, **CHEAP)
    history = pd.DataFrame(model.set_params(**options).fit(X, Y > 1).history_)
    assert list(by_epoch) == history.epoch.tolist()
    np.testing.assert_allclose(history.train_loss, list(map(np.mean, by_epoch.values())), 1e-6)
    # Lambda is 0 in a first phase of its own, and has its full value in the last epoch.
    first = history[history.consensus_loss.isna()]
    assert len(first) == (5 if options.get("teacher") or not options else 0)
    np.testing.assert_allclose(first.train_loss, first.task_loss)
    last = history.iloc[-1]
    assert last.train_loss == pytest.approx(0.7 * last.task_loss + 0.3 * last.consensus_loss)
