"""The 4-bit token table that the screen and the reader share.

It is quantised before training and then frozen, so both networks learn on the values that ship.
"""

from pathlib import Path

import numpy as np
import numpy.typing as npt
from huggingface_hub import hf_hub_download

BASE_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BASE_REVISION = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
ZERO_CODE = 7.5


def base_model_file(name: str) -> str:
    return hf_hub_download(BASE_MODEL, name, revision=BASE_REVISION)


def quantise(
    table: npt.NDArray[np.float32],
) -> tuple[npt.NDArray[np.uint8], npt.NDArray[np.float32]]:
    """Codes from 0 to 15, and for each row the scale that loses least."""
    # The base model applies a layer norm next, so a row's mean carries nothing.
    table = table - table.mean(axis=1, keepdims=True)
    spread = table.std(axis=1, keepdims=True)

    def codes_at(scales: npt.NDArray[np.float32]) -> npt.NDArray[np.float32]:
        return np.clip(np.round(table / scales + ZERO_CODE), 0, 15)

    steps = np.linspace(0.28, 0.7, 15, dtype=np.float32)
    errors = [
        np.square((codes_at(spread * step) - ZERO_CODE) * spread * step - table).sum(axis=1)
        for step in steps
    ]
    scales = spread * steps[np.argmin(errors, axis=0)][:, None]
    return codes_at(scales).astype(np.uint8), scales


def load_table(work: Path) -> npt.NDArray[np.float32]:
    stored = np.load(work / "embedding.npz")
    return np.asarray((stored["codes"] - ZERO_CODE) * stored["scales"], dtype=np.float32)
