"""Bagged histogram boosting, which starts from the additive model and stops on held-out rows.

scikit-learn's boosting takes no starting scores. So the trees come in stages, and each stage is
fitted to the working response of Newton's method, -gradient / curvature, with the curvature as its
weight (as in iteratively reweighted least squares).

A bag starts from only a fraction of the additive model. From all of it, trees would miss
interactions, since they find those by first splitting on the columns' main effects.

The trees know nothing of monotonic constraints, which the network keeps by itself. Constrained
trees could never take back what the start gave a column, where its effect is weaker than average.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor

from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._teaching._additive import Additive
from sklearn_pear._teaching._bins import Bins
from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear._teaching._products import Products
from sklearn_pear.nn._tasks import Regression

N_BAGS = (2, 5)  # one bag loses several percent on a sharp table
ONE_BAG_ROWS = 50_000  # but not past these rows, where a second would only double the time
BAGGED_ROWS = 10_000  # the bags are this over the rows and over the scores
BAGGED_COUNTS = 30_000  # likewise under a log link, where a bag depends much on the rows it omits
# Of the additive model, for the first and the last bag. Some tables suit a small fraction and some
# a large one, and bags that differ average better.
START_FRACTIONS = (0.1, 0.7)

STAGE_ROUNDS = (8, 12, 20, 30, 50, 75, 100)  # short at first, while Newton's step is far off
MAX_TREES = 600  # of a bag; each score adds a tree to every round
# After a stage that gains too small a fraction of the held-out loss, the next and longer one is not
# worth it. Many held-out rows bear out a small gain, so that is this over the root of their number.
GAIN_TIMES_ROOT = 0.5
LEAST_GAIN = (0.002, 0.02)
# A stage that loses less than this fraction of that gain is kept, since a mean of bags overfits
# later than one bag.
TOLERATED_LOSS = 0.5
COARSE_STAGES = 3  # what later ones gain is fine detail, which a network learns slowly

LEARNING_RATE = 0.3  # with the penalties below, half of it gains nothing for twice the trees
CLASS_LEAF_PENALTY = 2  # L2, against the summed curvature of a leaf's rows
LEAF_PENALTY = 8  # in a regression, where that is about the number of rows
# A tree's size follows the rows, within limits. It also grows from stage to stage, since a noisy
# table, which stops early, needs small trees, and a sharp one large trees.
ROWS_PER_LEAF = 150
N_LEAVES = (12, 96)
LEAVES_PER_STAGE = 20
LEAST_ROWS_IN_LEAF = 3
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

Stage = list[HistGradientBoostingRegressor]  # one for each score
Show = Callable[[str], None]  # tells the user which step has begun


@dataclass(frozen=True)
class Boosting:
    products: Products
    bags: list["Bag"]
    fold_of_bag: np.ndarray
    constant: np.ndarray
    n_stages: int
    fold_scores: np.ndarray  # (bags, rows, scores) after those stages
    late_gain: float  # the fraction of the held-out loss that they take away after COARSE_STAGES

    @classmethod
    def fit(
        cls,
        inputs: Inputs,
        additive: Additive,
        by_fold: np.ndarray,
        folds: TeacherFolds,
        rng: np.random.Generator,
        show: Show,
    ) -> "Boosting | None":
        """None where the rows are too few to split.

        `by_fold` are the scores (folds, rows, scores) of each fold's additive model.
        """
        fold_of_bag = np.arange(count_bags(folds)) % len(by_fold)
        if not folds.validation.any() or not all(_varies(folds, fold) for fold in fold_of_bag):
            return None
        own = folds.is_own
        constant = folds.objective.constant(folds.targets[own], folds.weights[own])
        columns, products = _choose_columns(inputs, additive, folds, rng)
        n_extra = len(products.terms)
        columns = np.append(columns, folds.matrix.shape[1] + np.arange(n_extra))
        n_levels = np.pad(inputs.encoder.n_levels, (0, n_extra))
        folds = replace(folds, matrix=products.append_to(folds.matrix))
        bags = []
        fractions = np.linspace(*START_FRACTIONS, len(fold_of_bag))
        fractions += np.mean(START_FRACTIONS) - fractions.mean()  # a single bag takes the middle
        for fold, fraction in zip(fold_of_bag, fractions, strict=True):
            start = constant + fraction * (by_fold[fold] - constant)
            bags.append(Bag(folds, ~folds.held_out[fold], start, n_levels, columns, rng))
        weights = folds.weights * folds.validation[fold_of_bag]
        losses, fold_scores = _grow(bags, weights, rng, show)
        late_gain = 1 - losses[-1] / (losses[:COARSE_STAGES][-1] or 1)
        return cls(products, bags, fold_of_bag, constant, len(losses), fold_scores, late_gain)

    def scores(self, matrix: np.ndarray, additive_scores: np.ndarray) -> np.ndarray:
        """The mean of the bags."""
        additions = []
        for chunk in np.array_split(matrix, 1 + matrix.size // CHUNK_CELLS):
            extended = self.products.append_to(chunk)
            by_bag = [bag.additions(extended, self.n_stages) for bag in self.bags]
            additions.append(np.mean(by_bag, axis=0))
        start = self.constant + np.mean(START_FRACTIONS) * (additive_scores - self.constant)
        return start + np.vstack(additions)


def count_bags(folds: TeacherFolds) -> int:
    """Few rows need more bags to be steady, and can afford them."""
    if len(folds.rows) > ONE_BAG_ROWS:
        return 1
    rows = BAGGED_COUNTS if folds.objective.task.has_log_link else BAGGED_ROWS
    affordable = rows / (len(folds.rows) * folds.objective.n_scores)
    return int(np.clip(round(affordable), *N_BAGS))


def _varies(folds: TeacherFolds, fold: int | np.integer) -> bool:
    targets = folds.targets[~folds.held_out[fold]]
    return bool((targets != targets[:1]).any())


def _choose_columns(
    inputs: Inputs, additive: Additive, folds: TeacherFolds, rng: np.random.Generator
) -> tuple[np.ndarray, Products]:
    """The columns of the table that the trees read, and the products that they get as well."""
    rows = rng.permutation(len(folds.rows))[:SAMPLE_ROWS]
    matrix = folds.matrix[rows]
    column = inputs.encoder.layout.column
    variances = additive.variances(matrix)
    by_variance = np.argsort(-variances, kind="stable")
    varies = inputs.statistics["std"] > 0
    gradients, _ = additive.objective.derivatives(additive.scores(matrix), folds.targets[rows])
    gradients = gradients * folds.weights[rows, None]
    principal = np.linalg.eigh(gradients.T @ gradients)[1][:, -1]  # of several scores
    units = np.unique(folds.units[rows], return_inverse=True)[1]
    candidates = by_variance[varies[by_variance]]
    products = Products.find(inputs, matrix, gradients @ principal, units, candidates)
    if matrix.shape[1] <= WIDE_COLUMNS:
        return np.arange(matrix.shape[1]), products
    by_column = np.bincount(column, variances)
    order = np.argsort(-by_column, kind="stable")
    n_needed = 1 + np.searchsorted(np.cumsum(by_column[order]), NEEDED_VARIANCE * by_column.sum())
    largest = order[: np.clip(KEPT_PER_NEEDED * n_needed, *KEPT_COLUMNS)]
    return np.union1d(largest, products.columns), products


def _grow(
    bags: list["Bag"], weights: np.ndarray, rng: np.random.Generator, show: Show
) -> tuple[list[float], np.ndarray]:
    """Add stages while the validation rows gain. Gives each kept stage's loss, and the last scores.

    `weights` (bags, rows) are zero but on validation rows. Bags that trail the additive model go
    on too: they start from a fraction of it, so their first stages only catch up.
    """
    objective = bags[0].objective
    held_out = np.nonzero(weights)
    targets = bags[0].folds.targets[held_out[1]]
    least_gain = np.clip(GAIN_TIMES_ROOT / len(targets) ** 0.5, *LEAST_GAIN)
    losses: list[float] = []
    for n_stages, n_rounds in enumerate(STAGE_ROUNDS, start=1):
        show(f"boosting, stage {n_stages} of at most {len(STAGE_ROUNDS)}")
        scores = np.array([bag.grow(n_rounds, rng) for bag in bags])
        loss = float(weights[held_out] @ objective.losses(scores[held_out], targets))
        before = losses[-1] if losses else np.inf
        if not losses or loss < (1 + TOLERATED_LOSS * least_gain) * before:
            losses.append(loss)
            kept = scores
        has_room = sum(STAGE_ROUNDS[:n_stages]) * objective.n_scores < MAX_TREES
        if not (has_room and loss < (1 - least_gain) * before):
            break
    return losses, kept


class Bag:
    """Boosting on the `training` rows of one fold, from the scores `start`.

    `n_levels` goes by column, and the trees read only `columns`.
    """

    def __init__(
        self,
        folds: TeacherFolds,
        training: np.ndarray,
        start: np.ndarray,
        n_levels: np.ndarray,
        columns: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.objective = folds.objective
        self.folds = folds
        self.training = training
        self.bins, self.table = Bins.fit(folds, training, n_levels, columns, rng)
        self.scores = start  # of all rows of the folds, after the stages so far
        self.stages: list[Stage] = []
        self.far_groups = None
        task = folds.objective.task
        if isinstance(task, Regression) and (knee := task.link.knee):
            errors = (folds.targets - start)[training]
            weights = folds.weights[training]
            seed = int(rng.integers(2**31))
            self.far_groups = FarGroups.fit(self.table[training], errors, weights, knee, seed)
            self.scores = start + self.far_groups.offsets(self.table)

    def grow(self, n_rounds: int, rng: np.random.Generator) -> np.ndarray:
        """Add a stage, and give the new scores of all rows of the folds."""
        X = self.table[self.training]
        stage = []
        for y, weights in zip(*self._working_responses(rng), strict=True):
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

    def _working_responses(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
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

    def _step_of(self, stage: Stage, binned: np.ndarray) -> np.ndarray:
        return self.objective.tempered(np.column_stack([model.predict(binned) for model in stage]))

    def _make_model(self, n_rounds: int, rng: np.random.Generator) -> HistGradientBoostingRegressor:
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
        cls, X: np.ndarray, y: np.ndarray, weights: np.ndarray, knee: float, seed: int
    ) -> "FarGroups":
        excess = y - y.clip(-knee, knee)
        tree = DecisionTreeRegressor(
            max_leaf_nodes=FAR_LEAVES,
            min_samples_leaf=LEAST_ROWS_IN_LEAF,
            min_impurity_decrease=FAR_LEAST_GAIN * excess.var(axis=0).mean(),
            random_state=seed,
        )
        leaves = tree.fit(X, excess, weights).apply(X)
        medians = np.zeros((leaves.max() + 1, y.shape[1]))
        for leaf in np.unique(leaves):
            rows = leaves == leaf
            medians[leaf] = np.quantile(
                excess[rows], 0.5, axis=0, weights=weights[rows], method="inverted_cdf"
            )
        return cls(tree, medians)

    def offsets(self, X: np.ndarray) -> np.ndarray:
        return self.medians[self.tree.apply(X)]
