"""Runs an exported tier 3."""

import shutil
import tempfile

import numpy as np
import onnxruntime
import torch

from ..crops import Crop, stack
from ..graph import Floats
from .base import FRAME, WEIGHTS_FILE, base_file


def open_session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # ONNX Runtime refuses the links that the hub's cache is made of.
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(base_file(WEIGHTS_FILE), folder)
        setting = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(setting, folder)
        return onnxruntime.InferenceSession(model, options)


def read_crop(session: onnxruntime.InferenceSession, crop: Crop) -> Floats:
    """The logits of each of its tokens."""
    batch = stack([crop], FRAME)
    [scores] = session.run(None, {"ids": batch.ids.numpy().astype(np.int32)})
    return scores[batch.is_text.numpy()]
