"""Explanations, their agreement, and checks that they still mean something."""

from sklearn_pear._wrappers._explanation import Explanation
from sklearn_pear.inspection._agreement_matrix import agreement_matrix
from sklearn_pear.inspection._explain import explain
from sklearn_pear.inspection._faithfulness import faithfulness
from sklearn_pear.inspection._junk import junk_feature_rate
from sklearn_pear.inspection._linearity import linearity_error
from sklearn_pear.inspection._matrix_display import AgreementMatrixDisplay
from sklearn_pear.inspection._reason_codes import reason_codes

__all__ = [
    "AgreementMatrixDisplay",
    "Explanation",
    "agreement_matrix",
    "explain",
    "faithfulness",
    "junk_feature_rate",
    "linearity_error",
    "reason_codes",
]
