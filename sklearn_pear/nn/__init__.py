"""The consensus loss and its soft rank, for any torch training loop."""

from sklearn_pear.nn._loss import ConsensusLoss
from sklearn_pear.nn._soft_rank import soft_rank

__all__ = ["ConsensusLoss", "soft_rank"]
