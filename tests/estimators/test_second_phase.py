"""The second phase of a fit, which trains a correction on linearised explanations."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import pearsonr, rankdata
from sklearn.base import clone
from sklearn.metrics import log_loss
from skorch.callbacks import Callback

from sklearn_pear import PearClassifier, PearRegressor, explain, make_agreement_scorer
from sklearn_pear._training import _linearisation
from sklearn_pear.explainers import Lime, Shap
from sklearn_pear.explainers._responses import response_of
from sklearn_pear.nn import ConsensusLoss, _correction
from sklearn_pear.nn._correction import Correction, CorrectionLoss

SMALL = {"hidden_layer_sizes": (16,), "random_state": 0}
CHEAP = {"teacher": None, "max_epochs": 5, **SMALL}
N_ROWS = 500
TERMS = CorrectionLoss._terms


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


def before_and_after(model, X, y, **fit_params):
    """The model at lambda 0 and at its own, which share their first phase."""
    return model._fit_path([0, model.consensus_lambda], X, y, **fit_params)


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
    assert pearsonr(outputs(before).ravel(), outputs(after).ravel()).statistic > 0.9


def test_each_of_several_outputs_gains_and_keeps_its_own_effects():
    other = 100 * (X.debt.abs() + X.amount - 2 * X.late + np.roll(Y, 1))
    model = PearRegressor(0.75, explainers=("lime", "shap"), **CHEAP)
    before, after = before_and_after(model, X, np.column_stack([Y, other]))
    for target in (0, 1):
        # In a few new rows, the shares of the levels alone would move the score by more than this.
        assert agreement(after, X, target=target) > agreement(before, X, target=target) + 0.01
        # Debt has a large effect on the first output, which must not hide a change in the second.
        sizes = [explain(each, ROWS, target=target).values[:, 0].std() for each in (before, after)]
        assert sizes[1] > 0.7 * sizes[0]


@pytest.mark.parametrize(("penalty", "other"), list(permutations(["EFFECT_CHANGE", "SIZE_CHANGE"])))
def test_each_penalty_keeps_shaps_values_nearer_to_those_at_lambda_0(penalty, other, monkeypatch):
    """With much noise, the loss alone would hardly hold them."""
    monkeypatch.setattr(_correction, other, 0.0)
    noisy = Y + 2 * np.random.default_rng(1).normal(size=N_ROWS)
    path = PearRegressor(**CHEAP)._fit_path([0, 0.5, 0.5], X, noisy)
    plain, held = (explain(next(path), ROWS).values for _ in range(2))
    monkeypatch.setattr(_correction, penalty, 0.0)
    free = explain(next(path), ROWS).values
    assert np.linalg.norm(held - plain) < 0.8 * np.linalg.norm(free - plain)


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


def mean_correlation(a, b):
    return np.mean([pearsonr(*rows).statistic for rows in zip(a, b, strict=True)])


def test_mu_chooses_between_the_order_and_the_values():
    spearman, pearson = {}, {}
    for mu, value in [(None, 0), (0, 0.9), (1, 0.9)]:
        model = PearRegressor(value, consensus_mu=mu or 0, explainers=("lime", "shap"), **CHEAP)
        model.fit(X, Y)
        pair = np.array([explain(model, ROWS, name).values for name in ("lime", "shap")])
        spearman[mu] = mean_correlation(*rankdata(np.abs(pair), axis=2))
        pearson[mu] = mean_correlation(*pair)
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


def outputs(model):
    return getattr(model, "predict_proba", model.predict)(ROWS)


def test_the_default_focus_trains_the_leading_reasons_and_the_top_focus_more():
    rows = make_table(600, seed=3)[0]
    scorers = [make_agreement_scorer("reason_agreement", k=k, riskiest=1 / 3) for k in (1, 2)]
    found = []
    for focus in ("all", "auto", "top"):
        model = PearRegressor(consensus_focus=focus, **CHEAP).fit(X, Y)
        found.append([scorer(model, rows) for scorer in scorers])
    assert np.diff(found, axis=0).min() > 0.01
    assert (np.subtract(found[2], found[0]) > 0.05).all()


def test_gradient_explainers_alone_are_trained_by_rescaling():
    pair = ("grad", "intgrad")
    before, after = before_and_after(PearRegressor(0.9, explainers=pair, **SMALL), X, Y)
    assert agreement(after, explainers=pair) > agreement(before, explainers=pair) + 0.01
    hidden = [each.net_.module_.layers[0].weight for each in (before, after)]
    assert torch.equal(*hidden)


def test_a_precise_difference_of_correlated_columns_stays_precise():
    rng = np.random.default_rng(0)
    table = X.assign(revenue=rng.normal(100, 20, N_ROWS))
    table["cost"] = table.revenue - rng.normal(10, 2, N_ROWS)
    y = table.revenue - table.cost + 0.02 * rng.normal(size=N_ROWS)
    errors = [
        np.std(each.predict(table) - y)
        for each in before_and_after(PearRegressor(random_state=0), table, y)
    ]
    assert errors[1] < 1.15 * errors[0] < 0.5


def test_each_output_pays_a_share_of_its_own_loss():
    precise = X.debt + X.amount / 2 + X.late + 0.05 * np.random.default_rng(0).normal(size=N_ROWS)
    y = np.column_stack([Y, precise])
    before, after = (
        np.std(each.predict(X) - y, axis=0)
        for each in before_and_after(PearRegressor(random_state=0), X, y)
    )
    assert before[1] < before[0] / 5
    assert (after < 1.1 * before).all()


def climb(self, *arguments):
    task_loss, terms = TERMS(self, *arguments)
    return task_loss, [-term for term in terms]


def explode(self, *arguments):
    task_loss, terms = TERMS(self, *arguments)
    return task_loss * torch.nan, terms


@pytest.mark.parametrize(
    ("kind", "terms", "message"),
    [
        (PearClassifier, climb, "lime and shap agreed less"),
        (PearClassifier, explode, "cost more loss"),
        (PearRegressor, explode, "cost more loss"),
    ],
)
def test_a_correction_that_fails_is_dropped_with_a_warning(kind, terms, message, monkeypatch):
    y = Y > 1 if kind is PearClassifier else Y
    monkeypatch.setattr(CorrectionLoss, "_terms", terms)
    with pytest.warns(UserWarning, match=f"dropped, since .*{message}") as caught:
        model = kind(0.97, **CHEAP).fit(X, y)
    assert caught[0].filename == __file__
    np.testing.assert_array_equal(outputs(model), outputs(kind(0, **CHEAP).fit(X, y)))


def test_the_last_check_runs_the_real_explainers_on_rows_that_no_batch_has(monkeypatch):
    checked = []
    trained = []
    for kind in (Lime, Shap):

        def spy(self, function, rows, *arguments, real=kind.attribute):
            checked.append((type(self), function.training, rows))
            return real(self, function, rows, *arguments)

        monkeypatch.setattr(kind, "attribute", spy)

    def note_rows(explainer, function, rows, *arguments):
        trained.append(rows)
        return response_of(explainer, function, rows, *arguments)

    monkeypatch.setattr(_linearisation, "response_of", note_rows)
    PearRegressor(**CHEAP).fit(X, Y)
    assert [each[:2] for each in checked] == 2 * [(Lime, False), (Shap, False)]
    checked_rows = set(checked[0][2][:, 0].tolist())
    assert len(checked_rows) > 50
    assert not checked_rows & set(torch.cat(trained)[:, 0].tolist())


def test_the_second_phase_is_a_net_whose_criterion_gives_each_steps_loss(monkeypatch):
    forward = ConsensusLoss.forward
    losses = []

    def spy(self, output, target, *, module, **keywords):
        loss = forward(self, output, target, module=module, **keywords)
        if isinstance(module, Correction):
            losses.append(loss.item())
        return loss

    monkeypatch.setattr(ConsensusLoss, "forward", spy)
    model = PearClassifier(0.3, early_stopping=False, **CHEAP).fit(X, Y > 1)
    history = pd.DataFrame(model.history_)
    first, second = history[:5], history[5:]
    assert history.epoch.tolist() == list(range(1, model.n_iter_ + 1))
    assert first.consensus_loss.isna().all()
    np.testing.assert_allclose(first.train_loss, first.task_loss)
    by_epoch = np.reshape(losses, (len(second), -1)).mean(axis=1)
    np.testing.assert_allclose(second.train_loss, by_epoch, 1e-6)
    blend = 0.7 * second.task_loss + 0.3 * second.consensus_loss
    np.testing.assert_allclose(second.train_loss, blend, 1e-6)
    assert second.train_loss.iloc[-1] < second.train_loss.iloc[0]


def test_the_last_validation_loss_is_that_of_the_rescaled_network(as_trained):
    model = PearClassifier(0.9, **CHEAP).fit(X, Y > 1, X_val=ROWS, y_val=ROWS_Y > 1)
    expected = log_loss(ROWS_Y > 1, model.predict_proba(ROWS))
    assert model.history_[-1, "valid_loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "options",
    [{"teacher": "auto", "keep_effects": False}, {"scaling": "standard"}, {"recipe": "paper"}],
    ids=str,
)
def test_every_step_of_a_whole_network_minimises_what_the_criterion_gives(options, monkeypatch):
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
    assert list(by_epoch) == history.epoch.tolist() == [1, 2, 3, 4, 5]
    np.testing.assert_allclose(history.train_loss, list(map(np.mean, by_epoch.values())), 1e-6)
    assert history.consensus_loss.notna().all()
    # Lambda has its full value in the last epoch.
    last = history.iloc[-1]
    assert last.train_loss == pytest.approx(0.7 * last.task_loss + 0.3 * last.consensus_loss)
