"""How a fit trains, with every "auto" resolved. It is saved with the model, as plain data."""

from dataclasses import dataclass

from sklearn_pear.nn._consensus import LossOptions

WARM_UP_SHARE = 0.05  # of the steps, while Adam has yet to measure the gradients' size


@dataclass(frozen=True)
class Schedule:
    """One run of epochs. Its steps count from 1."""

    max_epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    curve_decay: float = 0.0
    beta2: float = 0.999
    mixed_rows: int = 0  # a teacher adds these to each batch
    most_batches: int | None = None  # in an epoch, which is then a sample of the rows
    # The rate warms up, holds for a share of the steps, and falls to `final_rate` times `lr`.
    steady_share: float = 0.0
    final_rate: float | None = None  # None leaves the optimiser's rate alone
    early_stopping: bool = False
    averaged_epochs: float = 0.0  # the horizon of the weight average; 0 for none
    has_consensus: bool = False  # whether the consensus term is trained
    lambda_ramp: float = 0.0  # the share of the steps over which lambda rises from zero
    n_unkept: int = 0  # these first epochs never count as the best one
    is_idle: bool = False  # the network starts equal to its teacher, so the rate stays at zero
    is_second: bool = False  # whether this is the second phase

    def rate(self, step: int, n_steps: int) -> float | None:
        if self.final_rate is None:
            return None
        if self.is_idle:
            return 0.0
        rise = step / (WARM_UP_SHARE * n_steps)
        fallen = max(0, step / (n_steps + 1) - self.steady_share) / (1 - self.steady_share)
        return self.lr * min(rise, 1 - (1 - self.final_rate) * fallen)

    def lambda_share(self, step: int, n_steps: int) -> float:
        if not self.lambda_ramp:
            return float(self.has_consensus)
        return min(1, step / (n_steps + 1) / self.lambda_ramp)


@dataclass(frozen=True)
class Recipe:
    loss: LossOptions
    first_phase: Schedule
    second_phase: Schedule | None = None  # None at lambda 0, or where the first has the term
