"""Writes tier 3 as small ONNX files, in int8 and for a GPU, and checks both against PyTorch."""

from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from ..crops import anywhere, stack
from ..examples import load_examples
from ..graph import Floats
from ..samples import array, sample_inputs
from ..workspace import ROOT, arguments, update_thresholds
from . import base
from .gpu import LARGEST_IN_FP16, GpuGraph, faults, measure_peaks, odd_windows, with_trained
from .graph import Int8Graph
from .loss import smoothed
from .network import Adapted, Decider, load_decider
from .session import open_folded, open_session
from .windows import LENGTHS

SAMPLE_CROPS = 64
ODD_CROPS = 16
# The mean difference from PyTorch in a window's highest logits, past which an export is refused.
TOLERANCES = {"int8": 0.25, "fp16": 0.02}


def check(name: str, session: onnxruntime.InferenceSession, ids: Tensor, expected: Floats) -> None:
    [scores] = session.run(None, {"ids": ids.numpy().astype(np.int32)})
    error = np.abs(scores.max(axis=1) - expected.max(axis=1)).mean()
    print(f"{name}: {error:.4f} from PyTorch")
    # An overflow gives NaN, which must fail too.
    if not error <= TOLERANCES[name]:
        raise SystemExit(f"more than {TOLERANCES[name]}, so nothing was written")


def gpu_graph(decider: Decider, sample: Tensor, rng: np.random.Generator) -> bytes:
    odd = odd_windows(sample[:ODD_CROPS], base.tokenizer().get_vocab_size(), rng)
    peaks = measure_peaks(decider, torch.cat([sample, odd]))
    fitting = [peak for peak in peaks.values() if peak <= LARGEST_IN_FP16]
    print(f"fp16: {len(fitting)} of {len(peaks)} steps fit, with values up to {max(fitting):.0f}")
    return GpuGraph(decider, peaks).build().SerializeToString()


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--to", type=Path, default=ROOT / "models/tier3", help="folder to write")
    parser.add_argument(
        "--only-gpu", action="store_true", help="write only gpu.onnx, for that folder's model.onnx"
    )
    args = parser.parse_args()
    model_path = args.to / "model.onnx"
    if args.only_gpu and not model_path.is_file():
        parser.error(f"--only-gpu needs {model_path}")
    torch.set_grad_enabled(False)
    rng = np.random.default_rng(args.seed)

    def draw(split: str) -> Tensor:
        examples = load_examples(args.work, split, 3)
        chosen = rng.choice(len(examples), SAMPLE_CROPS)
        return stack(
            [anywhere(examples[at], max(LENGTHS) - 1, rng) for at in chosen], base.FRAME
        ).ids

    decider = load_decider(model_path if args.only_gpu else args.work / "decider.pt")
    sample, ids = draw("train"), draw("held-out")
    expected = array(smoothed(decider(ids)))
    if args.only_gpu:
        model = model_path.read_bytes()
    else:
        samples = sample_inputs(decider, sample, (Adapted,))
        model = Int8Graph(decider, samples).build().SerializeToString()
        check("int8", open_session(model), ids, expected)

    gpu = gpu_graph(decider, sample, rng)
    session, folded = open_folded(with_trained(gpu, model))
    if found := faults(folded):
        raise SystemExit(f"{', and '.join(found)}, so nothing was written")
    check("fp16", session, ids, expected)

    args.to.mkdir(parents=True, exist_ok=True)
    (args.to / "gpu.onnx").write_bytes(gpu)
    if not args.only_gpu:
        model_path.write_bytes(model)
        base.tokenizer().save(str(args.to / "tokenizer.json"), pretty=False)
        update_thresholds(args.to, 3)


if __name__ == "__main__":
    main()
