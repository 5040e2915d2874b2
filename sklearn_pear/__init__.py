"""scikit-learn estimators trained so that their explainers agree."""

from sklearn_pear import _moved  # noqa: F401
from sklearn_pear._estimators._classifier import PearClassifier
from sklearn_pear._estimators._regressor import PearRegressor
from sklearn_pear.inspection import explain
from sklearn_pear.model_selection import (
    feature_agreement_scorer,
    first_reason_agreement_scorer,
    make_agreement_scorer,
    pairwise_rank_agreement_scorer,
    rank_agreement_scorer,
    rank_correlation_scorer,
    reason_agreement_scorer,
    sign_agreement_scorer,
    signed_rank_agreement_scorer,
)

__version__ = "0.4.0"
__all__ = [
    "PearClassifier",
    "PearRegressor",
    "explain",
    "feature_agreement_scorer",
    "first_reason_agreement_scorer",
    "make_agreement_scorer",
    "pairwise_rank_agreement_scorer",
    "rank_agreement_scorer",
    "rank_correlation_scorer",
    "reason_agreement_scorer",
    "sign_agreement_scorer",
    "signed_rank_agreement_scorer",
]
