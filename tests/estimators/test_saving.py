import pickle
import pickletools

import joblib
import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from torch import nn

from sklearn_pear import PearClassifier, PearRegressor, explain, make_agreement_scorer
from sklearn_pear._estimators._migrations import FORMAT_VERSION
from sklearn_pear.explainers import IntGrad
from sklearn_pear.metrics import rank_agreement
from sklearn_pear.model_selection import best_agreement_within


def modules_in(thing):
    found = set()

    for _, argument, _ in pickletools.genops(pickle.dumps(thing)):
        if isinstance(argument, str) and argument.startswith(("sklearn_pear", "skorch", "torch")):
            found.add(argument.partition(":")[0])
    return found


@pytest.mark.parametrize(
    "options", [{}, {"module": nn.Linear}, {"scaling": "minmax", "activation": "tanh"}]
)
def test_round_trips_are_exact(options, mixed, quick, tmp_path):
    X, y = mixed
    model = PearClassifier(**quick, **options).fit(X, y)
    joblib.dump(model, tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model", mmap_mode="r")):
        np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
        for name in ("grad", "lime", "shap"):
            expected = explain(model, X[:3], name).values
            np.testing.assert_array_equal(explain(copy, X[:3], name).values, expected)
        np.testing.assert_equal(list(copy.history_), list(model.history_))


def test_a_pickle_holds_plain_data_and_public_names(mixed, quick):
    model = PearClassifier(explainers=("grad", IntGrad(n_steps=8)), **quick)
    assert modules_in(model.fit(*mixed)) == {"sklearn_pear", "sklearn_pear.explainers"}
    search = GridSearchCV(
        model,
        {"consensus_lambda": [0]},
        scoring={"a": "accuracy", "b": make_agreement_scorer(rank_agreement, max_samples=2)},
        refit=best_agreement_within(0.01, task="a", agreement="b"),
        cv=2,
    ).fit(*mixed)
    public = {"sklearn_pear", "sklearn_pear.explainers", "sklearn_pear.model_selection"}
    assert modules_in(search) == public


def test_a_newer_format_is_refused(classifier):
    state = {**classifier.__getstate__(), "format_version": FORMAT_VERSION + 1}
    with pytest.raises(ValueError, match=f"saved in format {FORMAT_VERSION + 1}.*Upgrade"):
        PearClassifier.__new__(PearClassifier).__setstate__(state)


@pytest.mark.parametrize("change", [{"device": "cuda:99"}, {"lr": "spoilt"}])
def test_opens_whatever_its_parameters_have_become(change, classifier, numbers):
    state = classifier.__getstate__()
    state["attributes"].update(change)
    del state["attributes"]["verbose"]  # as if that parameter were newer than the pickle
    copy = PearClassifier.__new__(PearClassifier)
    copy.__setstate__(state)
    X = numbers[0]
    np.testing.assert_array_equal(copy.predict_proba(X), classifier.predict_proba(X))
    assert copy.get_params() == {**classifier.get_params(), **change}


def test_the_recipe_may_lose_and_gain_fields(classifier, numbers):
    state = classifier.__getstate__()
    loss = state["fit"]["recipe"]["loss"]
    del loss["scale"]
    loss["since_removed"] = state["fit"]["settings"]["since_removed"] = 1
    copy = PearClassifier.__new__(PearClassifier)
    copy.__setstate__(state)
    X = numbers[0]
    np.testing.assert_array_equal(copy.predict_proba(X), classifier.predict_proba(X))
    assert copy.net_.criterion_.consensus_lambda == classifier.consensus_lambda


class Subclass(PearRegressor):
    def __init__(self, extra=1, max_epochs=2):
        super().__init__(max_epochs=max_epochs)
        self.extra = extra


def test_a_subclass_with_other_parameters_stays_itself(numbers):
    model = Subclass(extra=7).fit(*numbers[:2])
    copy = pickle.loads(pickle.dumps(model))
    assert (type(copy), copy.extra) == (Subclass, 7)
    np.testing.assert_array_equal(copy.predict(numbers[0]), model.predict(numbers[0]))


def test_loading_keeps_the_settings_that_were_trained(numbers, quick):
    model = PearRegressor(0.5, **quick).fit(*numbers[:2]).set_params(consensus_lambda=0)
    assert pickle.loads(pickle.dumps(model)).net_.criterion_.consensus_lambda == 0.5
