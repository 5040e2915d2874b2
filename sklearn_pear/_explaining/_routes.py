"""The two routes to a model: through a Pear network, or through the estimator's own `predict`.

The first is exact, has gradients, and groups the network's inputs by the user's columns. The second
works for any model, on one number for each of the user's columns.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from sklearn.calibration import CalibratedClassifierCV
from torch import Tensor, nn
from torch.nn.functional import pad

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._explaining._codec import Codec
from sklearn_pear._explaining._probing import PROBED_ROWS, merge_alike_levels, snap_codes
from sklearn_pear._explaining._reading import ColumnUses
from sklearn_pear._explaining._reference_rows import (
    network_reference,
    reference_of_codes,
    saved_background,
)
from sklearn_pear._explaining._subject import ExplanationSubject, NoBackground, NoGradient
from sklearn_pear._tables._containers import as_table, copy_of, count_rows, take_rows
from sklearn_pear._tables._inputs import synthetic_rows
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear._typing import Model, TableLike
from sklearn_pear._wrappers._unwrap import Chain, classifies, is_affine_scaler
from sklearn_pear.explainers._function import BLOCK_ELEMENTS
from sklearn_pear.explainers._model import Link, Perceptron, PlainModel, as_staged
from sklearn_pear.nn._network import ACTIVATIONS, Network
from sklearn_pear.nn._tasks import Classification, Regression, Task

# Trees return probabilities of exactly 0, whose log-odds would be infinite.
SMALLEST_FOR_LOG_ODDS = 1e-15
CHECKED_ROWS = 2000  # enough to meet a rare level, and cheap beside any explanation
BATCH_ROWS = 256  # other than the estimator's own batch, on purpose
TOLERANCE = 1e-4  # a model in float32 rounds differently from batch to batch


def find_obstacle(chain: Chain, uses: ColumnUses, output: str) -> str | None:
    """What closes the route through the network, in words for an error. None if it is open."""
    if isinstance(chain.final, CalibratedClassifierCV):
        return "the calibrator of a CalibratedClassifierCV"
    model = fitted_model(chain.final)
    if model is None:
        return f"{type(chain.final).__name__}, which is not a Pear network"
    if uses.obstacle:
        return uses.obstacle
    if not all(map(is_affine_scaler, chain.target_steps)):
        return "the non-linear target transform of a TransformedTargetRegressor"
    if uses.has_unlike_encodings(model.inputs.encoder):
        return "steps that encode one column in two unlike ways"
    task = _served_task(model, chain)
    # With a constant added after the link, the scores are no logarithms.
    if output == "log" and isinstance(task, Regression) and np.any(task.link.shift):
        return "the logarithm of a target that a TransformedTargetRegressor shifts"
    return None


def through_network(
    model: FittedModel,
    chain: Chain,
    uses: ColumnUses,
    X: TableLike,
    output: str,
    background: TableLike | None,
) -> ExplanationSubject:
    """The steps run once, and the explainers work on the inputs of `model`, the last step's."""
    encoder = model.inputs.encoder
    dtype, device = model.serving_format()
    matrix = model.inputs.read(chain.final_table(X))
    layout = uses.layout_of(encoder)
    # The explainers get only the columns that reach the network.
    columns, column = np.unique(layout.column, return_inverse=True)
    rows = None if background is None else chain.final_table(background)
    reference, objection = network_reference(model, replace(layout, column=column), rows)

    task = _served_task(model, chain)
    is_on_cpu = device.type == "cpu"
    function_for = partial(
        task.function,
        as_staged(model.module),
        points_per_call=1024 if is_on_cpu else 2**16,
        perceptron=_perceptron(model.module, dtype) if is_on_cpu else None,
        may_sample_background=background is not None,
    )
    return ExplanationSubject(
        X=X,
        encode=lambda rows: torch.from_numpy(encoder.transform(matrix[rows])).to(device, dtype),
        task=task,
        output=output,
        function_for=function_for,
        reference=reference,
        columns=columns,
        readers=uses.readers,
        objection=objection,
    )


def through_predict(
    obstacle: str,
    chain: Chain,
    uses: ColumnUses,
    X: TableLike,
    output: str,
    background: TableLike | None,
) -> ExplanationSubject:
    """The explainers work on a `Codec`'s numbers, which become a table again for each call."""
    no_gradient = _no_gradient_message(obstacle, chain.final)
    rows = saved_background(chain, as_table(X)) if background is None else background
    if rows is None:
        raise NoBackground(no_gradient)
    codec = Codec(X, rows, uses)
    scores_of = _score_function(chain, codec, output)

    def predict(points: np.ndarray) -> np.ndarray:
        return scores_of(codec.decode(points))

    def scores(points: Tensor) -> Tensor:
        if points.requires_grad:
            raise NoGradient(no_gradient)
        with synthetic_rows():
            return torch.tensor(predict(points.numpy()), device="cpu")

    # These rows are real, so the model may warn of them.
    n_outputs = predict(codec.background[:PROBED_ROWS]).shape[1]
    snap_codes(codec, predict)
    merge_alike_levels(codec, chain, predict)
    encoded = torch.from_numpy(codec.matrix[codec.n_background :])

    task: Task
    if classifies(chain.estimator):
        task = Classification(np.asarray(chain.estimator.classes_))
    else:
        link = Link(np.zeros(n_outputs), np.ones(n_outputs), growth=float(output == "log"))
        task = Regression(link)
    function_for = partial(
        task.function,
        PlainModel(scores),
        points_per_call=min(2**15, max(1, BLOCK_ELEMENTS // encoded.shape[1])),
        may_sample_background=background is not None,
    )
    return ExplanationSubject(
        X=X,
        encode=lambda rows: encoded[rows],
        task=task,
        output=output,
        function_for=function_for,
        reference=reference_of_codes(codec),
        columns=np.arange(encoded.shape[1]),
        readers=uses.readers,
        objection=NoGradient(no_gradient),
    )


def predicts_the_same(subject: ExplanationSubject, estimator: Model) -> bool:
    """Whether the function that will be explained gives the estimator's own output on the rows."""
    n_rows = min(subject.n_rows, CHECKED_ROWS)
    # The first row goes alone, which shows up a model that looks at the rest of its batch.
    borders = [0, *range(1, n_rows, BATCH_ROWS), n_rows]
    parts = [slice(start, stop) for start, stop in pairwise(borders)]
    with torch.no_grad():
        scores = torch.cat([subject.model(subject.encode(part)) for part in parts])
    rows = take_rows(subject.X, slice(n_rows))
    return _is_served(estimator, rows, subject.task, scores.cpu().double().numpy())


def _is_served(estimator: Model, rows: TableLike, task: Task, scores: np.ndarray) -> bool:
    """Whether the scores stand for the estimator's output on these rows, up to rounding."""
    predict = estimator.predict_proba if classifies(estimator) else estimator.predict
    served = np.asarray(predict(copy_of(rows)), dtype=np.float64)
    ours = task.serve(scores)
    if served.size != ours.size:
        return False
    served = served.reshape(ours.shape)
    size = 1.0 if task.is_classifier else served.std(axis=0) + np.abs(served).max(axis=0) / 10
    return bool(np.isclose(ours, served, rtol=0, atol=TOLERANCE * size, equal_nan=True).all())


def _served_task(model: FittedModel, chain: Chain) -> Task:
    """The model's task, with a link that also undoes the scalers of the target."""
    if not (chain.target_steps and isinstance(model.task, Regression)):
        return model.task
    link = model.task.link
    ends = np.array([link.shift, link.shift + link.scale])
    for step in filter(is_affine_scaler, reversed(chain.target_steps)):
        ends = np.asarray(step.inverse_transform(ends))
    return Regression(replace(link, shift=ends[0], scale=ends[1] - ends[0]))


@torch.no_grad()
def _perceptron(module: nn.Module, dtype: torch.dtype) -> Perceptron | None:
    """None for a user's own module."""
    if not isinstance(module, Network):
        return None
    weights = [layer.get_parameter("weight").detach().to(dtype) for layer in module.layers]
    biases = [layer.get_parameter("bias").detach().to(dtype)[:, None] for layer in module.layers]
    path = module.path_by_unit(dtype)
    path = weights[0].new_zeros(module.sizes[-1], module.n_read) if path is None else path.detach()
    # The first layer does not read the last units, which are the main effects.
    first = pad(weights[0], (0, path.shape[1] - module.n_read))
    if len(weights) == 1:
        return Perceptron(path + first, biases[0], [])
    if not weights[-1].any():
        return Perceptron(path, biases[-1], [])
    activations = [ACTIVATIONS[module.activation]] * (len(weights) - 1)
    if module.is_capped:  # a ReLU with a ceiling
        hidden = list(module.layers)[:-1]
        ceilings = [layer.get_buffer("ceiling").to(dtype)[:, None] for layer in hidden]
        activations = [
            partial(torch.clamp_, min=torch.zeros_like(top), max=top) for top in ceilings
        ]
    layers = list(zip(activations, weights[1:], biases[1:], strict=True))
    return Perceptron(torch.cat([first, path]), pad(biases[0], (0, 0, 0, len(path))), layers)


@synthetic_rows()  # `predicts_the_same` lets the model warn of X, and once is enough
def _score_function(chain: Chain, codec: Codec, output: str) -> Callable[[TableLike], np.ndarray]:
    """From a table like the user's to scores, (rows, outputs). A classifier's are logits."""
    estimator = chain.estimator
    name = type(estimator).__name__
    if not classifies(estimator):
        return partial(_predictions, estimator, output)
    # A Pear network's own logits lose no digits, but a subclass may serve something else.
    if model := fitted_model(chain.final):
        rows = take_rows(codec.original, slice(CHECKED_ROWS))
        if _is_served(estimator, rows, model.task, model.scores(chain.final_table(rows))):
            return lambda rows: model.scores(chain.final_table(rows))
    # The classes of a multilabel model may look like any others, but its prediction does not.
    if np.size(estimator.predict(codec.decode(codec.matrix[:1]))) > 1:
        raise ValueError(
            f"{name} predicts several labels per row; explain one label's model, such as one of "
            "its estimators_."
        )
    if not hasattr(estimator, "predict_proba"):
        raise ValueError(
            f"{name} has no predict_proba to explain. Wrap it in CalibratedClassifierCV."
        )
    if output == "logit":
        raise ValueError(
            f"output='logit' is a Pear network's raw score, which {name} does not serve. "
            "Use output='log_odds' or 'probability'."
        )
    floor = SMALLEST_FOR_LOG_ODDS if output == "log_odds" else np.finfo(np.float64).tiny
    return lambda rows: np.log(np.maximum(estimator.predict_proba(rows), floor, dtype=np.float64))


def _predictions(regressor: Model, output: str, rows: TableLike) -> np.ndarray:
    found = np.asarray(regressor.predict(rows), dtype=np.float64).reshape(count_rows(rows), -1)
    if output != "log":
        return found
    if (found <= 0).any():
        raise ValueError(
            f"output='log' needs predictions above zero, but {type(regressor).__name__} gave "
            f"{found.min():g}. Use output='prediction', or a model with a log link."
        )
    return np.log(found)


def _no_gradient_message(obstacle: str, final: Model) -> str:
    """What stands between the user's columns and a network, and what to do about it."""
    remedy = "Use 'lime' or 'shap' with background=, such as 100 training rows"
    if fitted_model(final):
        remedy += ", or space='network' to explain the last step on its own inputs"
    elif isinstance(final, CalibratedClassifierCV):
        remedy += ", or explain the model before calibration"
    return f"Neither gradients nor the saved reference can pass through {obstacle}. {remedy}."
