"""Serve a fitted model with onnxruntime alone. This needs the `onnx` extra.

Where skl2onnx is installed, importing this package registers both estimators with it.
"""

from sklearn_pear.export import _converter
from sklearn_pear.export._columns import onnx_inputs
from sklearn_pear.export._to_onnx import to_onnx

__all__ = ["onnx_inputs", "to_onnx"]

_converter.register_converters()
