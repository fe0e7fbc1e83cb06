"""Writes both networks as one int8 ONNX file, and checks it against PyTorch."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import GraphProto, TensorProto, helper
from torch import Tensor, nn

from .crops import Batch, anywhere, stack
from .embedding import ZERO_CODE
from .examples import load_examples
from .graph import MICROSOFT, Floats, Graph, Quantised, balance_of
from .networks import (
    HEADS,
    NORM_EPSILON,
    SMOOTHING,
    WIDTH,
    Network,
    Reader,
    Screen,
    load_reader,
    load_screen,
    smooth,
)
from .samples import Samples, array, sample_inputs
from .workspace import ROOT, arguments, update_thresholds

SAMPLE_CROPS = 256
# How much of the difference between channels moves from inputs to weights.
MOVED = 0.8
# The mean difference from PyTorch, in logits, past which an export is refused.
TOLERANCE = 0.15


def linear(
    graph: Graph, value: str, layer: nn.Linear, samples: Samples, parts: int = 1
) -> list[str]:
    """The layer without its bias, in equal `parts`."""
    weights, sample = array(layer.weight).T, samples[layer]
    balance = balance_of(sample, weights, MOVED)
    balanced = graph.op("Mul", value, graph.constant(1 / balance))
    quantised = graph.quantise_like(balanced, sample / balance)
    return [graph.product(quantised, w) for w in np.split(weights * balance[:, None], parts, 1)]


def add_bias(graph: Graph, value: str, bias: Tensor | None) -> str:
    return graph.op("Add", value, graph.constant(array(bias)))


def norm(graph: Graph, value: str, layer: nn.LayerNorm) -> str:
    weight, bias = graph.constant(array(layer.weight)), graph.constant(array(layer.bias))
    return graph.op("LayerNormalization", value, weight, bias, epsilon=NORM_EPSILON)


def head(graph: Graph, states: str, layer: nn.Linear | nn.Conv1d) -> str:
    terms = graph.op("Mul", states, graph.constant(array(layer.weight).flatten()))
    logits = graph.op("ReduceSum", terms, graph.integers(2), keepdims=0)
    return add_bias(graph, logits, layer.bias)


def screen_branch(screen: Screen, samples: Samples, codes: str, spreads: Floats) -> GraphProto:
    graph = Graph()
    # The layer norm is linear but for one factor, so the first product takes the codes as they are.
    weights = array(screen.narrow.weight * screen.norm.weight).T
    raw = Quantised(codes, graph.constant(1), graph.constant(round(ZERO_CODE), np.uint8))
    factors = graph.op("Gather", graph.constant(1 / spreads), "ids")
    states = graph.op("Mul", graph.product(raw, weights - weights.mean(axis=0)), factors)
    states = add_bias(graph, states, screen.narrow(screen.norm.bias))

    tokens = graph.integers(1)
    for layer in screen.convolutions:
        assert isinstance(layer, nn.Conv1d)
        # A convolution is one product over each token and its two neighbours.
        gap, inputs = layer.dilation[0], graph.quantise_like(states, samples[layer])
        padded = graph.op("Pad", inputs.name, graph.integers(gap, gap), inputs.zero, tokens)
        before = graph.op("Slice", padded, graph.integers(0), graph.integers(-2 * gap), tokens)
        after = graph.op("Slice", padded, graph.integers(2 * gap), graph.integers(2**31), tokens)
        taps = graph.op("Concat", before, inputs.name, after, axis=2)
        weights = array(layer.weight.permute(2, 1, 0).flatten(0, 1))
        update = graph.product(Quantised(taps, inputs.scale, inputs.zero), weights)
        states = graph.op("Add", states, graph.op("Relu", add_bias(graph, update, layer.bias)))
    return graph.finish("screen", [], head(graph, states, screen.head))


def reader_branch(reader: Reader, samples: Samples, codes: str, scales: Floats) -> GraphProto:
    graph = Graph()
    values = graph.op(
        "Sub", graph.op("Cast", codes, to=TensorProto.FLOAT), graph.constant(ZERO_CODE)
    )
    words = graph.op("Mul", values, graph.op("Gather", graph.constant(scales), "ids"))
    length = graph.op("Shape", "ids", start=1)
    positions = graph.op(
        "Slice", graph.constant(array(reader.positions)), graph.integers(0), length
    )
    states = norm(graph, graph.op("Add", words, positions), reader.norm)

    def residual(states: str, value: str, layer: nn.Linear, after: nn.LayerNorm) -> str:
        update = add_bias(graph, linear(graph, value, layer, samples)[0], layer.bias)
        return norm(graph, graph.op("Add", states, update), after)

    for layer in reader.blocks():
        qkv = [*linear(graph, states, layer.qkv, samples, 3), graph.constant(array(layer.qkv.bias))]
        attended = graph.op("MultiHeadAttention", *qkv, num_heads=HEADS, domain=MICROSOFT)
        states = residual(states, attended, layer.mix, layer.mix_norm)
        wide = add_bias(graph, linear(graph, states, layer.up, samples)[0], layer.up.bias)
        states = residual(states, graph.op("Gelu", wide), layer.down, layer.down_norm)
    return graph.finish("reader", [], head(graph, states, reader.head))


def build(work: Path, screen: Screen, reader: Reader, sample: Batch) -> onnx.ModelProto:
    """One graph, so that the networks share the table. `use_reader` chooses between them."""
    graph, stored = Graph(), np.load(work / "embedding.npz")
    table = stored["codes"][:, : WIDTH // 2] | stored["codes"][:, WIDTH // 2 :] << 4
    packed = graph.op("Gather", graph.constant(table, np.uint8), "ids")
    low = graph.op("BitwiseAnd", packed, graph.constant(15, np.uint8))
    high = graph.op("BitShift", packed, graph.constant(4, np.uint8), direction="RIGHT")
    codes = graph.op("Concat", low, high, axis=2)

    def samples_of(network: Network) -> Samples:
        return sample_inputs(network, sample.ids, (nn.Linear, nn.Conv1d))

    spreads = stored["codes"].std(axis=1, keepdims=True)
    logits = graph.op(
        "If",
        "use_reader",
        then_branch=reader_branch(reader, samples_of(reader), codes, stored["scales"]),
        else_branch=screen_branch(screen, samples_of(screen), codes, spreads),
    )
    channel = graph.integers(1)
    rows, pads = graph.op("Unsqueeze", logits, channel), [SMOOTHING // 2] * 2
    means = graph.op("AveragePool", rows, kernel_shape=[SMOOTHING], pads=pads)
    use_reader = helper.make_tensor_value_info("use_reader", TensorProto.BOOL, [])
    return graph.model("tier2", [use_reader], graph.op("Squeeze", means, channel))


def difference(model: bytes, network: Network, batch: Batch) -> float:
    session = onnxruntime.InferenceSession(model)
    ids, use_reader = batch.ids.numpy().astype(np.int32), np.array(isinstance(network, Reader))
    [scores] = session.run(None, {"ids": ids, "use_reader": use_reader})
    return float(np.abs(scores - array(smooth(network(batch.ids)))).mean())


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--to", type=Path, default=ROOT / "models/tier2", help="folder to write")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    rng = np.random.default_rng(args.seed)

    def draw(split: str) -> Batch:
        examples = load_examples(args.work, split)
        chosen = rng.choice(len(examples), SAMPLE_CROPS)
        return stack([anywhere(examples[index], 80, rng) for index in chosen])

    screen, reader = load_screen(args.work), load_reader(args.work)
    model = build(args.work, screen, reader, draw("train")).SerializeToString()
    for network in (screen, reader):
        error = difference(model, network, draw("held-out"))
        print(f"{type(network).__name__}: {error:.3f} from PyTorch")
        if error > TOLERANCE:
            raise SystemExit(f"more than {TOLERANCE}, so nothing was written")
    args.to.mkdir(parents=True, exist_ok=True)
    (args.to / "model.onnx").write_bytes(model)
    shutil.copy(args.work / "tokenizer.json", args.to)
    update_thresholds(args.to, 2)


if __name__ == "__main__":
    main()
