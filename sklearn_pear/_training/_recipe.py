"""How one fit trains. It is resolved once, and kept with the model."""

from dataclasses import dataclass

from sklearn_pear import _tuning


@dataclass(frozen=True)
class NetworkRecipe:
    hidden_layer_sizes: tuple[int, ...]
    activation: str
    curves: bool = False
    extra_curves: bool = False
    linear_path: bool = False
    additive_start: bool = False


@dataclass(frozen=True)
class Schedule:
    max_epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    curve_decay: float = 0.0
    beta2: float = 0.999
    mixed_rows: int = 0  # a teacher adds these to each batch
    most_batches: int | None = None  # in an epoch, which is then a sample of the rows
    final_rate: float | None = None  # the rate rises briefly, then falls to this share of lr
    early_stopping: bool = False
    averaged_epochs: float = 0.0  # the horizon of the weight average; 0 for none


@dataclass(frozen=True)
class Term:
    """When the consensus term comes, and the options of `ConsensusLoss`."""

    plain_share: float = 0.0  # of the epochs, before the term sets in
    ramp: float = 0.0  # the share of the later steps over which lambda rises from zero
    rate_share: float = 1.0  # what the rate drops to after the plain epochs
    scale: float = 1.0
    explained_class: str = "predicted"
    rank_strength: float | None = None
    normalize: bool = True
    rank_floor: float = _tuning.RANK_FLOOR
    rank_knee: float | None = None
    shortcuts: bool = False
    max_rows: int | None = None
    keeps_effects: bool = False
    named_columns: tuple[int, ...] = ()  # these keep their effects most firmly
    anchor: float = 0.0  # the weight of holding the other columns' effects, against the term
    anchor_floor: float = 0.0
    has_both_pairs: bool = False  # of explainers="auto"
    outcome_position: int | None = None  # these two make the `Outcome` of `reasons_for`
    outcome_sign: int = 1

    @property
    def is_anchored(self) -> bool:
        return bool(self.anchor or self.named_columns)


@dataclass(frozen=True)
class Recipe:
    network: NetworkRecipe
    schedule: Schedule
    term: Term
