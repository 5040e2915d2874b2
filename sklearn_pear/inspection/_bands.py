"""How far an effect may lie from the true one, from the refits and from the number of rows."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from sklearn_pear._refitting._residuals import SMALLEST_MEAN, unit_variance
from sklearn_pear._typing import Model
from sklearn_pear.inspection._effects import Effects, Grid
from sklearn_pear.inspection._refits import Refits, refit_margin

CONFIDENCE = 0.95


class Band:
    """The 95% band of one model's effects."""

    def __init__(
        self,
        model: Model,
        effects: Effects,
        refits: Sequence[Model],
        by_refit: list[Effects],
        on_reference: bool = False,
    ) -> None:
        self.model = model
        self.effects = effects
        self.by_refit = by_refit
        self.on_reference = on_reference
        self.noise = refits.noise if isinstance(refits, Refits) else None
        self.served = effects
        if effects.subject.output not in ("probability", "prediction"):
            self.served = effects.probe.effects_of(model)

    def margin(self, j: int, output: int, with_bias: bool = True) -> np.ndarray:
        """Half the band's width at each of a column's values, or only its part for chance."""
        grid = self.effects.probe.grids[j]
        centre = grid.centre(self.on_reference)
        own, *refitted = (
            each.centred(j, output, self.on_reference).mean(axis=1)
            for each in (self.effects, *self.by_refit)
        )
        # Halves shrink an effect more than all rows do, so their distance from it shows that bias.
        deviations = np.array(refitted) - (own if with_bias else np.mean(refitted, axis=0))
        from_refits = refit_margin(deviations, CONFIDENCE, centre=0)

        # Refits that all shrink an effect to nothing do not vary. But no estimate without bias is
        # more precise than that of a plain regression, whose variance is the leverage.
        design = _design(grid)
        inverse = np.linalg.inv(design.T * grid.shares @ design)
        contrasts = design - centre @ design
        leverages = np.sum(contrasts @ inverse * contrasts, axis=1).clip(0)
        error = self._error_of_a_constant(j, output) * np.sqrt(leverages)
        z = stats.norm.isf((1 - CONFIDENCE) / 2)
        from_rows = z * error
        if self.on_reference:
            # A ratio's band is read as Wald's, so it takes the normal quantile too. Student's
            # allows for a spread that is too small by chance, which the floor rules out.
            return np.maximum(z * np.sqrt(np.mean(deviations**2, axis=0)), from_rows)

        # Every fit smooths a jump or a bump alike. So a curve is nowhere taken to be surer than
        # its bends, which are what a line leaves out, are on average.
        bends = deviations - deviations * grid.shares @ design @ inverse @ design.T
        from_bends = np.sqrt(centre @ refit_margin(bends, CONFIDENCE, centre=0) ** 2)
        return np.maximum(np.maximum(from_refits, from_rows), from_bends)

    def _error_of_a_constant(self, j: int, output: int) -> np.ndarray:
        """At each value, the standard error of the output's mean if all rows had that value."""
        subject = self.effects.subject
        predicted = self.served.all_curves(j)[..., output]
        variance = unit_variance(self.model, predicted).mean(axis=1)
        if self.noise is not None:
            noise = self.noise[output]
        else:  # refits of the user's own do not say how many rows there were, or how noisy
            noise = subject.task.is_classifier / self.effects.probe.codec.n_background
        error = np.sqrt(noise * variance)
        if self.served is self.effects:
            return error
        # The delta method. A logit of two classes may take only half of the log-odds.
        slope = predicted.mean(axis=1) if subject.output == "log" else variance
        return error / slope.clip(SMALLEST_MEAN) / (2 if subject.output == "logit" else 1)


def _design(grid: Grid) -> np.ndarray:
    """A plain regression's (values, terms). Each level has a term, and numbers share one line."""
    design = np.eye(len(grid.shares))
    n_points = len(grid.points)
    if grid.is_category or n_points <= 2:
        return design
    is_number = np.arange(len(design)) < n_points
    line = np.zeros(len(design))
    line[is_number] = (grid.points - grid.points.mean()) / grid.points.std()
    return np.column_stack([is_number, line, design[:, n_points:]])
