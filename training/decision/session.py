"""Runs an exported tier 3."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

from ..crops import Crop, stack
from ..graph import Floats
from .base import FRAME, WEIGHTS_FILE, base_file


def open_session(
    model: bytes, options: onnxruntime.SessionOptions | None = None
) -> onnxruntime.InferenceSession:
    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # ONNX Runtime refuses the links that the hub's cache is made of.
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(base_file(WEIGHTS_FILE), folder)
        setting = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(setting, folder)
        return onnxruntime.InferenceSession(model, options)


def open_folded(model: bytes) -> tuple[onnxruntime.InferenceSession, onnx.GraphProto]:
    """With only the optimisations that come before a device is chosen, and the graph they leave."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "folded.onnx")
        options.optimized_model_filepath = str(path)
        return open_session(model, options), onnx.load(path, load_external_data=False).graph


def read_crop(session: onnxruntime.InferenceSession, crop: Crop) -> Floats:
    """The logits of each of its tokens."""
    batch = stack([crop], FRAME)
    [scores] = session.run(None, {"ids": batch.ids.numpy().astype(np.int32)})
    return scores[batch.is_text.numpy()]
