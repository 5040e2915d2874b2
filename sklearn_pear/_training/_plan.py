"""What happens at each step of one run of training."""

from dataclasses import dataclass

from sklearn_pear._training._batches import count_batches
from sklearn_pear._training._recipes import Recipe

WARM_UP_SHARE = 0.05


@dataclass(frozen=True)
class TrainingPlan:
    """Steps count from 1."""

    recipe: Recipe
    n_training_rows: int
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        return count_batches(self.n_training_rows, self.recipe.batch_size)

    @property
    def averaged_steps(self) -> float:
        """The horizon of the weight average; 0 for none."""
        return self.recipe.early_stopping * self.recipe.averaged_epochs * self.steps_per_epoch

    @property
    def grace_epochs(self) -> int:
        """While lambda still rises, an epoch is not yet the model that was asked for."""
        return int(self.recipe.ramp * self.recipe.max_epochs)

    def rate(self, step: int) -> float | None:
        """None leaves the optimiser's rate alone."""
        if self.recipe.final_rate is None:
            return None
        progress = self._progress(step)
        fall = (1 - self.recipe.final_rate) * (progress - WARM_UP_SHARE) / (1 - WARM_UP_SHARE)
        return self.recipe.lr * min(progress / WARM_UP_SHARE, 1 - fall)

    def lambda_share(self, step: int) -> float:
        return min(1, self._progress(step) / self.recipe.ramp) if self.recipe.ramp else 1

    def _progress(self, step: int) -> float:
        n_steps = self.recipe.max_epochs * self.steps_per_epoch
        return min(step, n_steps) / (n_steps + 1)
