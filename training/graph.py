"""Builds ONNX graphs, with matrix products in int8."""

import itertools
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import numpy.typing as npt
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

Floats = npt.NDArray[np.float32]

# Without VNNI, ONNX Runtime adds pairs of products in 16 bits, which 8-bit weights overflow.
LARGEST_WEIGHT = 63


@dataclass(frozen=True)
class Quantised:
    """A uint8 value, and the constants that turn it back into floats."""

    name: str
    scale: str
    zero: str


class Graph:
    # Shared, because a branch sees its parent's names.
    numbers: ClassVar["itertools.count[int]"] = itertools.count()

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: npt.ArrayLike, dtype: npt.DTypeLike = np.float32) -> str:
        name = f"c{next(self.numbers)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def op(self, kind: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"v{next(self.numbers)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def quantise(self, value: str, low: float, high: float) -> Quantised:
        """With a fixed scale, so that a verdict doesn't depend on the rest of its batch."""
        step = (max(high, 0) - min(low, 0)) / 255
        scale, zero = self.constant(step), self.constant(round(-min(low, 0) / step), np.uint8)
        return Quantised(self.op("QuantizeLinear", value, scale, zero), scale, zero)

    def product(self, value: Quantised, weights: Floats) -> str:
        """`value @ weights`. ONNX Runtime fuses these nodes into one int8 kernel on a CPU."""
        steps = np.abs(weights).max(axis=0) / LARGEST_WEIGHT
        codes = self.constant(np.round(weights / steps), np.int8)
        zeros = self.constant(np.zeros_like(steps), np.int8)
        return self.op(
            "MatMul",
            self.op("DequantizeLinear", value.name, value.scale, value.zero),
            self.op("DequantizeLinear", codes, self.constant(steps), zeros, axis=1),
        )

    def finish(self, name: str, inputs: list[ValueInfoProto], output: str) -> GraphProto:
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, ["rows", "tokens"])
        return helper.make_graph(self.nodes, name, inputs, [result], self.constants)
