"""Saved views and explanations name their classes by module. These modules have moved since."""

import sys

from sklearn_pear import _explanation
from sklearn_pear._explaining import _codec

sys.modules["sklearn_pear._wrappers._codec"] = _codec
sys.modules["sklearn_pear._wrappers._explanation"] = _explanation
