"""The classifier."""

from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from sklearn_pear._devices import Device
from sklearn_pear._estimators._base import BasePear
from sklearn_pear._rows._containers import ClassWeight, PerRow
from sklearn_pear._tables._column_arguments import Columns, Signs
from sklearn_pear._tables._text import NUMBER_CURE, are_amounts, stripped, warn_of_near_duplicates
from sklearn_pear._training._settings import OwnModule, Sizes
from sklearn_pear._training._user_callbacks import Entries
from sklearn_pear._typing import Estimator, Label, Seed, TableLike
from sklearn_pear.explainers._registry import Explainers
from sklearn_pear.nn._tasks import Classification, Task

# More text labels than this that all read as numbers are a measurement, not classes.
MAX_NUMERIC_TEXT_LABELS = 100


class PearClassifier(ClassifierMixin, BasePear):
    """A neural classifier trained so that its explainers agree.

    The method is PEAR (Schwarzschild et al., arXiv 2303.13299). By default a first phase fits the
    task. A second rescales each column's effect, by factors from 1/2 to 2, to minimise
    ``(1 - lambda) * cost + lambda * consensus``. The cost is the share by which the expected loss
    rises, plus penalties on the change in the effects.

    The whole network trains on ``(1 - lambda) * cross-entropy + lambda * consensus`` instead with
    ``recipe="paper"``, ``keep_effects=False``, another `scaling`, your own module or explainer, and
    in `partial_fit`.

    Parameters
    ----------
    consensus_lambda : float, default=0.5
        The weight of the consensus term, in [0, 1]. 0 trains a plain network and computes no
        explanation. 1 ignores the target, and warns.
    consensus_mu : float, default=0.5
        The weight of Spearman against Pearson correlation in that term, in [0, 1].
    explainers : "auto" or sequence of str or Explainer, default="auto"
        "auto" trains two pairs to agree: Grad with IntGrad, and LIME with SHAP. It is the first
        pair alone for the paper's recipe, and past 300 columns or 3,000 columns and levels. Else
        name two or more of "grad", "smoothgrad", "intgrad", "grad_x_input", "intgrad_x_input",
        "lime", "lime_centered" and "shap", or pass objects.
    keep_effects : "auto", bool or list of str or int, default="auto"
        True trains agreement in a second phase, which only rescales effects. Columns in a list keep
        their main effects exactly. False trains the whole network, which may erase columns.
        "auto" is False for the paper's recipe, else True.
    consensus_focus : {"auto", "all", "top"}, default="auto"
        "all" trains the order of all columns. "top" mostly trains the riskiest rows' leading
        reasons: the four largest contributions towards `reasons_for`, and the first most of all, in
        the third of the rows nearest to it. "auto" trains both where both pairs are trained.
    reasons_for : "auto" or label, default="auto"
        The class that must be explained. "auto" is the rarer of two, or each row's predicted
        class among more.
    explained_output : {"auto", "log_odds", "probability", "logit"}, default="auto"
        The output that the loss explains. "auto" is the probability for a pair with LIME or SHAP,
        as people run them, and the log-odds for any other.
    teacher : "auto", None or estimator, default="auto"
        The model that the network is distilled from, on real rows and on mixtures of them.
        "auto" is a smooth additive model and boosting, or None for the paper's recipe, your own
        module and `partial_fit`. None trains on y alone. An estimator is cloned and fitted on your
        table, or used as it is inside a ``FrozenEstimator``.
    monotonic_cst : dict or array-like of int, default=None
        By column name, or one value per column: 1 if the probability of ``classes_[1]`` may never
        fall as the column rises, -1 if it may never rise, and 0 for no constraint. The column may
        hold numbers, dates, booleans, an ordered pandas category or a polars ``Enum``.
    hidden_layer_sizes : tuple of int or "auto", default="auto"
        The widths of the hidden layers.
    activation : {"relu", "tanh", "logistic", "identity"}, default="relu"
        Their activation. "relu" trains fastest.
    module : torch.nn.Module or callable, default=None
        Your own network instead: an instance, which is copied, or a callable
        ``(n_inputs, n_outputs)``. It returns one logit per class.
    scaling : {"auto", "standard", "minmax", None}, default="auto"
        How numeric columns are scaled. With "auto" the built-in network also learns a curve for
        each column, and your own module gets standard scaling. With any other value there are no
        curves to rescale, so the whole network trains on the consensus term.
    categorical_features : "auto" or list of str or int, default="auto"
        Text, category and boolean columns of a frame are always categorical. Names or positions
        add columns of numeric codes, or of text that looks like numbers or dates.
    background_size : int, default=100
        Synthetic rows that the model saves for SHAP to compare with. With 0, the mean serves. The
        default grows to at most 1,000 where 100 rows would miss the mean prediction.
    max_epochs : int or "auto", default="auto"
        The most passes over the data in the first phase, which fits the task.
    batch_size : int or "auto", default="auto"
        Real rows per step; -1 takes all. A teacher adds mixed ones.
    lr : float or "auto", default="auto"
        AdamW's peak learning rate.
    weight_decay : float or "auto", default="auto"
        AdamW's decay of the hidden layers, or of all of your own module.
    early_stopping : bool or "auto", default="auto"
        Keep the epoch with the lowest loss on `X_val`, or else on a tenth of the rows (at most
        10,000). "auto" does so where there is an `X_val` or no teacher.
    recipe : {"default", "paper"}, default="default"
        What each "auto" stands for, and how the loss is computed. See :mod:`sklearn_pear.paper`.
    class_weight : dict or "balanced", default=None
        Weighs each class in the loss, and nowhere else.
    callbacks : list of skorch callbacks, default=None
        Copies of them run in the first phase. An ``LRScheduler`` replaces the built-in schedule.
    device : str, default="cpu"
        "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU where there is one.
    warm_start : bool, default=False
        Let `fit` go on from the earlier fit, with its scaling and categories. The background is
        renewed if the rows resemble those of the first fit, and is otherwise kept.
    random_state : int, RandomState or None, default=None
        Fixes everything. No global generator is ever used, so None is new each time.
    verbose : bool or int, default=0
        Show each stage of a fit, and a progress bar over the epochs.

    Attributes
    ----------
    net_ : skorch.NeuralNet
        The trained net. Its criterion is :class:`~sklearn_pear.nn.ConsensusLoss`, and it takes
        scaled and encoded rows.
    history_ : skorch.history.History
        One dict per epoch, with ``task_loss``, ``consensus_loss`` and their blend
        ``train_loss``; the same with ``valid_`` where rows are held out. ``consensus_loss`` is
        NaN in a phase that fits only the task.
    n_iter_ : int
        Epochs run, in both phases.
    classes_ : ndarray
        The labels, sorted.
    feature_importances_ : ndarray of shape (columns,)
        Each column's share of the mean absolute SHAP value for the classes' probabilities, or with
        over ten classes for the predicted one.
        It is computed in the fit, from the training rows.
    n_features_in_ : int
        Columns of X.
    feature_names_in_ : ndarray of str
        Their names, if X was a frame.

    See Also
    --------
    sklearn_pear.model_selection.ConsensusSearchCV : Chooses `consensus_lambda`.
    sklearn_pear.explain : Explains the fitted model.
    sklearn_pear.report.make_report : Writes a report for a reviewer.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn_pear import PearClassifier
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> model = PearClassifier(consensus_lambda=0.5, random_state=0).fit(X, y)
    >>> model.predict(X[:3])
    array([0, 0, 0])
    """

    classes_: np.ndarray

    def __init__(
        self,
        consensus_lambda: float = 0.5,
        *,
        consensus_mu: float = 0.5,
        explainers: Explainers = "auto",
        keep_effects: bool | Columns = "auto",
        consensus_focus: str = "auto",
        reasons_for: Label = "auto",
        explained_output: str = "auto",
        teacher: Estimator | str | None = "auto",
        monotonic_cst: Signs | None = None,
        hidden_layer_sizes: Sizes = "auto",
        activation: str = "relu",
        module: OwnModule | None = None,
        scaling: str | None = "auto",
        categorical_features: Columns = "auto",
        background_size: int = 100,
        max_epochs: int | str = "auto",
        batch_size: int | str = "auto",
        lr: float | str = "auto",
        weight_decay: float | str = "auto",
        early_stopping: bool | str = "auto",
        recipe: str = "default",
        class_weight: ClassWeight = None,
        callbacks: Entries = None,
        device: Device = "cpu",
        warm_start: bool = False,
        random_state: Seed = None,
        verbose: bool | int = 0,
    ) -> None:
        self.consensus_lambda = consensus_lambda
        self.consensus_mu = consensus_mu
        self.explainers = explainers
        self.keep_effects = keep_effects
        self.consensus_focus = consensus_focus
        self.reasons_for = reasons_for
        self.explained_output = explained_output
        self.teacher = teacher
        self.monotonic_cst = monotonic_cst
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.module = module
        self.scaling = scaling
        self.categorical_features = categorical_features
        self.background_size = background_size
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.lr = lr
        self.weight_decay = weight_decay
        self.early_stopping = early_stopping
        self.recipe = recipe
        self.class_weight = class_weight
        self.callbacks = callbacks
        self.device = device
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose

    def partial_fit(
        self,
        X: TableLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: PerRow = None,
    ) -> Self:
        """Make one pass over a chunk of rows, at a constant rate.

        The first chunk fixes the scaling, the categories and the background.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (rows, columns)
            The chunk.
        y : array-like
            Its target.
        classes : array-like, default=None
            Every label that any chunk may hold. The first call needs it.
        sample_weight : array-like of shape (rows,), default=None
            As in `fit`.

        Returns
        -------
        self
            The fitted estimator.
        """
        if classes is None and not self.__sklearn_is_fitted__():
            raise ValueError("classes must be passed on the first call to partial_fit; got None.")
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' would differ from chunk to chunk. Pass a dict, for "
                "example from sklearn.utils.compute_class_weight."
            )
        if classes is not None and self.__sklearn_is_fitted__():
            given = np.unique(np.asarray(classes)).tolist()
            known = self.classes_.tolist()
            if given != known:
                raise ValueError(f"classes must stay {known}; got {given}.")
        return self._fit(X, y, sample_weight=sample_weight, is_stream=True, classes=classes)

    def predict(self, X: TableLike) -> np.ndarray:
        """Predict the most probable label.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (rows, columns)
            Rows with the columns seen in `fit`.

        Returns
        -------
        ndarray of shape (rows,)
            Labels from `classes_`.
        """
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Predict the probability of each class.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (rows, columns)
            Rows with the columns seen in `fit`.

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes_`.
        """
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: TableLike) -> np.ndarray:
        """Predict the log-probability of each class, finite even for a confident row.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (rows, columns)
            Rows with the columns seen in `fit`.

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes_`.
        """
        return log_softmax(self._scores(X), axis=1)

    def decision_function(self, X: TableLike) -> np.ndarray:
        """Compute the network's raw scores.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (rows, columns)
            Rows with the columns seen in `fit`.

        Returns
        -------
        ndarray of shape (rows,) or (rows, classes)
            The log-odds of ``classes_[1]`` for two classes, else one logit per class.
        """
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def _read_target(self, y: np.ndarray) -> np.ndarray:
        y = column_or_1d(y, warn=True)
        if y.dtype == object and not all(isinstance(label, str) for label in pd.unique(y)):
            kinds = sorted({type(label).__name__ for label in y})
            raise ValueError(
                f"Unknown label type: labels must be all text or all numbers; got {kinds}."
            )
        if y.dtype.kind == "f" and np.isinf(y).any():
            raise ValueError(f"y contains infinity in row {np.isinf(y).argmax()}.")
        if y.dtype.kind != "S":
            check_classification_targets(y)
        return y

    def _new_task(
        self, y: np.ndarray, weights: np.ndarray | None, classes: ArrayLike | None
    ) -> Task:
        classes = np.unique(y if classes is None else np.asarray(classes))
        _check_classes(classes)
        return Classification(classes)


def _check_classes(classes: np.ndarray) -> None:
    if len(classes) < 2:
        raise ValueError(f"y needs two classes or more; got one class, {classes.tolist()}.")
    if (
        classes.dtype.kind in "OU"
        and are_amounts(stripped(classes)).sum() > MAX_NUMERIC_TEXT_LABELS
    ):
        raise ValueError(
            f"y holds numbers as text, such as {classes[:3].tolist()}. {NUMBER_CURE}, and use "
            "PearRegressor for a measurement."
        )
    warn_of_near_duplicates("y", classes)
