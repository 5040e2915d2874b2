"""What happens at each step of one run of training."""

import math
from dataclasses import dataclass

from sklearn_pear import _tuning
from sklearn_pear._training._batches import count_batches
from sklearn_pear._training._recipe import Schedule, Term


@dataclass(frozen=True)
class TrainingPlan:
    """Steps count from 1.

    The plain epochs come first, at a steady rate and without the consensus term. They are the same
    for every lambda, so a search shares them. Then lambda rises and the rate falls.
    """

    schedule: Schedule
    term: Term
    n_training_rows: int
    seed: int
    first_epoch: int = 0  # above zero where the plain epochs have been run already
    loss_scale: float = 1.0  # a chunk of a stream counts by its weight against the earlier ones
    has_built_in_teacher: bool = False

    @property
    def steps_per_epoch(self) -> int:
        schedule = self.schedule
        return count_batches(self.n_training_rows, schedule.batch_size, schedule.most_batches)

    @property
    def plain_epochs(self) -> int:
        max_epochs = self.schedule.max_epochs
        return min(round(self.term.plain_share * max_epochs), max_epochs - 1)

    @property
    def n_later_steps(self) -> int:
        return (self.schedule.max_epochs - self.plain_epochs) * self.steps_per_epoch

    @property
    def takes_turns(self) -> bool:
        """Whether each step trains only one of two pairs, which costs a third less.

        From a user's teacher, the network would stray further.
        """
        is_long = self.n_later_steps >= _tuning.LEAST_STEPS_FOR_TURNS
        return self.term.has_both_pairs and self.has_built_in_teacher and is_long

    @property
    def term_scale(self) -> float:
        return self.term.scale * (_tuning.TURN_STRENGTH if self.takes_turns else 1)

    @property
    def averaged_steps(self) -> float:
        """The horizon of the weight average; 0 for none."""
        return self.schedule.averaged_epochs * self.steps_per_epoch

    @property
    def grace_epochs(self) -> int:
        """While lambda still rises, an epoch is not yet the model that was asked for."""
        if not self.schedule.early_stopping:
            return 0
        return int(self.term.ramp * self.schedule.max_epochs)

    @property
    def patience(self) -> int:
        for_steps = math.ceil(_tuning.PATIENCE_STEPS / self.steps_per_epoch)
        return max(_tuning.PATIENCE_EPOCHS, for_steps)

    def rate(self, step: int) -> float | None:
        """None leaves the optimiser's rate alone."""
        schedule = self.schedule
        if schedule.final_rate is None:
            return None
        rise = step / (_tuning.WARM_UP_SHARE * schedule.max_epochs * self.steps_per_epoch)
        fall = 1 - (1 - schedule.final_rate) * self._progress(step)
        if self.plain_epochs and self._progress(step):
            fall *= self.term.rate_share
        return schedule.lr * min(rise, fall)

    def lambda_share(self, step: int) -> float:
        progress = self._progress(step)
        if not self.term.ramp:
            return float(progress > 0)
        return min(1, progress / self.term.ramp)

    def _progress(self, step: int) -> float:
        """From 0 to nearly 1 over the steps after the plain epochs."""
        n_plain = self.plain_epochs * self.steps_per_epoch
        return min(max(0, step - n_plain), self.n_later_steps) / (self.n_later_steps + 1)
