"""The consensus loss of a model, from its settings and its recipe."""

from sklearn_pear import _tuning
from sklearn_pear._outcome import Outcome
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear._training._settings import FIRST_PAIR, SECOND_PAIR, Settings
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.nn._loss import ConsensusLoss
from sklearn_pear.nn._options import LossOptions, TermPart


def make_criterion(model: FittedModel, seed: int) -> ConsensusLoss:
    term = model.recipe.term
    settings = model.settings
    options = LossOptions(
        task=model.task,
        parts=_both_pairs(settings) if term.has_both_pairs else (),
        outcome=Outcome(term.outcome_position, term.outcome_sign),
        explained_class=term.explained_class,
        rank_strength=term.rank_strength,
        normalize=term.normalize,
        rank_floor=term.rank_floor,
        rank_knee=term.rank_knee,
        shortcuts=term.shortcuts,
    )
    criterion = settings.make_loss(
        model.trained_explainers,
        keep_effects=list(term.named_columns) or term.keeps_effects,
        reference=Reference.of(model.inputs),
        max_rows=term.max_rows,
        random_state=seed,
    )
    return criterion._with_options(options)


def _both_pairs(settings: Settings) -> tuple[TermPart, ...]:
    slopes, order, first_reasons = _tuning.SHARES_BY_FOCUS[settings.consensus_focus]
    return (
        TermPart(FIRST_PAIR, settings.output_for(FIRST_PAIR), _tuning.SLOPE_ROWS, slopes),
        TermPart(
            SECOND_PAIR,
            settings.output_for(SECOND_PAIR),
            _tuning.CONTRIBUTION_ROWS,
            order,
            first_reasons,
        ),
    )
