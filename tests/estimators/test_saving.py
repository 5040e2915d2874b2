import io
import pickle

import joblib
import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from torch import nn

from sklearn_pear import PearClassifier, PearRegressor, explain, make_agreement_scorer
from sklearn_pear._estimators import _state
from sklearn_pear.explainers import IntGrad
from sklearn_pear.model_selection import best_agreement_within


def modules_in(thing):
    found = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(module)
            return super().find_class(module, name)

    Spy(io.BytesIO(pickle.dumps(thing))).load()
    return {module for module in found if not module.startswith(("numpy", "builtins"))}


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
        assert list(copy.history_) == list(model.history_)


def test_a_pickle_holds_plain_data_and_public_names(mixed, quick):
    model = PearClassifier(explainers=("grad", IntGrad(n_steps=8)), **quick)
    assert modules_in(model.fit(*mixed)) == {"sklearn_pear", "sklearn_pear.explainers"}
    search = GridSearchCV(
        model,
        {"consensus_lambda": [0]},
        scoring={"a": "accuracy", "b": make_agreement_scorer(max_samples=2)},
        refit=best_agreement_within(0.01, task="a", agreement="b"),
        cv=2,
    ).fit(*mixed)
    assert not [name for name in modules_in(search) if "pear._" in name or "skorch" in name]
    assert "sklearn_pear.model_selection" in modules_in(search)


def test_no_training_row_is_saved_without_a_background(numbers, quick):
    X, signal, _ = numbers

    def rows_saved(size):
        model = PearRegressor(scaling=None, background_size=size, **quick).fit(X, signal)
        saved = pickle.dumps(model)
        return sum(row.tobytes() in saved for row in X)

    assert (rows_saved(100), rows_saved(0)) == (100, 0)


def test_a_newer_format_is_refused(classifier):
    state = {**classifier.__getstate__(), "format_version": _state.FORMAT_VERSION + 1}
    with pytest.raises(ValueError, match="saved in format 2.*Upgrade"):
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
