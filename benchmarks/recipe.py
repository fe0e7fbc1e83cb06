"""The baseline for a GPU: StackOne's published way to serve a decision model."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import AutoModel, logging

MODEL = "answerdotai/ModernBERT-base"
REVISION = "8949b909ec900327062f0ebf497f51aef5e6f0c8"
# Only their number bears on the time.
QUESTIONS = list(range(1000, 1302))
BUCKET = 64
# Three options for each of three questions.
OUTPUTS = 9

Decide = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Speed:
    results_a_second: float
    p99_seconds: float

    def __str__(self) -> str:
        return f"{self.results_a_second:.1f} results a second, p99 {1000 * self.p99_seconds:.0f} ms"


def tokenise(texts: list[str]) -> list[list[int]]:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json", revision=REVISION))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return [it.ids for it in tokenizer.encode_batch(texts, add_special_tokens=False)]


def padded_length(ids: list[int]) -> int:
    return -(-(len(ids) + len(QUESTIONS)) // BUCKET) * BUCKET


class Recipe:
    """All 22 layers, compiled, in bf16. It is charged for no HTTP, tokenising or waiting."""

    def __init__(self, device: str) -> None:
        self.device, is_cuda = device, device == "cuda"
        # Without the instructions for it, bf16 is a hundred times slower.
        has_bf16 = is_cuda or torch.cpu._is_avx512_bf16_supported()
        dtype = torch.bfloat16 if has_bf16 else torch.float32
        # It would report the unused head that predicts masked words.
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        model = AutoModel.from_pretrained(MODEL, revision=REVISION, dtype=dtype).to(device).eval()
        head = nn.Linear(model.config.hidden_size, OUTPUTS, device=device, dtype=dtype)

        def decide(ids: Tensor, mask: Tensor) -> Tensor:
            return head(model(input_ids=ids, attention_mask=mask).last_hidden_state[:, 0])

        # Each bucket gets kernels of its own. A CPU is only a trial, so it stops at tracing.
        backend = "inductor" if is_cuda else "eager"
        self.decide: Decide = torch.compile(decide, dynamic=False, backend=backend)
        # Past its limit, PyTorch would go on without compiling, and flatter Toolgate.
        torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit
        torch._dynamo.config.fail_on_recompile_limit_hit = True

    def batch_times(self, rows: list[list[int]], seconds: float) -> list[float]:
        ids = torch.zeros(len(rows), padded_length(rows[0]), dtype=torch.long)
        mask = torch.zeros_like(ids)
        for index, row in enumerate(rows):
            whole = torch.tensor(row + QUESTIONS)
            ids[index, : len(whole)], mask[index, : len(whole)] = whole, 1

        def run() -> float:
            started = time.perf_counter()
            with torch.inference_mode():
                self.decide(ids.to(self.device), mask.to(self.device)).cpu()
            return time.perf_counter() - started

        # The first run compiles, and the second may still tune.
        for _ in range(2):
            run()
        deadline, times = time.perf_counter() + seconds, [run()]
        while time.perf_counter() < deadline:
            times.append(run())
        return times

    def measure(self, rows: list[list[int]], batch_size: int, seconds: float) -> Speed:
        """Every batch is full, and each bucket counts by its share of the rows."""
        buckets = defaultdict(list)
        for row in rows:
            buckets[padded_length(row)].append(row)
        times: list[float] = []
        weights: list[float] = []
        for bucket in buckets.values():
            share = len(bucket) / len(rows)
            found = self.batch_times(list(islice(cycle(bucket), batch_size)), share * seconds)
            times += found
            weights += [share / len(found)] * len(found)
        p99 = np.quantile(times, 0.99, weights=weights, method="inverted_cdf")
        return Speed(batch_size / float(np.dot(times, weights)), float(p99))
