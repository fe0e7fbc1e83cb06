"""Builds ONNX graphs, with matrix products in int8."""

import itertools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import numpy.typing as npt
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

Floats = npt.NDArray[np.float32]

# Without VNNI, ONNX Runtime adds pairs of products in 16 bits, which 8-bit weights overflow.
LARGEST_WEIGHT = 63
# The share of a layer's inputs that may be clipped at each end.
CLIPPED = 1e-5
MICROSOFT = "com.microsoft"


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

    def constant(
        self, value: npt.ArrayLike, dtype: npt.DTypeLike = np.float32, name: str = ""
    ) -> str:
        name = name or f"c{next(self.numbers)}"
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

    def quantise_like(self, value: str, sample: Floats) -> Quantised:
        low, high = np.quantile(sample, [CLIPPED, 1 - CLIPPED])
        return self.quantise(value, float(low), float(high))

    def product(self, value: Quantised, weights: Floats) -> str:
        steps = steps_of(weights)
        return self.coded_product(value, self.constant(np.round(weights / steps), np.int8), steps)

    def coded_product(self, value: Quantised, codes: str, steps: Floats) -> str:
        """`value @ (codes * steps)`. On a CPU, ONNX Runtime fuses this into one int8 kernel."""
        zeros = self.constant(np.zeros_like(steps), np.int8)
        return self.op(
            "MatMul",
            self.op("DequantizeLinear", value.name, value.scale, value.zero),
            self.op("DequantizeLinear", codes, self.constant(steps), zeros, axis=1),
        )

    def finish(self, name: str, inputs: list[ValueInfoProto], output: str) -> GraphProto:
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        return helper.make_graph(self.nodes, name, inputs, [result], self.constants)

    def model(self, name: str, inputs: list[ValueInfoProto], output: str) -> ModelProto:
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid(MICROSOFT, 1)]
        ids = helper.make_tensor_value_info("ids", TensorProto.INT32, ["rows", "tokens"])
        graph = self.finish(name, [ids, *inputs], self.op("Identity", output, output="scores"))
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)


class HubGraph(Graph):
    """A graph whose pretrained weights stay in the hub's safetensors file."""

    def __init__(self, weights: Path) -> None:
        super().__init__()
        self.file_name = weights.name
        with weights.open("rb") as file:
            self.index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            self.data_start = file.tell()

    def base(self, name: str) -> str:
        start, end = self.index[name]["data_offsets"]
        tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=self.index[name]["shape"])
        tensor.data_location = TensorProto.EXTERNAL
        place = {
            "location": self.file_name,
            "offset": self.data_start + start,
            "length": end - start,
        }
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self.constants.append(tensor)
        return name


def steps_of(weights: Floats) -> Floats:
    return np.abs(weights).max(axis=0) / LARGEST_WEIGHT


def balance_of(sample: Floats, weights: Floats, moved: float) -> Floats:
    """A few channels are far larger than the rest, so the share `moved` goes into the weights."""
    return (np.abs(sample).max(axis=0) + 1e-3) ** moved / np.abs(weights).max(axis=1) ** (1 - moved)
