"""Tier 2's two networks. Each turns token ids into one logit for each token."""

from pathlib import Path

import onnx
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from .embedding import base_model_file, load_table

WIDTH = 384
HEADS = 12
NORM_EPSILON = 1e-12
LONGEST_EXCERPT = 128
SCREEN_WIDTH = 128
SCREEN_DILATIONS = (1, 2, 4, 8)
# A score is a mean over this many tokens, so that one odd token can't raise an alarm.
SMOOTHING = 5
KEPT_PREFIX = "trained."


def smooth(logits: Tensor) -> Tensor:
    means = functional.avg_pool1d(logits[:, None], SMOOTHING, 1, SMOOTHING // 2, False, False)
    return means[:, 0]


class Network(nn.Module):
    table: Tensor

    def __init__(self, work: Path) -> None:
        super().__init__()
        self.register_buffer("table", torch.from_numpy(load_table(work)), persistent=False)


class Screen(Network):
    """A few convolutions that read every token, at a fortieth of the reader's cost."""

    def __init__(self, work: Path) -> None:
        super().__init__(work)
        self.norm = nn.LayerNorm(WIDTH, NORM_EPSILON)
        self.narrow = nn.Linear(WIDTH, SCREEN_WIDTH)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(SCREEN_WIDTH, SCREEN_WIDTH, 3, padding=d, dilation=d)
            for d in SCREEN_DILATIONS
        )
        self.head = nn.Conv1d(SCREEN_WIDTH, 1, 1)

    def forward(self, ids: Tensor) -> Tensor:
        states = self.narrow(self.norm(self.table[ids]))
        if self.training:
            # Losing whole words keeps it from leaning on any one.
            states = states * (torch.rand_like(states[..., :1]) > 0.1) / 0.9
        states = functional.dropout(states, 0.15, self.training).transpose(1, 2)
        for convolution in self.convolutions:
            states = states + functional.relu(convolution(states))
        logits: Tensor = self.head(states)[:, 0]
        return logits


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.mix_norm = nn.LayerNorm(WIDTH, NORM_EPSILON)
        self.up = nn.Linear(WIDTH, 4 * WIDTH)
        self.down = nn.Linear(4 * WIDTH, WIDTH)
        self.down_norm = nn.LayerNorm(WIDTH, NORM_EPSILON)

    def forward(self, states: Tensor) -> Tensor:
        query, key, value = self.qkv(states).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        # PyTorch's fused attention is several times slower on a CPU in bf16.
        attended = (query * query.shape[-1] ** -0.5 @ key.mT).softmax(dim=-1) @ value
        states = self.mix_norm(states + self.mix(attended.transpose(1, 2).flatten(2)))
        states = self.down_norm(states + self.down(functional.gelu(self.up(states))))
        return states


class Reader(Network):
    """The first layers of a multilingual MiniLM. It reads what the screen can't clear."""

    def __init__(self, work: Path, layers: int) -> None:
        super().__init__(work)
        self.positions = nn.Parameter(torch.zeros(LONGEST_EXCERPT, WIDTH))
        self.norm = nn.LayerNorm(WIDTH, NORM_EPSILON)
        self.layers = nn.ModuleList(Layer() for _ in range(layers))
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, ids: Tensor) -> Tensor:
        states = self.norm(self.table[ids] + self.positions[: ids.shape[1]])
        states = functional.dropout(states, 0.1, self.training)
        for layer in self.layers:
            states = layer(states)
        logits: Tensor = self.head(states)[..., 0]
        return logits

    def blocks(self) -> list[Layer]:
        return [layer for layer in self.layers if isinstance(layer, Layer)]

    def load_base_weights(self) -> None:
        base = load_file(base_model_file("model.safetensors"))
        state = self.state_dict()
        positions = base["embeddings.position_embeddings.weight"][:LONGEST_EXCERPT]
        state["positions"] = positions + base["embeddings.token_type_embeddings.weight"][0]
        parts = {
            "qkv": [f"attention.self.{name}" for name in ("query", "key", "value")],
            "mix": ["attention.output.dense"],
            "mix_norm": ["attention.output.LayerNorm"],
            "up": ["intermediate.dense"],
            "down": ["output.dense"],
            "down_norm": ["output.LayerNorm"],
        }
        for kind in ("weight", "bias"):
            state[f"norm.{kind}"] = base[f"embeddings.LayerNorm.{kind}"]
            for index in range(len(self.layers)):
                for ours, theirs in parts.items():
                    tensors = [base[f"encoder.layer.{index}.{name}.{kind}"] for name in theirs]
                    state[f"layers.{index}.{ours}.{kind}"] = torch.cat(tensors)
        self.load_state_dict(state)


def load_weights(path: Path) -> dict[str, Tensor]:
    """From a checkpoint, or from an exported tier 3, which keeps them under their own names."""
    if path.suffix != ".onnx":
        return torch.load(path, map_location="cpu")["weights"]
    return {
        tensor.name.removeprefix(KEPT_PREFIX): torch.tensor(onnx.numpy_helper.to_array(tensor))
        for tensor in onnx.load(path, load_external_data=False).graph.initializer
        if tensor.name.startswith(KEPT_PREFIX)
    }


def load_screen(work: Path) -> Screen:
    screen = Screen(work)
    screen.load_state_dict(load_weights(work / "screen.pt"))
    return screen.eval()


def load_reader(work: Path) -> Reader:
    weights = load_weights(work / "reader.pt")
    reader = Reader(work, sum(name.endswith("qkv.weight") for name in weights))
    reader.load_state_dict(weights)
    return reader.eval()
