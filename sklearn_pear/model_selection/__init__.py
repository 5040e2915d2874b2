"""Scorers for agreement, and tools to choose lambda.

The ready scorers compare LIME with SHAP, with the defaults of `make_agreement_scorer`.
"""

from sklearn_pear.model_selection._choice import best_agreement_within
from sklearn_pear.model_selection._scorers import make_agreement_scorer, make_agreement_scoring
from sklearn_pear.model_selection._search import ConsensusSearchCV
from sklearn_pear.model_selection._tradeoff import tradeoff_curve
from sklearn_pear.model_selection._tradeoff_display import TradeoffDisplay

feature_agreement_scorer = make_agreement_scorer("feature_agreement")
rank_agreement_scorer = make_agreement_scorer("rank_agreement")
sign_agreement_scorer = make_agreement_scorer("sign_agreement")
signed_rank_agreement_scorer = make_agreement_scorer("signed_rank_agreement")
rank_correlation_scorer = make_agreement_scorer("rank_correlation")
pairwise_rank_agreement_scorer = make_agreement_scorer("pairwise_rank_agreement")
first_reason_agreement_scorer = make_agreement_scorer("first_reason_agreement")
reason_agreement_scorer = make_agreement_scorer("reason_agreement")

__all__ = [
    "ConsensusSearchCV",
    "TradeoffDisplay",
    "best_agreement_within",
    "feature_agreement_scorer",
    "first_reason_agreement_scorer",
    "make_agreement_scorer",
    "make_agreement_scoring",
    "pairwise_rank_agreement_scorer",
    "rank_agreement_scorer",
    "rank_correlation_scorer",
    "reason_agreement_scorer",
    "sign_agreement_scorer",
    "signed_rank_agreement_scorer",
    "tradeoff_curve",
]
