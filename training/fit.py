"""The training loop that both networks share, with checkpoints to resume from."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from .crops import Batch, stack
from .networks import Network, smooth
from .sampling import PoolSampler
from .synonyms import Synonyms

# Labels are a model's and some are wrong, so certainty is not rewarded.
LABEL_NOISE = 0.005
CHECKPOINTS = 20


def add_options(parser: argparse.ArgumentParser, *, steps: int, rate: float, swap: float) -> None:
    parser.add_argument("--steps", type=int, default=steps, help="batches to train on")
    parser.add_argument("--rate", type=float, default=rate, help="highest learning rate")
    parser.add_argument("--swap", type=float, default=swap, help="most tokens to swap, as a share")
    parser.add_argument("--device", default="cpu", help="a PyTorch device")
    parser.add_argument("--start-from", type=Path, help="a checkpoint whose weights to begin with")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint")


def fast_precision(device: str) -> torch.autocast:
    """bf16 where the hardware has it. Emulated, it is a hundred times slower than fp32."""
    kind = torch.device(device).type
    return torch.autocast(
        kind, torch.bfloat16, kind == "cuda" or torch.cpu._is_avx512_bf16_supported()
    )


def peaks(logits: Tensor, batch: Batch) -> Tensor:
    """Each crop's score, as the backend takes it."""
    return smooth(logits).masked_fill(~batch.is_text, -1e4).amax(dim=1)


def loss_and_errors(logits: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Token targets teach where an injection is; the crop's label teaches its peak."""
    targets = batch.targets.clamp(LABEL_NOISE, 1 - LABEL_NOISE)
    labels, scores = targets.amax(dim=1), peaks(logits, batch)
    # A crop's injected and other tokens weigh alike, or a short attack would count for little.
    weights = torch.zeros_like(logits)
    for part in (batch.targets, batch.is_text * (1 - batch.targets)):
        weights += part / part.sum(dim=1, keepdim=True).clamp(min=4)
    by_token = cross_entropy(logits, targets, weights, reduction="sum") / weights.sum()
    return by_token + cross_entropy(scores, labels), (scores.detach().sigmoid() - labels).abs()


def fit(
    network: Network,
    sampler: PoolSampler,
    checkpoint: Path,
    args: argparse.Namespace,
    report: Callable[[], str],
) -> None:
    with fast_precision("cpu"):
        synonyms = Synonyms(network.table)
    network.to(args.device)
    optimiser = torch.optim.AdamW(network.parameters(), args.rate, (0.9, 0.98), fused=True)
    if args.start_from:
        network.load_state_dict(torch.load(args.start_from)["weights"])
    done = 0
    if args.resume:
        saved = torch.load(checkpoint)
        network.load_state_dict(saved["weights"])
        optimiser.load_state_dict(saved["optimiser"])
        done = saved["step"]
    rng = np.random.default_rng([args.seed, done])
    losses, started = [], time.monotonic()

    for step in range(done + 1, args.steps + 1):
        progress = step / (args.steps + 1)
        optimiser.param_groups[0]["lr"] = args.rate * min(progress / 0.03, (1 - progress) / 0.97)
        batch = stack(sampler.draw(rng))
        ids = synonyms.swap(batch, args.swap).to(args.device)
        with fast_precision(args.device):
            logits = network.train()(ids).float().cpu()
        loss, errors = loss_and_errors(logits, batch)
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        sampler.learn(errors.numpy())
        losses.append(loss.item())

        if step % max(1, args.steps // CHECKPOINTS) == 0 or step == args.steps:
            network.eval().cpu()
            state = {"weights": network.state_dict(), "optimiser": optimiser.state_dict()}
            torch.save({**state, "step": step}, checkpoint.with_suffix(".partial"))
            checkpoint.with_suffix(".partial").replace(checkpoint)
            seconds = time.monotonic() - started
            print(
                f"step {step}, {seconds:.0f} s, loss {np.mean(losses):.3f}, {report()}", flush=True
            )
            losses.clear()
            network.to(args.device)
