import numpy as np
import pytest
import sklearn
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pear import PearClassifier, PearRegressor


@pytest.mark.parametrize("teacher", ["auto", None])
def test_the_history_has_their_loss_and_the_best_epoch_is_kept(teacher, mixed, as_trained):
    X, y = mixed
    weights = np.where(np.arange(100) < 3, 200, 1)
    model = PearClassifier(0, teacher=teacher, max_epochs=8, random_state=0)
    model.fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:], sample_weight_val=weights)
    expected = log_loss(y[300:], model.predict_proba(X[300:]), sample_weight=weights)
    assert min(model.history_[:, "valid_loss"]) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("value", [0, 0.5])
def test_they_stop_the_network(value, numbers):
    X, _, y = numbers
    model = PearClassifier(value, teacher=None, max_epochs=80, random_state=0)

    def count_first_epochs():
        history = model.fit(X, y, X_val=X, y_val=1 - y).history_
        return np.isnan(history[:, "consensus_loss"]).sum()

    assert count_first_epochs() < 40
    model.set_params(early_stopping=False, max_epochs=15)
    assert count_first_epochs() == 15


def test_they_stop_the_teacher_where_groups_would_leak():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(120, 4)).repeat(10, axis=0), rng.normal(size=120).repeat(10)
    model = PearRegressor(0, early_stopping=False, random_state=0)
    leaking = model.fit(X[:600], y[:600]).predict(X[600:]).std()
    assert (
        model.fit(X[:600], y[:600], X_val=X[600:], y_val=y[600:]).predict(X[600:]).std()
        < 0.6 * leaking
    )


def test_they_are_never_trained_on(numbers, quick):
    X, signal, _ = numbers
    model = PearRegressor(
        teacher=FrozenEstimator(Ridge().fit(X, signal)), early_stopping=False, **quick
    )
    expected = model.fit(X[:300], signal[:300]).predict(X)
    model.fit(X[:300], signal[:300], X_val=X[300:], y_val=signal[300:] + 50)
    np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize(
    "options", [{"loss": "absolute_error"}, {"loss": "quantile", "quantile": 0.8}, {}]
)
def test_their_labels_do_not_move_the_teacher(options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 3))
    y = X[:, 0] + rng.normal(size=700)
    model = PearRegressor(0, max_epochs=4, random_state=0, **options)
    model.fit(X[:500], y[:500], X_val=X[500:], y_val=y[500:] - 20)
    covered = np.mean(y[:500] < model.predict(X[:500]))
    assert covered == pytest.approx(options.get("quantile", 0.5), abs=0.1)


def test_they_pass_through_a_pipeline(numbers, quick):
    X, _, y = numbers
    scaled = StandardScaler().fit(X[:300]).transform(X)
    direct = PearClassifier(teacher=None, **quick).fit(
        scaled[:300], y[:300], X_val=scaled[300:], y_val=y[300:]
    )
    with sklearn.config_context(enable_metadata_routing=True):
        pear = PearClassifier(teacher=None, **quick).set_fit_request(X_val=True, y_val=True)
        steps = Pipeline([("scale", StandardScaler()), ("pear", pear)], transform_input=["X_val"])
        steps.fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:])
    assert pear.history_[:, "valid_loss"] == pytest.approx(direct.history_[:, "valid_loss"])


def test_bad_validation_rows(mixed):
    X, y = mixed
    for arguments, message in [
        ({"X_val": X}, "got y_val=None"),
        ({"sample_weight_val": np.ones(400)}, "got X_val=None"),
        ({"X_val": X.iloc[:, ::-1], "y_val": y}, "(?s)In X_val.*same order"),
        ({"X_val": X, "y_val": y.replace("no", "maybe")}, "In X_val.*'maybe'"),
        ({"X_val": X, "y_val": y[:9]}, "In X_val.*inconsistent"),
    ]:
        with pytest.raises(ValueError, match=message):
            PearClassifier().fit(X, y, **arguments)
