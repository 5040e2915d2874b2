"""Each segment's figures, and those in which it differs by more than chance."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_pear.metrics._agreement import pairwise_rank_agreement
from sklearn_pear.report._calibration import Calibration
from sklearn_pear.report._chance import means_differ, shares_differ
from sklearn_pear.report._decision import reason_shares, reason_wordings
from sklearn_pear.report._explained import first_reasons, same_first_reason
from sklearn_pear.report._study import Study

N_REASONS = 3
# The chance that any segment is flagged for one figure where none differs in it.
LEVEL = 0.01
LEAST_TO_TEST = 10  # rows, or groups
# All segments together get this many samples' worth of explained rows.
N_SAMPLES = 3


@dataclass(frozen=True)
class SegmentStudy:
    study: Study
    members: dict[str, np.ndarray]  # per segment, whether each row is in it

    def section(self) -> dict[str, dict[str, Any]]:
        # One call for all segments, since LIME's samples serve every row of a call.
        self.study.model.explained.lime(self._explained_rows)
        level = LEVEL / len(self.members)
        section = {}
        for name, is_inside in self.members.items():
            is_tested = self.study.counted(is_inside).count >= LEAST_TO_TEST
            worst = self._worst_gap(is_inside, level) if is_tested else None
            p_values = self._p_values(name) if is_tested else {}
            section[name] = self._figures(name) | {
                "is_tested": is_tested,
                "miscalibrated": worst is not None,
                "worst_gap": worst,
                "differs": [figure for figure, value in p_values.items() if value < level],
            }
        return section

    @cached_property
    def _samples(self) -> dict[str, np.ndarray]:
        study = self.study
        size = max(LEAST_TO_TEST, N_SAMPLES * len(study.random) // len(self.members))
        return {name: study.sample_of(each)[:size] for name, each in self.members.items()}

    @cached_property
    def _explained_rows(self) -> np.ndarray:
        return np.unique(np.concatenate([self.study.random, *self._samples.values()]))

    @cached_property
    def _served(self) -> dict[int, Calibration]:
        return Calibration.of_each_class(self.study.truth, self.study.model.predictions.outputs)

    @cached_property
    def _untilted(self) -> dict[int, Calibration]:
        return Calibration.of_each_class(self.study.truth, self.study.model.predictions.untilted)

    def others(self, name: str) -> np.ndarray:
        """A random sample of the rows outside a segment, among those that are explained."""
        order = self.study.order
        shuffled = order[~self.members[name][order]]
        # Beyond the first row that is not explained, small segments would count too much.
        return shuffled[np.logical_and.accumulate(np.isin(shuffled, self._explained_rows))]

    def _worst_gap(self, is_inside: np.ndarray, level: float) -> dict[str, Any] | None:
        """That of the class which is most clearly miscalibrated, if any is."""
        gaps = {output: each.gap(is_inside) for output, each in self._untilted.items()}
        off = [output for output, gap in gaps.items() if gap.is_off(level / len(gaps))]
        if not off:
            return None
        output = min(off, key=lambda each: gaps[each].p_value)
        target = str(self.study.subject.task.labels[output])
        return self._served[output].gap(is_inside).to_dict() | {"target": target}

    def _agreements(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """By figure, of each row. One column has no agreement."""
        if len(self.study.names) < 2:
            return {}
        lime = self.study.model.explained.lime(rows)
        shap = self.study.model.explained.shap(rows)
        return {
            "pairs": pairwise_rank_agreement(lime, shap, average=False),
            "first_reason": same_first_reason(lime, shap),
        }

    def _figures(self, name: str) -> dict[str, Any]:
        study = self.study
        model = study.model
        is_inside = self.members[name]
        rows = self._samples[name]
        units = study.counted(rows)
        gap = self._served[study.truth.focus].gap(is_inside)
        first = reason_wordings(first_reasons(model.shap(rows)), study.names)
        commonest = dict(list(reason_shares(first, len(rows)).items())[:N_REASONS])
        optional = dict.fromkeys(["above_threshold", "pairs", "first_reason"])
        figures: dict[str, Any] = {
            "n_rows": gap.n_rows,
            "predicted": gap.predicted,
            "observed": gap.observed,
            "loss": study.truth.mean_loss(model.predictions.untilted, is_inside),
            "n_explained_rows": len(rows),
            "reasons": commonest,
            **optional,
        }
        intervals: dict[str, Any] = {
            "observed": gap.interval,
            "loss": study.truth.loss_interval(model.predictions.untilted, is_inside),
            "reasons": {each: units.share_interval(first == each) for each in commonest},
            **optional,
        }
        if model.cut_off is not None:
            is_above = model.is_risky[is_inside]
            figures["above_threshold"] = is_above.mean()
            intervals["above_threshold"] = study.counted(is_inside).share_interval(is_above)
        for figure, by_row in self._agreements(rows).items():
            figures[figure] = by_row.mean()
            intervals[figure] = units.share_interval(by_row)
        return figures | {"intervals": intervals}

    def _p_values(self, name: str) -> dict[str, float]:
        """By figure, of the segment against all other rows."""
        study = self.study
        model = study.model
        units = study.truth.units
        is_inside = self.members[name]
        if units.take(~is_inside).count < LEAST_TO_TEST:
            return {}
        losses = study.truth.losses(model.predictions.untilted)
        p_values = {"loss": means_differ(losses, units, is_inside)}
        if model.cut_off is not None:
            p_values["above_threshold"] = shares_differ(model.is_risky, units, is_inside)

        parts = [self._samples[name], self.others(name)]
        if min(units.take(part).count for part in parts) < LEAST_TO_TEST:
            return p_values
        rows = np.concatenate(parts)
        units = study.counted(rows)
        is_own = is_inside[rows]
        first = first_reasons(model.shap(rows))
        by_reason = [shares_differ(first == j, units, is_own) for j in np.unique(first)]
        p_values["reasons"] = min(by_reason) * len(by_reason)
        if agreements := self._agreements(rows):
            p_values["pairs"] = means_differ(agreements["pairs"], units, is_own)
            p_values["first_reason"] = shares_differ(agreements["first_reason"], units, is_own)
        return p_values
