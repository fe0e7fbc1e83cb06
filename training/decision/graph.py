"""Tier 3 as an ONNX graph that holds only what was trained.

The base weights stay in the hub's own file, which the graph points into. It adds the trained
change and rounds the sum, and ONNX Runtime does that once, as it loads.
"""

import numpy as np
from onnx import ModelProto, TensorProto
from torch import Tensor, nn

from ..graph import MICROSOFT, Floats, HubGraph, balance_of, steps_of
from ..networks import KEPT_PREFIX, SMOOTHING
from ..samples import Samples, array
from .base import WEIGHTS_FILE, base_file
from .network import GAIN, HEADS, NORM_EPSILON, Adapted, Decider, Layer

# How much of the difference between channels moves from inputs to weights.
MOVED = 0.6


class DeciderGraph(HubGraph):
    """What the graphs for a CPU and for a GPU have in common."""

    def __init__(self, decider: Decider) -> None:
        super().__init__(base_file(WEIGHTS_FILE))
        self.decider = decider
        self.names = {id(value): KEPT_PREFIX + name for name, value in decider.named_parameters()}

    def trained(self, value: Tensor) -> str:
        return self.op("Cast", self.names[id(value)], to=TensorProto.FLOAT)

    def merged(self, matrix: Adapted) -> str:
        terms = self.trained(matrix.up), self.trained(matrix.down), self.base(matrix.source)
        return self.op("Gemm", *terms, alpha=GAIN)

    def columns(self, weights: str, start: int, count: int) -> str:
        bounds = self.integers(start), self.integers(start + count)
        return self.op("Slice", weights, *bounds, self.integers(1))

    def layers(self) -> list[tuple[Layer, list[str]]]:
        """Every third layer has one pair of rotation tables, and the others share another."""
        layers = self.decider.blocks()
        tables = [[self.constant(array(t)) for t in (layer.cos, layer.sin)] for layer in layers[:2]]
        return [(layer, tables[index % 3 > 0]) for index, layer in enumerate(layers)]

    def attend(self, query: str, key: str, value: str, tables: list[str]) -> str:
        first = self.integers(0)
        query, key = (
            self.op("RotaryEmbedding", part, first, *tables, num_heads=HEADS, domain=MICROSOFT)
            for part in (query, key)
        )
        return self.op("MultiHeadAttention", query, key, value, num_heads=HEADS, domain=MICROSOFT)

    def with_head(self, normed: str) -> ModelProto:
        head = self.decider.head
        logits = self.op("MatMul", normed, self.op("Transpose", self.trained(head.weight)))
        logits = self.op("Add", logits, self.trained(head.bias))
        channels, pads = self.op("Transpose", logits, perm=[0, 2, 1]), [SMOOTHING // 2] * 2
        means = self.op("AveragePool", channels, kernel_shape=[SMOOTHING], pads=pads)
        return self.model("tier3", [], self.op("Transpose", means, perm=[0, 2, 1]))


class Int8Graph(DeciderGraph):
    def __init__(self, decider: Decider, samples: Samples) -> None:
        super().__init__(decider)
        self.samples = samples
        # Kept under their own names, for the GPU's graph and so that training can go on.
        for value in decider.parameters():
            self.constant(array(value), np.float16, self.names[id(value)])

    def norm(self, states: str, layer: nn.Module, balance: Floats | float = 1.0) -> str:
        if not isinstance(layer, nn.LayerNorm):
            return self.op("Div", states, self.constant(balance))
        weight = self.op("Div", self.trained(layer.weight), self.constant(balance))
        return self.op("LayerNormalization", states, weight, epsilon=NORM_EPSILON)

    def balance(self, matrix: Adapted, sample: Floats) -> Floats:
        return balance_of(sample, array(matrix.merged()).T, MOVED)

    def products(
        self, value: str, sample: Floats, matrix: Adapted, balance: Floats, parts: int = 1
    ) -> list[str]:
        """`value` and `sample` have been divided by `balance`. The result is in equal `parts`."""
        steps = steps_of(array(matrix.merged()).T * balance[:, None])
        balanced = self.op("Mul", self.merged(matrix), self.constant(balance))
        zeros = self.constant(np.zeros_like(steps), np.int8)
        codes = self.op("QuantizeLinear", balanced, self.constant(steps), zeros, axis=0)
        codes, quantised = self.op("Transpose", codes), self.quantise_like(value, sample)
        size = len(steps) // parts
        return [
            self.coded_product(quantised, self.columns(codes, at, size), steps[at : at + size])
            for at in range(0, len(steps), size)
        ]

    def project(self, value: str, norm: nn.Module, matrix: Adapted, parts: int) -> list[str]:
        sample = self.samples[matrix]
        balance = self.balance(matrix, sample)
        balanced = self.norm(value, norm, balance)
        return self.products(balanced, sample / balance, matrix, balance, parts)

    def project_by_token(self, value: str, matrix: Adapted) -> str:
        """Some tokens are hundreds of times larger here than others, so each gets its own scale."""
        sample = self.samples[matrix]
        balance = self.balance(matrix, sample / np.abs(sample).max(axis=1, keepdims=True))
        balanced = self.op("Mul", value, self.constant(1 / balance))
        sizes = self.op("ReduceMax", self.op("Abs", balanced), self.integers(2))
        sizes = self.op("Max", sizes, self.constant(1e-6))
        unit_range = np.array([-1, -1, 1, 1], np.float32)
        [product] = self.products(self.op("Div", balanced, sizes), unit_range, matrix, balance)
        return self.op("Mul", product, sizes)

    def layer(self, states: str, layer: Layer, tables: list[str]) -> str:
        query, key, value = self.project(states, layer.mix_norm, layer.qkv, 3)
        mixed = self.attend(query, key, value, tables)
        states = self.op("Add", states, self.project_by_token(mixed, layer.mix))
        value, gate = self.project(states, layer.widen_norm, layer.widen, 2)
        wide = self.op("Mul", self.op("Gelu", value), gate)
        return self.op("Add", states, self.project_by_token(wide, layer.narrow))

    def build(self) -> ModelProto:
        decider = self.decider
        states = self.norm(self.op("Gather", self.base(decider.TABLE), "ids"), decider.norm)
        for layer, tables in self.layers():
            states = self.layer(states, layer, tables)
        return self.with_head(self.norm(states, decider.head_norm))
