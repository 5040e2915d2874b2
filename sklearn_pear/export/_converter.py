"""Teaches skl2onnx the two estimators, so that it can convert a Pipeline that ends in one."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from sklearn.calibration import CalibratedClassifierCV

from sklearn_pear._devices import cpu_by_default
from sklearn_pear._estimators._classifier import PearClassifier
from sklearn_pear._estimators._regressor import PearRegressor
from sklearn_pear._tables._inference import EMPTY, NUMBER
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._typing import Model
from sklearn_pear._wrappers._unwrap import ThresholdWrapper, fitted_models, members
from sklearn_pear.export._columns import CODE, Column, describe_columns
from sklearn_pear.export._graph import OPSETS, Graph
from sklearn_pear.export._network import NetworkNodes
from sklearn_pear.export._outputs import plain_labels, serve
from sklearn_pear.export._supported import exportable_models

if TYPE_CHECKING:
    from skl2onnx.common._container import ModelComponentContainer
    from skl2onnx.common._topology import Operator, Scope


def register_converters() -> None:
    """Does nothing without skl2onnx, which cannot be imported beside scikit-learn 1.10."""
    try:
        from skl2onnx import update_registered_converter
    except ImportError:
        return
    options = {
        "zipmap": [True, False, "columns"],
        "output_class_labels": [False, True],
        "nocl": [False, True],
        "raw_scores": [False, True],  # without it, a calibrator would get probabilities
    }
    update_registered_converter(PearRegressor, "PearRegressor", _set_types, _convert)
    update_registered_converter(
        PearClassifier, "PearClassifier", _set_types, _convert, options=options
    )


def _set_types(operator: "Operator") -> None:
    from skl2onnx.common import data_types

    is_double = isinstance(operator.inputs[0].type, data_types.DoubleTensorType)
    task = exportable_models(operator.raw_operator)[0].task
    if task.is_classifier:
        options = operator.scope_inst.get_options(operator.raw_operator, {"zipmap": True})
        is_double = is_double and options["zipmap"] is not True  # ZipMap takes only float32
    float_type = data_types.DoubleTensorType if is_double else data_types.FloatTensorType
    operator.outputs[-1].type = float_type([None, task.n_outputs])
    if task.is_classifier:
        is_text = plain_labels(task.labels).dtype == object
        label_type = data_types.StringTensorType if is_text else data_types.Int64TensorType
        operator.outputs[0].type = label_type([None])


def _convert(scope: "Scope", operator: "Operator", container: "ModelComponentContainer") -> None:
    if container.target_opset < OPSETS[""]:
        raise ValueError(
            f"A Pear estimator needs target_opset={OPSETS['']} or more; got "
            f"{container.target_opset}."
        )
    estimator = operator.raw_operator
    for other in scope.operators.values():
        _check_wrapper(other.raw_operator, estimator)
    (model,) = exportable_models(estimator)
    graph = Graph(scope.get_unique_variable_name("pear") + "/", has_label_encoder=False)
    columns = _split(graph, operator.input_full_names, model.inputs)
    with cpu_by_default():
        scores = NetworkNodes(graph, model, columns).scores()
    values, choice = serve(graph, estimator, [scores])
    if choice:
        labels = plain_labels(model.task.labels)
        if labels.dtype != object:
            labels = labels.astype(np.int64)  # skl2onnx knows only integers and text
        graph("Gather", labels, choice, output=operator.outputs[0].full_name)
        if container.get_options(estimator, {"raw_scores": False})["raw_scores"]:
            values = scores
            if len(labels) == 2:  # minus and plus the decision function
                values = graph("MatMul", scores, np.array([[1.0, -1.0], [-1.0, 1.0]]))
    result = operator.outputs[-1]
    element_type = result.type.to_onnx_type().tensor_type.elem_type
    graph("Cast", values, to=element_type, output=result.full_name)

    for constant in graph.constants:
        container.add_node("Constant", [], [constant.name], value=constant)
    for node in graph.nodes:
        read = graph.onnx.helper.get_attribute_value
        container.add_node(
            node.op_type,
            list(node.input),
            list(node.output),
            op_domain=node.domain,
            op_version=OPSETS[node.domain],
            **{each.name: read(each) for each in node.attribute},
        )


def _check_wrapper(wrapper: Model, estimator: Model) -> None:
    """Refuse what skl2onnx would silently get wrong around the estimator."""
    if not isinstance(wrapper, CalibratedClassifierCV | ThresholdWrapper):
        return
    if not any(each is estimator for each in fitted_models(wrapper)):
        return
    if not isinstance(wrapper, CalibratedClassifierCV):
        problem = f"drops the cut-off of a {type(wrapper).__name__}"
    elif wrapper.method != "sigmoid":
        problem = f"does not reproduce a calibration with method={wrapper.method!r}"
    elif not all(_is_plain_member(member, wrapper) for member, _ in members(wrapper)):
        problem = "reproduces a calibration only of a bare Pear estimator that saw every class"
    else:
        return
    raise ValueError(
        f"skl2onnx {problem}. Fit the Pear estimator on the raw table, with no steps before it, "
        "and use sklearn_pear.export.to_onnx, which takes calibrators and cut-offs."
    )


def _is_plain_member(member: Model, calibrator: CalibratedClassifierCV) -> bool:
    return type(member) is PearClassifier and len(member.classes_) == len(calibrator.classes_)


def _split(graph: Graph, names: list[str], inputs: Inputs) -> list[Column]:
    """The model's columns, each named after its part of skl2onnx's numeric inputs, `names`."""
    columns = describe_columns([inputs], [])
    for column in columns:
        if column.kind not in (NUMBER, CODE, EMPTY):
            raise ValueError(
                f"skl2onnx hands the last step only numbers, but its column {column.name!r} is of "
                f"kind {column.kind!r}. Encode it in an earlier step, or fit the Pear estimator on "
                "the raw table and use sklearn_pear.export.to_onnx."
            )
    matrix = graph("Concat", *(graph.cast(name, np.float64) for name in names), axis=1)
    return [replace(each, name=graph.columns(matrix, [j])) for j, each in enumerate(columns)]
