"""Explanations, their agreement, and checks that they still mean something."""

from sklearn_pear._explanation import Explanation
from sklearn_pear.inspection._agreement_matrix import AgreementMatrixDisplay, agreement_matrix
from sklearn_pear.inspection._effects_display import EffectsDisplay
from sklearn_pear.inspection._explain import explain
from sklearn_pear.inspection._numeric_view import NumericView, numeric_view
from sklearn_pear.inspection._reason_codes import reason_codes
from sklearn_pear.inspection._refits import refit_on_halves, stability
from sklearn_pear.inspection._sanity_checks import faithfulness, junk_feature_rate, linearity_error

__all__ = [
    "AgreementMatrixDisplay",
    "EffectsDisplay",
    "Explanation",
    "NumericView",
    "agreement_matrix",
    "explain",
    "faithfulness",
    "junk_feature_rate",
    "linearity_error",
    "numeric_view",
    "reason_codes",
    "refit_on_halves",
    "stability",
]
