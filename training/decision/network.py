"""The first layers of ModernBERT, frozen, with a low-rank change to each matrix."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from ..networks import load_weights
from ..questions import NAMES
from .base import WEIGHTS_FILE, base_file

WIDTH = 768
HEADS = 12
HEAD_WIDTH = WIDTH // HEADS
NORM_EPSILON = 1e-5
RANK = 16
# The base weights are large, so the change must grow faster than the norms and the head do.
GAIN = 5.0
LONGEST_WINDOW = 128
# For each question: that the answer is the ordinary option, and that it is the riskiest.
OUTPUTS = 2 * len(NAMES)

# The rows and length of each rectangle in a flat run of tokens.
Shapes = tuple[tuple[int, int], ...]


class Adapted(nn.Module):
    """`weight + GAIN * up @ down`. Only the second term is trained and stored."""

    weight: Tensor

    def __init__(self, base: dict[str, Tensor], source: str) -> None:
        super().__init__()
        self.source = source
        self.register_buffer("weight", base[source], persistent=False)
        outputs, inputs = self.weight.shape
        self.down = nn.Parameter(torch.randn(RANK, inputs) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(outputs, RANK))

    def merged(self) -> Tensor:
        return self.weight + GAIN * self.up @ self.down

    def forward(self, states: Tensor) -> Tensor:
        change = functional.linear(GAIN * functional.linear(states, self.down), self.up)
        return functional.linear(states, self.weight) + change


def norm(base: dict[str, Tensor], source: str) -> nn.LayerNorm:
    made = nn.LayerNorm(WIDTH, NORM_EPSILON, bias=False)
    made.weight.data.copy_(base[source])
    return made


def angles(layer: int) -> Tensor:
    """Each position's rotation. A window is so short that every layer attends to all of it."""
    theta = 160_000.0 if layer % 3 == 0 else 10_000.0
    half = HEAD_WIDTH // 2
    return torch.arange(LONGEST_WINDOW)[:, None] * theta ** (-torch.arange(half) / half)


class Layer(nn.Module):
    cos: Tensor
    sin: Tensor

    def __init__(self, base: dict[str, Tensor], index: int) -> None:
        super().__init__()
        prefix = f"model.layers.{index}"
        self.mix_norm = norm(base, f"{prefix}.attn_norm.weight") if index else nn.Identity()
        self.qkv = Adapted(base, f"{prefix}.attn.Wqkv.weight")
        self.mix = Adapted(base, f"{prefix}.attn.Wo.weight")
        self.widen_norm = norm(base, f"{prefix}.mlp_norm.weight")
        self.widen = Adapted(base, f"{prefix}.mlp.Wi.weight")
        self.narrow = Adapted(base, f"{prefix}.mlp.Wo.weight")
        self.register_buffer("cos", angles(index).cos(), persistent=False)
        self.register_buffer("sin", angles(index).sin(), persistent=False)

    def attend(self, qkv: Tensor, rows: int, length: int) -> Tensor:
        def rotate(states: Tensor) -> Tensor:
            cos, sin = self.cos[:length].to(states.dtype), self.sin[:length].to(states.dtype)
            first, second = states.chunk(2, dim=-1)
            return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)

        query, key, value = qkv.view(rows, length, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        # PyTorch's fused attention is several times slower on a CPU in bf16.
        weights = (rotate(query) * HEAD_WIDTH**-0.5 @ rotate(key).mT).softmax(dim=-1)
        return (weights @ value).transpose(1, 2).reshape(-1, WIDTH)

    def forward(self, states: Tensor, shapes: Shapes) -> Tensor:
        parts = self.qkv(self.mix_norm(states)).split([rows * length for rows, length in shapes])
        attended = [self.attend(part, *shape) for part, shape in zip(parts, shapes, strict=True)]
        states = states + self.mix(torch.cat(attended))
        value, gate = self.widen(self.widen_norm(states)).chunk(2, dim=-1)
        return states + self.narrow(functional.gelu(value) * gate)


class Decider(nn.Module):
    """Gives each token `OUTPUTS` logits. The questions are fixed, so they cost no tokens."""

    TABLE = "model.embeddings.tok_embeddings.weight"
    table: Tensor

    def __init__(self, layers: int) -> None:
        super().__init__()
        base = load_file(base_file(WEIGHTS_FILE))
        self.register_buffer("table", base[self.TABLE], persistent=False)
        self.norm = norm(base, "model.embeddings.norm.weight")
        self.layers = nn.ModuleList(Layer(base, index) for index in range(layers))
        self.head_norm = nn.LayerNorm(WIDTH, NORM_EPSILON, bias=False)
        self.head = nn.Linear(WIDTH, OUTPUTS)

    def blocks(self) -> list[Layer]:
        return [layer for layer in self.layers if isinstance(layer, Layer)]

    def matrices(self) -> list[Adapted]:
        return [module for module in self.modules() if isinstance(module, Adapted)]

    def forward(self, ids: Tensor) -> Tensor:
        return self.read([ids])[0]

    def read(self, batches: Sequence[Tensor]) -> list[Tensor]:
        """Takes rectangles of ids of several lengths at once, which saves padding them."""
        shapes = tuple((len(ids), ids.shape[1]) for ids in batches)
        states = self.norm(self.table[torch.cat([ids.flatten() for ids in batches])])
        for layer in self.layers:
            states = layer(states, shapes)
        with torch.autocast(states.device.type, enabled=False):
            parts = self.head(self.head_norm(states)).split([ids.numel() for ids in batches])
        return [part.unflatten(0, shape) for part, shape in zip(parts, shapes, strict=True)]


def load_decider(path: Path) -> Decider:
    weights = load_weights(path)
    decider = Decider(sum(name.endswith("qkv.up") for name in weights))
    decider.load_state_dict(weights)
    return decider.eval()
