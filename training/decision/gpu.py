"""Tier 3 in fp16, for ONNX Runtime's CUDA provider. It borrows model.onnx's trained tensors."""

from dataclasses import dataclass

import numpy as np
import torch
from onnx import GraphProto, ModelProto, TensorProto
from torch import Tensor, nn

from ..graph import MICROSOFT
from ..networks import KEPT_PREFIX
from .graph import DeciderGraph
from .network import HEAD_WIDTH, HEADS, NORM_EPSILON, Adapted, Decider, Layer

FP16, FP32 = TensorProto.FLOAT16, TensorProto.FLOAT
# A step stays in fp32 unless fp16 could hold four times the largest value that it was seen to have.
LARGEST_IN_FP16 = float(np.finfo(np.float16).max) / 4
# ONNX Runtime 1.31 has CUDA kernels for these at opset 20, in both precisions. The backend lets
# nothing fall back to the CPU, so any other operator would stop it.
CUDA_OPERATORS = {
    "": {
        "Add",
        "AveragePool",
        "Cast",
        "Gather",
        "Gelu",
        "LayerNormalization",
        "MatMul",
        "Mul",
        "Transpose",
    },
    MICROSOFT: {"MultiHeadAttention", "RotaryEmbedding", "SkipLayerNormalization"},
}
# The CPU provider marks what it adds where it has no kernel for fp16: casts, and Gelu's formula.
CPU_CAST, CPU_GELU = "InsertedPrecisionFreeCast", "_inlfunc_Gelu"

Peaks = dict[nn.Module, float]


def with_trained(gpu: bytes, model: bytes) -> bytes:
    """The whole graph, as the backend makes it. Protobuf merges messages that are concatenated."""
    tensors = ModelProto.FromString(model).graph.initializer
    trained = [tensor for tensor in tensors if tensor.name.startswith(KEPT_PREFIX)]
    return gpu + ModelProto(graph=GraphProto(initializer=trained)).SerializeToString()


def faults(folded: GraphProto) -> list[str]:
    """What CUDA might not run, and work on weights that would be done again for each batch."""
    constants = {tensor.name for tensor in folded.initializer}
    found = set()
    for node in folded.node:
        if node.name.startswith(CPU_CAST) or CPU_GELU in node.output[0]:
            continue
        if node.op_type not in CUDA_OPERATORS.get(node.domain, ()):
            found.add(f"{node.op_type} is not known to run on CUDA")
        elif constants.issuperset(node.input):
            found.add(f"{node.op_type} of constants was not folded")
    return sorted(found)


def measure_peaks(decider: Decider, ids: Tensor) -> Peaks:
    """For each norm and matrix, the largest value that it takes, works with or gives."""
    peaks: Peaks = {}
    attending = {layer.qkv for layer in decider.blocks()}

    def note(module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        values = [inputs[0], output]
        if isinstance(module, nn.LayerNorm):
            # Older releases of CUDA's SkipLayerNormalization sum the squares in fp16.
            values.append(inputs[0].square().mean(dim=-1))
        if module in attending:
            # No query and key have a product above that of their lengths, however they are rotated.
            query, key, _ = output.view(-1, 3, HEADS, HEAD_WIDTH).norm(dim=-1).amax(dim=0)
            values.append(query * key)
        peaks[module] = max(peaks.get(module, 0), *(float(it.abs().max()) for it in values))

    steps = [module for module in decider.modules() if isinstance(module, nn.LayerNorm | Adapted)]
    hooks = [step.register_forward_hook(note) for step in steps]
    for part in ids.split(16):
        decider(part)
    for hook in hooks:
        hook.remove()
    return peaks


def odd_windows(ids: Tensor, vocabulary: int, rng: np.random.Generator) -> Tensor:
    """In the frames of `ids`, what no corpus has: random tokens, or one token throughout."""
    odd = ids.clone()
    odd[:, 1:-1] = torch.from_numpy(rng.integers(vocabulary, size=odd[:, 1:-1].shape))
    odd[::2, 2:-1] = odd[::2, 1:2]
    return odd


@dataclass(frozen=True)
class Value:
    name: str
    precision: int = FP32


class GpuGraph(DeciderGraph):
    def __init__(self, decider: Decider, peaks: Peaks) -> None:
        super().__init__(decider)
        self.peaks = peaks

    def precision(self, *steps: nn.Module) -> int:
        return FP16 if all(self.peaks[step] <= LARGEST_IN_FP16 for step in steps) else FP32

    def cast(self, value: Value, to: int) -> str:
        return value.name if value.precision == to else self.op("Cast", value.name, to=to)

    def products(self, value: str, precision: int, matrix: Adapted, parts: int = 1) -> list[str]:
        """One product for each part, which saves splitting a batch's result."""
        weights, size = self.op("Transpose", self.merged(matrix)), len(matrix.weight) // parts
        columns = (Value(self.columns(weights, part * size, size)) for part in range(parts))
        return [self.op("MatMul", value, self.cast(it, precision)) for it in columns]

    def add_and_norm(self, states: Value, update: Value, norm: nn.Module) -> tuple[Value, Value]:
        """Once the sum needs fp32 it stays so, as both terms must fit too."""
        assert isinstance(norm, nn.LayerNorm)
        precision = FP32 if FP32 in (states.precision, update.precision) else self.precision(norm)
        weight = Value(self.trained(norm.weight))
        inputs = [self.cast(it, precision) for it in (update, states, weight)]
        normed = self.op("SkipLayerNormalization", *inputs, epsilon=NORM_EPSILON, domain=MICROSOFT)
        # Its fourth output is the sum.
        self.nodes[-1].output.extend(["", "", f"{normed}.sum"])
        return Value(f"{normed}.sum", precision), Value(normed, precision)

    def attention(self, normed: Value, layer: Layer, tables: list[str]) -> Value:
        precision = self.precision(layer.qkv, layer.mix)
        query, key, value = self.products(self.cast(normed, precision), precision, layer.qkv, 3)
        mixed = self.attend(query, key, value, [self.cast(Value(it), precision) for it in tables])
        [update] = self.products(mixed, precision, layer.mix)
        return Value(update, precision)

    def feed_forward(self, normed: Value, layer: Layer) -> Value:
        precision = self.precision(layer.widen, layer.narrow)
        value, gate = self.products(self.cast(normed, precision), precision, layer.widen, 2)
        wide = self.op("Mul", self.op("Gelu", value), gate)
        [update] = self.products(wide, precision, layer.narrow)
        return Value(update, precision)

    def embed(self) -> Value:
        decider, precision = self.decider, self.precision(self.decider.norm)
        words = self.op("Gather", self.cast(Value(self.base(decider.TABLE)), precision), "ids")
        weight = self.cast(Value(self.trained(decider.norm.weight)), precision)
        return Value(self.op("LayerNormalization", words, weight, epsilon=NORM_EPSILON), precision)

    def build(self) -> ModelProto:
        # The first layer has no norm before its attention.
        states = normed = self.embed()
        next_norms = [*(it.mix_norm for it in self.decider.blocks()[1:]), self.decider.head_norm]
        for (layer, tables), next_norm in zip(self.layers(), next_norms, strict=True):
            update = self.attention(normed, layer, tables)
            states, normed = self.add_and_norm(states, update, layer.widen_norm)
            states, normed = self.add_and_norm(states, self.feed_forward(normed, layer), next_norm)
        return self.with_head(self.cast(normed, FP32))
