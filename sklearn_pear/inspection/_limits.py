"""Size limits, checked before a call does any long work."""

from collections.abc import Iterable

from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator

from sklearn_pear._estimators._base import BasePear, fitted_model
from sklearn_pear._explaining._reading import ColumnUses
from sklearn_pear._explaining._routes import find_obstacle
from sklearn_pear._tables._containers import as_table, check_dense_size
from sklearn_pear._typing import Estimator, Model, Table, TableLike
from sklearn_pear._wrappers._unwrap import parts, unwrap
from sklearn_pear.explainers._base import Explainer


def check_limits(
    estimator: Model,
    X: TableLike,
    explainers: Iterable[Explainer],
    *,
    makes_dense: bool = False,
    n_added: int = 0,
) -> None:
    """Raise for a table that the estimator, fitted or not, or one of the explainers will refuse.

    A caller says whether it `makes_dense` all of X itself, and how many columns it adds.
    """
    table = as_table(X)
    n_rows, n_columns = table.shape
    inside = _all_parts(estimator)
    has_network = any(isinstance(part, BasePear) for part in inside)
    has_steps = any(hasattr(part, "steps") for part in inside)
    if sparse.issparse(table) and (makes_dense or (has_network and not has_steps)):
        check_dense_size((n_rows, n_columns + n_added))
    width = n_columns + n_added
    if has_network and any(isinstance(part, SelectorMixin | ColumnTransformer) for part in inside):
        width = _count_columns_in_use(estimator, table)
    for explainer in explainers:
        explainer._check_width(width)


def _all_parts(estimator: Estimator) -> list[Estimator]:
    """The estimator and all that is inside it, also in a FrozenEstimator."""
    found = list(parts(estimator).values()) if hasattr(estimator, "get_params") else [estimator]
    frozen = [part.estimator for part in found if isinstance(part, FrozenEstimator)]
    return found + [inner for part in frozen for inner in _all_parts(part)]


def _count_columns_in_use(estimator: Model, table: Table) -> int:
    """A network is explained only in the columns that reach it. Before a fit, none is known to."""
    if not hasattr(estimator, "n_features_in_"):
        return 0
    chain = unwrap(estimator)
    uses = ColumnUses(chain, table)
    model = fitted_model(chain.final)
    if not model or find_obstacle(chain, uses, "prediction"):
        return table.shape[1]
    return len(set(uses.layout_of(model.inputs.encoder).column))
