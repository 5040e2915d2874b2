import pytest
from sklearn.base import clone
from sklearn.utils import estimator_checks

from sklearn_pear import PearClassifier, PearRegressor
from sklearn_pear._training import _recipe
from sklearn_pear.model_selection import ConsensusSearchCV

ESTIMATORS = [
    kind(0.5, hidden_layer_sizes=(16,), max_epochs=3, lr=0.03)
    for kind in (PearClassifier, PearRegressor)
]
ESTIMATORS += [
    clone(ESTIMATORS[1]).set_params(max_epochs=2, **options)
    for options in ({"loss": "poisson"}, {"loss": "quantile", "quantile": 0.6})
]
ESTIMATORS += [
    ConsensusSearchCV(
        clone(ESTIMATORS[0]).set_params(max_epochs=3, teacher=None), lambdas=[0.5], cv=2
    )
]
# Many checks use one or two features, and some a class for nearly every row.
pytestmark = [
    pytest.mark.filterwarnings("ignore:The consensus term needs"),
    pytest.mark.filterwarnings("ignore:Agreement is NaN"),
    pytest.mark.filterwarnings("ignore:The least populated class"),
    pytest.mark.filterwarnings("ignore:The number of unique classes"),
]


# The teacher is most of a small fit's time. It takes part in the checks with these words in their
# names, whose rows, targets or weights could trouble it. The rest are about containers and the API.
TEACHER_CHECKS = (
    "fit2d_1",
    "fit_idempotent",
    "multioutput",
    "one_label",
    "readonly_memmap_input",
    "regressors_int",
    "sample_weights_",
    "s_train",
)


@pytest.fixture(autouse=True)
def short_second_phase(monkeypatch):
    monkeypatch.setattr(_recipe, "CORRECTION_EPOCHS", 1)


def expected_failures(estimator):
    reason = "Minibatches differ between weighted and repeated rows, as in scikit-learn's SGD."
    failures = {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }
    if getattr(estimator, "loss", None) in ("poisson", "gamma", "tweedie"):
        failures["check_regressor_multioutput"] = "It passes a negative y in spite of the tag."
    return failures


@estimator_checks.parametrize_with_checks(ESTIMATORS)
def test_scikit_learn_checks(estimator, check):
    if reason := expected_failures(estimator).get(check.func.__name__):
        pytest.xfail(reason)  # without the seconds that it takes to fail
    needs_teacher = any(word in check.func.__name__ for word in TEACHER_CHECKS)
    if hasattr(estimator, "teacher") and not needs_teacher:
        estimator = clone(estimator).set_params(teacher=None)
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_column_names(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
