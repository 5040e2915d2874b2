"""Measures of how far two explanations agree.

All but `first_reason_agreement` are from Krishna et al., arXiv 2202.01602, and rank the
features by absolute value. Tied features share their rank positions equally, so
column order never matters. A row that is all zero on either side scores 0.
"""

from sklearn_pear.metrics._agreement import (
    feature_agreement,
    first_reason_agreement,
    pairwise_rank_agreement,
    rank_agreement,
    rank_correlation,
    sign_agreement,
    signed_rank_agreement,
)

__all__ = [
    "feature_agreement",
    "first_reason_agreement",
    "pairwise_rank_agreement",
    "rank_agreement",
    "rank_correlation",
    "sign_agreement",
    "signed_rank_agreement",
]
