"""Collects the nodes of an ONNX graph."""

from typing import Any

import numpy as np

OPSETS, IR_VERSION = {"": 18, "ai.onnx.ml": 4}, 9


class Graph:
    def __init__(self, taken: list[str]) -> None:
        """`taken` holds the names of the inputs, which are the user's."""
        try:
            import onnx
        except ImportError as error:
            raise ImportError("to_onnx needs onnx: pip install 'sklearn-pear[onnx]'.") from error
        self.onnx, self.prefix = onnx, "/" * (1 + max(name.count("/") for name in taken))
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Add a node. An input is the name of a value, or else a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = output or f"{self.prefix}{operator}{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, names, [output], **attributes))
        return output

    def tensor(self, values: Any, name: str = "") -> Any:
        return self.onnx.numpy_helper.from_array(np.asarray(values), name)

    def type_of(self, dtype: Any) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def value(self, name: str, dtype: Any, *shape: int) -> Any:
        return self.onnx.helper.make_tensor_value_info(name, self.type_of(dtype), ["rows", *shape])

    def finish(self, inputs: list[Any], outputs: list[Any], metadata: dict[str, str]) -> Any:
        helper = self.onnx.helper
        model = helper.make_model(
            helper.make_graph(self.nodes, "sklearn_pear", inputs, outputs, self.constants),
            opset_imports=[helper.make_opsetid(*each) for each in OPSETS.items()],
            ir_version=IR_VERSION,
            producer_name="sklearn_pear",
        )
        helper.set_model_props(model, metadata)
        return model

    def _constant(self, values: Any) -> str:
        self.constants.append(self.tensor(values, f"{self.prefix}constant{len(self.constants)}"))
        return self.constants[-1].name


def integers(values: list[int]) -> np.ndarray:
    return np.array(values, dtype=np.int64)
