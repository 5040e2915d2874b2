"""What the estimators' recipe sets in a `ConsensusLoss`, beyond its public arguments."""

from dataclasses import dataclass, field

from sklearn_pear import _tuning
from sklearn_pear._outcome import Outcome
from sklearn_pear.nn._tasks import Task


@dataclass(frozen=True)
class TermPart:
    """Explainers that are trained to agree with each other, and their shares of the term."""

    labels: tuple[str, ...]
    output: str
    max_rows: int | None
    order_share: float  # for the order of all the columns
    first_reason_share: float = 0.0  # for the riskiest rows' first reasons


@dataclass(frozen=True)
class LossOptions:
    task: Task | None = None  # None goes by the target's dtype
    parts: tuple[TermPart, ...] = ()  # with none, all the explainers make one
    outcome: Outcome = field(default_factory=Outcome)
    explained_class: str = "predicted"  # or "true"
    rank_strength: float | None = None  # of the soft rank; None goes by the number of columns
    # Rank the logarithms of each row's magnitudes relative to their mean, and not the raw ones.
    normalize: bool = True
    rank_floor: float = _tuning.RANK_FLOOR  # magnitudes far below this share of that mean tie
    # Take the root of the Spearman term, straightened below this value. It then follows the share
    # of pairs out of order.
    rank_knee: float | None = None
    shortcuts: bool = False  # LIME and SHAP train on cheaper and steadier stand-ins
