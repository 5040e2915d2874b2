"""Bagged histogram boosting, which starts from the additive model and stops on held-out rows.

scikit-learn's boosting takes no starting scores. So the trees come in stages, and each stage is
fitted to the working response of Newton's method, -gradient / curvature, with the curvature as its
weight (as in iteratively reweighted least squares).

A bag starts from only a fraction of the additive model. From all of it, trees would miss
interactions, since they find those by first splitting on the columns' main effects.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor

from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._teaching._additive import Additive
from sklearn_pear._teaching._bins import Bins
from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear._teaching._objective import Objective
from sklearn_pear._teaching._products import Products
from sklearn_pear.nn._tasks import Regression

N_BAGS = (2, 5)  # one bag loses several percent on a sharp table
BAGGED_ROWS = 10_000  # the bags are this over the rows and over the scores
BAGGED_COUNTS = 30_000  # likewise under a log link, where a bag depends much on the rows it omits
# Of the additive model, for the first and the last bag. Some tables suit a small fraction and some
# a large one, and bags that differ average better.
START_FRACTIONS = (0.1, 0.7)

STAGE_ROUNDS = (8, 12, 20, 30, 50, 75, 100)  # short at first, while Newton's step is far off
MAX_TREES = 600  # of a bag; each score adds a tree to every round
# Of the held-out loss. After a stage that gains less, the next and longer one is not worth it.
LEAST_GAIN = 0.02
# A stage that loses less than this is kept, since a mean of bags overfits later than one bag.
TOLERATED_LOSS = 0.01
# Bags that trail the additive model go on only if a little of them improves it, by this z-score.
LEAST_Z = 1
TRIAL_WEIGHT = 0.1  # the weight of the bags in that test

LEARNING_RATE = 0.3  # with the penalties below, half of it gains nothing for twice the trees
CLASS_LEAF_PENALTY = 2  # L2, against the summed curvature of a leaf's rows
LEAF_PENALTY = 8  # in a regression, where that is about the number of rows
# A tree's size follows the rows, within limits. It also grows from stage to stage, since a noisy
# table, which stops early, needs small trees, and a sharp one large trees.
ROWS_PER_LEAF = 150
N_LEAVES = (8, 96)
LEAVES_PER_STAGE = 20
LEAST_ROWS_IN_LEAF = 5
COLUMN_FRACTION = 0.7  # tried at each split, so that the trees differ
LEAST_CURVATURE = 0.02  # of the mean, so that a confident mistake asks for no endless step
TIE_BREAK = 1e-6  # of the scaled target

# On a wider table, trees read only the columns in products and those with the largest main effects:
# four for each that is needed to reach 95% of the effects' variance, within these limits.
WIDE_COLUMNS = 100
NEEDED_VARIANCE = 0.95
KEPT_PER_NEEDED = 4
KEPT_COLUMNS = (40, 200)
SAMPLE_ROWS = 4000  # on which effects and products are measured
CHUNK_CELLS = 2**18  # rows that stay in the CPU's cache from one tree to the next

# The tree of FarGroups is small, and splits only where it explains this fraction of the variance.
FAR_LEAVES = 16
FAR_LEAST_GAIN = 0.01


@dataclass(frozen=True)
class Boosting:
    products: Products
    bags: list["Bag"]
    fold_of_bag: np.ndarray
    constant: np.ndarray
    n_stages: int
    fold_scores: np.ndarray  # (bags, rows, scores) after those stages

    @classmethod
    def fit(
        cls,
        inputs: Inputs,
        additive: Additive,
        by_fold: np.ndarray,
        folds: TeacherFolds,
        signs: np.ndarray,
        rng: np.random.Generator,
    ) -> "Boosting | None":
        """None where the rows are too few to split.

        `by_fold` are the scores (folds, rows, scores) of each fold's additive model, and `signs`
        are the columns' monotonic constraints.
        """
        objective = additive.objective
        fold_of_bag = np.arange(count_bags(len(folds.rows), objective)) % len(by_fold)
        if not folds.validation.any() or not all(_varies(folds, fold) for fold in fold_of_bag):
            return None
        constant = objective.constant(folds.targets[folds.is_own], folds.weights[folds.is_own])
        columns, products = _choose_columns(inputs, additive, folds, signs, rng)
        n_extra = len(products.terms)
        columns = np.append(columns, len(signs) + np.arange(n_extra))
        n_levels = np.pad(inputs.encoder.n_levels, (0, n_extra))
        signs = np.pad(signs, (0, n_extra))
        folds = replace(folds, matrix=products.append_to(folds.matrix))
        bags = []
        fractions = np.linspace(*START_FRACTIONS, len(fold_of_bag))
        for fold, fraction in zip(fold_of_bag, fractions, strict=True):
            start = constant + fraction * (by_fold[fold] - constant)
            training = ~folds.held_out[fold]
            bags.append(Bag(objective, folds, training, start, n_levels, signs, columns, rng))
        weights = folds.weights * folds.validation[fold_of_bag]
        n_stages, fold_scores = _grow(bags, by_fold[fold_of_bag], weights, rng)
        return cls(products, bags, fold_of_bag, constant, n_stages, fold_scores)

    def scores(self, matrix: np.ndarray, additive_scores: np.ndarray) -> np.ndarray:
        """The mean of the bags."""
        additions = []
        for chunk in np.array_split(matrix, 1 + matrix.size // CHUNK_CELLS):
            extended = self.products.append_to(chunk)
            by_bag = [bag.additions(extended, self.n_stages) for bag in self.bags]
            additions.append(np.mean(by_bag, axis=0))
        start = self.constant + np.mean(START_FRACTIONS) * (additive_scores - self.constant)
        return start + np.vstack(additions)


def count_bags(n_rows: int, objective: Objective) -> int:
    """Few rows need more bags to be steady, and can afford them."""
    rows = BAGGED_COUNTS if objective.task.has_log_link else BAGGED_ROWS
    affordable = rows / (n_rows * objective.n_scores)
    return int(np.clip(round(affordable), *N_BAGS))


def _varies(folds: TeacherFolds, fold: int | np.integer) -> bool:
    targets = folds.targets[~folds.held_out[fold]]
    return bool((targets != targets[:1]).any())


def _choose_columns(
    inputs: Inputs,
    additive: Additive,
    folds: TeacherFolds,
    signs: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Products]:
    """The columns of the table that the trees read, and the products that they get as well."""
    rows = rng.permutation(len(folds.rows))[:SAMPLE_ROWS]
    matrix = folds.matrix[rows]
    column = inputs.encoder.layout.column
    variances = additive.variances(matrix)
    by_variance = np.argsort(-variances, kind="stable")
    # A product would not obey a monotonic constraint.
    is_free = (inputs.statistics["std"] > 0) & (signs[column] == 0)
    gradients, _ = additive.objective.derivatives(additive.scores(matrix), folds.targets[rows])
    gradients = gradients * folds.weights[rows, None]
    principal = np.linalg.eigh(gradients.T @ gradients)[1][:, -1]  # of several scores
    products = Products.find(
        inputs, matrix, gradients @ principal, by_variance[is_free[by_variance]]
    )
    if len(signs) <= WIDE_COLUMNS:
        return np.arange(len(signs)), products
    by_column = np.bincount(column, variances)
    order = np.argsort(-by_column, kind="stable")
    n_needed = 1 + np.searchsorted(np.cumsum(by_column[order]), NEEDED_VARIANCE * by_column.sum())
    largest = order[: np.clip(KEPT_PER_NEEDED * n_needed, *KEPT_COLUMNS)]
    return np.union1d(largest, products.columns), products


def _grow(
    bags: list["Bag"], additive: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> tuple[int, np.ndarray]:
    """Add stages while the validation rows gain. Gives the number to keep, and the scores then.

    `additive` are the scores to beat, and `weights` (bags, rows) are zero but on validation rows.
    """
    objective = bags[0].objective
    held_out = np.nonzero(weights)
    targets = bags[0].folds.targets[held_out[1]]
    baseline = additive[held_out]

    def losses(scores: np.ndarray) -> np.ndarray:
        return weights[held_out] * objective.losses(scores, targets)

    def adds_something(scores: np.ndarray) -> bool:
        if objective.task.quantile is not None:
            return True  # its trees see only the signs of the errors, and so start slowly
        # Young bags are a shrunken additive model, so the part along that model is projected out.
        centred = baseline - baseline.mean(axis=0)
        novel = scores - baseline
        novel -= centred * np.vdot(centred, novel) / (np.vdot(centred, centred) or 1)
        gains = losses(baseline) - losses(baseline + TRIAL_WEIGHT * novel)
        return bool(gains.sum() > LEAST_Z * np.linalg.norm(gains))

    lowest = np.inf
    kept = 0, additive
    for n_stages, n_rounds in enumerate(STAGE_ROUNDS, start=1):
        scores = np.array([bag.grow(n_rounds, rng) for bag in bags])
        loss = losses(scores[held_out]).sum()
        if n_stages == 1 or loss < (1 + TOLERATED_LOSS) * lowest:
            kept = n_stages, scores
        is_promising = loss < losses(baseline).sum() or adds_something(scores[held_out])
        has_room = sum(STAGE_ROUNDS[:n_stages]) * objective.n_scores < MAX_TREES
        if not (is_promising and has_room and loss < (1 - LEAST_GAIN) * lowest):
            break
        lowest = loss
    return kept


class Bag:
    """Boosting on the `training` rows of one fold, from the scores `start`.

    `n_levels` and `signs` go by column, and the trees read only `columns`.
    """

    def __init__(
        self,
        objective: Objective,
        folds: TeacherFolds,
        training: np.ndarray,
        start: np.ndarray,
        n_levels: np.ndarray,
        signs: np.ndarray,
        columns: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.objective = objective
        self.folds = folds
        self.training = training
        task = objective.task
        soft = task.soften(folds.targets)
        self.bins, self.table = Bins.fit(folds, training, soft, n_levels, columns, rng)
        self.signs = self.bins.signs(signs)  # of the binned table's columns
        self.scores = start  # of all rows of the folds, after the stages so far
        self.stages: list[list[Any]] = []  # each has a model for each score
        self.far_groups = None
        if isinstance(task, Regression) and task.link.knee:
            errors = (folds.targets - start)[training]
            weights = folds.weights[training]
            self.far_groups = FarGroups.fit(
                self.table[training], errors, weights, task.link.knee, self.signs, rng
            )
            self.scores = start + self.far_groups.offsets(self.table)

    def grow(self, n_rounds: int, rng: np.random.Generator) -> np.ndarray:
        """Add a stage, and give the new scores of all rows of the folds."""
        X = self.table[self.training]
        stage = []
        for y, weights in zip(*self._steps(rng), strict=True):
            model = self._make_model(n_rounds, rng)
            stage.append(model.fit(X, y, weights if np.ptp(weights) else None))
        self.stages.append(stage)
        self.scores = self.scores + self._step_of(stage, self.table)
        return self.scores

    def additions(self, matrix: np.ndarray, n_stages: int) -> np.ndarray:
        """What the first stages add to the starting scores."""
        binned = self.bins(matrix)
        total = np.sum([self._step_of(stage, binned) for stage in self.stages[:n_stages]], axis=0)
        return total if self.far_groups is None else total + self.far_groups.offsets(binned)

    def _steps(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """What each score's trees learn, and its weights: (scores, rows)."""
        scores = self.scores[self.training]
        targets = self.folds.targets[self.training]
        weights = self.folds.weights[self.training, None]
        task = self.objective.task
        if task.quantile is not None:
            # A row at the prediction pulls like one above it, so from many ties no tree would move.
            errors = targets - scores + TIE_BREAK * rng.uniform(-1, 1, scores.shape)
            return errors.T, np.broadcast_to(weights, errors.shape).T
        gradients, curvatures = self.objective.derivatives(scores, targets)
        mean = curvatures.mean(axis=0)
        curvatures = np.maximum(curvatures, LEAST_CURVATURE * mean)
        # A regression's loss has no natural unit against the leaves' penalty.
        unit = 1 if task.is_classifier else mean
        return (-gradients / curvatures).T, (weights * curvatures / unit).T

    def _step_of(self, stage: list[Any], binned: np.ndarray) -> np.ndarray:
        return self.objective.tempered(np.column_stack([model.predict(binned) for model in stage]))

    def _make_model(self, n_rounds: int, rng: np.random.Generator) -> Any:
        task = self.objective.task
        n_leaves = np.clip(len(self.folds.rows) // ROWS_PER_LEAF, *N_LEAVES)
        n_leaves = min(n_leaves, LEAVES_PER_STAGE * (len(self.stages) + 1))
        return HistGradientBoostingRegressor(
            "squared_error" if task.quantile is None else "quantile",
            quantile=task.quantile,
            learning_rate=LEARNING_RATE,
            max_iter=n_rounds,
            max_leaf_nodes=int(n_leaves),
            min_samples_leaf=LEAST_ROWS_IN_LEAF,
            l2_regularization=CLASS_LEAF_PENALTY if task.is_classifier else LEAF_PENALTY,
            max_features=COLUMN_FRACTION,
            monotonic_cst=self.signs if self.signs.any() else None,
            max_bins=self.bins.n_bins,
            early_stopping=False,
            random_state=int(rng.integers(2**31)),
        )


@dataclass(frozen=True)
class FarGroups:
    """A first step for quantile boosting: a small tree that finds groups of far targets.

    Quantile boosting sees only the signs of its errors, so it would creep towards such a group over
    hundreds of rounds, and blur its edge. A leaf gives the median of how far its rows' errors
    exceed `knee`. That is zero unless most of them do, so scattered outliers move nothing.
    """

    tree: DecisionTreeRegressor
    medians: np.ndarray  # (nodes, outputs)

    @classmethod
    def fit(
        cls,
        X: np.ndarray,
        targets: np.ndarray,
        weights: Any,
        knee: float,
        signs: np.ndarray,
        rng: np.random.Generator,
    ) -> "FarGroups":
        excess = targets - targets.clip(-knee, knee)
        # The medians would not obey a monotonic constraint, so such a column is hidden.
        readable = np.where(signs == 0, X, 0)
        tree = DecisionTreeRegressor(
            max_leaf_nodes=FAR_LEAVES,
            min_samples_leaf=LEAST_ROWS_IN_LEAF,
            min_impurity_decrease=FAR_LEAST_GAIN * excess.var(axis=0).mean(),
            random_state=int(rng.integers(2**31)),
        )
        leaves = tree.fit(readable, excess, weights).apply(readable)
        medians = np.zeros((leaves.max() + 1, targets.shape[1]))
        for leaf in np.unique(leaves):
            rows = leaves == leaf
            own_weights = None if weights is None else weights[rows]
            medians[leaf] = np.quantile(
                excess[rows], 0.5, axis=0, weights=own_weights, method="inverted_cdf"
            )
        return cls(tree, medians)

    def offsets(self, X: np.ndarray) -> np.ndarray:
        return self.medians[self.tree.apply(X)]
