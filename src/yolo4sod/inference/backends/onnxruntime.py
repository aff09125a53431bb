"""The back end `onnxruntime`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from yolo4sod.data.letterbox import to_floats
from yolo4sod.export.graph import INPUT
from yolo4sod.export.onnx_file import ExportedDetector
from yolo4sod.export.runtimes import onnxruntime_session


class OnnxRuntimeBackend:
    def __init__(self, exported: ExportedDetector) -> None:
        self.session = onnxruntime_session(exported.graph)

    def __call__(self, pixels: Tensor) -> Sequence[Tensor]:
        images = to_floats(pixels).contiguous().numpy()
        return [torch.from_numpy(x) for x in self.session.run(None, {INPUT: images})]
