"""The path from a fitted model and the user's rows to what the explainers take."""

from dataclasses import replace

from scipy import sparse
from sklearn.base import is_classifier

from sklearn_pear._checks import check_option
from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._estimators._classifier import PearClassifier
from sklearn_pear._estimators._regressor import PearRegressor
from sklearn_pear._explaining._reading import ColumnUses, check_can_predict, records_as_frame
from sklearn_pear._explaining._reference_rows import AFTER_A_SAMPLER, Background, is_resampled
from sklearn_pear._explaining._routes import (
    find_obstacle,
    predicts_the_same,
    through_network,
    through_predict,
)
from sklearn_pear._explaining._subject import ExplanationSubject, NoBackground
from sklearn_pear._tables._containers import as_table, check_dense_size
from sklearn_pear._typing import Model, TableLike
from sklearn_pear._wrappers._unwrap import Chain, is_affine_scaler, unwrap
from sklearn_pear.explainers._function import CLASS_OUTPUTS

SPACES = ("input", "network")
OUTPUTS = (*CLASS_OUTPUTS, "prediction", "log")


def prepare(
    estimator: Model,
    X: TableLike,
    output: str = "probability",
    background: TableLike | Background | None = None,
    space: str = "input",
) -> ExplanationSubject:
    """Check the arguments of `explain`, and reach the model by one of the two routes.

    The route through the network is taken if it is open, and else the one through `predict`. Either
    counts only if it gives the estimator's own predictions on X.
    """
    if isinstance(background, Background):
        return prepare(estimator, X, output, background.rows, space).against(background.chosen)
    check_option("output", output, OUTPUTS)
    check_option("space", space, SPACES)
    check_can_predict(estimator)

    chain = unwrap(estimator)
    lacks_background = background is None and is_resampled(chain)
    X = records_as_frame(chain, X)
    background = None if background is None else records_as_frame(chain, background)
    if space == "network":
        X = chain.transform(X)
        background = None if background is None else chain.transform(background)
        chain = Chain([], chain.final)
    output = _resolve_output(output, chain)
    table = as_table(X)
    if sparse.issparse(table):
        check_dense_size(table.shape)
    uses = ColumnUses(chain, table)

    model = fitted_model(chain.final)
    obstacle = find_obstacle(chain, uses, output)
    if model and not obstacle:
        subject = through_network(model, chain, uses, X, output, background)
        if lacks_background:
            subject = replace(subject, objection=NoBackground(AFTER_A_SAMPLER))
        is_bare = type(chain.estimator) in (PearClassifier, PearRegressor)
        if is_bare or predicts_the_same(subject, chain.estimator):
            return subject

    name = type(chain.estimator).__name__
    obstacle = obstacle or f"{name}, which changes its output"
    subject = through_predict(obstacle, chain, uses, X, output, background)
    if lacks_background:
        raise NoBackground(AFTER_A_SAMPLER)
    if predicts_the_same(subject, chain.estimator):
        return subject
    raise ValueError(
        f"{name} gives other predictions when it is asked about the same rows again, so no "
        "explanation would describe it. It may be random, look at the other rows of a batch, or "
        "read the index or the order of a column's categories."
    )


def _resolve_output(output: str, chain: Chain) -> str:
    """For a regressor, the default of every caller, "probability", stands for the prediction."""
    if is_classifier(chain.final):
        check_option("A classifier's output", output, CLASS_OUTPUTS)
        return output
    if output == "probability":
        return "prediction"
    check_option("A regressor's output", output, ("prediction", "log"))
    model = fitted_model(chain.final)
    # Behind a non-linear target transform, as for any other model, only the predictions can tell.
    is_affine = all(map(is_affine_scaler, chain.target_steps))
    if output == "log" and model and is_affine and not model.task.has_log_link:
        raise ValueError(
            "output='log' needs a loss with a log link, which is 'poisson', 'gamma' or 'tweedie'; "
            f"got loss={chain.final.get_params().get('loss')!r}. Use output='prediction'."
        )
    return output
