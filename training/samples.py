"""Records what a network's layers are given, from which their int8 scales are set."""

from collections import defaultdict

import numpy as np
from torch import Tensor, nn

from .graph import Floats

Samples = dict[nn.Module, Floats]


def array(tensor: Tensor | None) -> Floats:
    assert tensor is not None
    return tensor.detach().numpy()


def sample_inputs(network: nn.Module, ids: Tensor, kinds: tuple[type[nn.Module], ...]) -> Samples:
    """For each layer of one of `kinds`, one row for each token."""
    seen: dict[nn.Module, list[Floats]] = defaultdict(list)

    def keep(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        states = inputs[0].mT if isinstance(layer, nn.Conv1d) else inputs[0]
        seen[layer].append(array(states.flatten(0, -2)))

    layers = [module for module in network.modules() if isinstance(module, kinds)]
    hooks = [layer.register_forward_pre_hook(keep) for layer in layers]
    for part in ids.split(16):
        network(part)
    for hook in hooks:
        hook.remove()
    return {layer: np.concatenate(parts) for layer, parts in seen.items()}
