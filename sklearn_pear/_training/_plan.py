"""What happens at each step of one run of training."""

import math
from dataclasses import dataclass

from sklearn_pear._training._batches import count_batches
from sklearn_pear._training._recipes import Recipe

WARM_UP_SHARE = 0.05
LEAST_UNEXPLAINED, UNEXPLAINED_POWER = 0.05, 0.3
PATIENCE_EPOCHS, PATIENCE_STEPS = 6, 100


@dataclass(frozen=True)
class TrainingPlan:
    """Steps count from 1.

    The plain epochs come first, at a steady rate and without the consensus term. They are the same
    for every lambda, so a search shares them. Then lambda rises and the rate falls.
    """

    recipe: Recipe
    n_training_rows: int
    seed: int
    first_epoch: int = 0  # above zero where the plain epochs have been run already
    loss_scale: float = 1.0  # a chunk of a stream counts by its weight against the earlier ones
    unexplained: float = 1.0  # the teacher's held-out loss, over that of a constant

    @property
    def consensus_scale(self) -> float:
        """Where little is unexplained, a small rise of the task loss is a large share of it."""
        unexplained = min(1, max(self.unexplained, LEAST_UNEXPLAINED))
        return self.recipe.consensus_scale * unexplained**UNEXPLAINED_POWER

    @property
    def steps_per_epoch(self) -> int:
        return count_batches(self.n_training_rows, self.recipe.batch_size)

    @property
    def plain_epochs(self) -> int:
        return int(self.recipe.plain_share * self.recipe.max_epochs)

    @property
    def averaged_steps(self) -> float:
        """The horizon of the weight average; 0 for none."""
        return self.recipe.early_stopping * self.recipe.averaged_epochs * self.steps_per_epoch

    @property
    def grace_epochs(self) -> int:
        """While lambda still rises, an epoch is not yet the model that was asked for."""
        return int(self.recipe.early_stopping * self.recipe.ramp * self.recipe.max_epochs)

    @property
    def patience(self) -> int:
        return max(PATIENCE_EPOCHS, math.ceil(PATIENCE_STEPS / self.steps_per_epoch))

    def rate(self, step: int) -> float | None:
        """None leaves the optimiser's rate alone."""
        if self.recipe.final_rate is None:
            return None
        rise = step / (WARM_UP_SHARE * self.recipe.max_epochs * self.steps_per_epoch)
        return self.recipe.lr * min(rise, 1 - (1 - self.recipe.final_rate) * self._progress(step))

    def lambda_share(self, step: int) -> float:
        progress = self._progress(step)
        return min(1, progress / self.recipe.ramp) if self.recipe.ramp else float(progress > 0)

    def consensus_boost(self, step: int) -> float:
        """Averages 1 over each epoch. Skipping the term saves a quarter of a fit's time."""
        if not self.recipe.alternates:
            return 1.0
        is_skipped = (step - 1) % self.steps_per_epoch % 2
        return 0.0 if is_skipped else self.steps_per_epoch / math.ceil(self.steps_per_epoch / 2)

    def _progress(self, step: int) -> float:
        """From 0 to nearly 1 over the steps after the plain epochs."""
        n_steps = (self.recipe.max_epochs - self.plain_epochs) * self.steps_per_epoch
        return min(max(0, step - self.plain_epochs * self.steps_per_epoch), n_steps) / (n_steps + 1)
