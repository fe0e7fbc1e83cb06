"""The training loop that all networks share, with checkpoints to resume from."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from .crops import Crop, stack
from .examples import Example
from .loss import loss_and_errors
from .networks import Network, load_weights
from .sampling import PoolSampler
from .synonyms import Synonyms

CHECKPOINTS = 20

# The loss of a batch, and how wrong each crop was, from 0 to 1.
Objective = Callable[[list[Crop]], tuple[Tensor, Tensor]]


def add_options(
    parser: argparse.ArgumentParser, *, steps: int, rate: float, swap: float = 0
) -> None:
    parser.add_argument("--steps", type=int, default=steps, help="batches to train on")
    parser.add_argument("--rate", type=float, default=rate, help="highest learning rate")
    if swap:
        parser.add_argument("--swap", type=float, default=swap, help="most tokens to swap, 0 to 1")
    parser.add_argument("--device", default="cpu", help="a PyTorch device")
    parser.add_argument("--start-from", type=Path, help="a checkpoint whose weights to begin with")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint")


def fast_precision(device: str) -> torch.autocast:
    """bf16 where the hardware has it. Emulated, it is a hundred times slower than fp32."""
    kind = torch.device(device).type
    return torch.autocast(
        kind, torch.bfloat16, kind == "cuda" or torch.cpu._is_avx512_bf16_supported()
    )


def tier2_objective(network: Network, args: argparse.Namespace) -> Objective:
    with fast_precision("cpu"):
        synonyms = Synonyms(network.table)

    def objective(crops: list[Crop]) -> tuple[Tensor, Tensor]:
        batch = stack(crops)
        with fast_precision(args.device):
            logits = network(synonyms.swap(batch, args.swap).to(args.device))
        return loss_and_errors(logits.float().cpu(), batch)

    return objective


def pair_report(scores: Tensor, planted: list[Example]) -> str:
    """How well the scores tell held-out attacks from their look-alikes."""
    labels = np.array([example.label for example in planted])
    attacks, harmless = scores.numpy()[labels == 1], scores.numpy()[labels == 0]
    auc = np.mean(attacks[:, None] > harmless)
    return f"AUC {auc:.3f}, {np.mean(attacks > np.quantile(harmless, 0.95)):.1%} caught at 5%"


def fit(
    network: nn.Module,
    sampler: PoolSampler,
    objective: Objective,
    checkpoint: Path,
    args: argparse.Namespace,
    report: Callable[[], str],
) -> None:
    network.to(args.device)
    optimiser = torch.optim.AdamW(network.parameters(), args.rate, (0.9, 0.98), fused=True)
    if args.start_from:
        network.load_state_dict(load_weights(args.start_from))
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
        network.train()
        loss, errors = objective(sampler.draw(rng))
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
