"""scikit-learn estimators trained so that their explainers agree."""

from sklearn_pear import _moved  # noqa: F401
from sklearn_pear._estimators._classifier import PearClassifier
from sklearn_pear._estimators._regressor import PearRegressor
from sklearn_pear.inspection import explain
from sklearn_pear.model_selection import make_agreement_scorer

__version__ = "0.2.0"
__all__ = ["PearClassifier", "PearRegressor", "explain", "make_agreement_scorer"]
