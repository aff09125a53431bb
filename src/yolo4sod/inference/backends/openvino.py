"""The back end `openvino`."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from yolo4sod.export.onnx_file import ExportedDetector
from yolo4sod.export.runtimes import import_openvino

FIXED_SHAPES = 4  # a program for one shape is faster, but each takes its own time and memory
PRECISION_NAMES = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}


class OpenVinoBackend:
    def __init__(self, exported: ExportedDetector, dtype: torch.dtype) -> None:
        openvino = import_openvino()
        self.core, self.dtype = openvino.Core(), dtype
        steps = openvino.preprocess.PrePostProcessor(self.core.read_model(exported.graph))
        pixels = steps.input().tensor().set_element_type(openvino.Type.u8)
        pixels.set_layout(openvino.Layout("NHWC"))
        steps.input().model().set_layout(openvino.Layout("NCHW"))
        steps.input().preprocess().convert_element_type(openvino.Type.f32).scale(255.0)
        self.model, self.lock = steps.build(), threading.Lock()
        self.fixed_shapes: list[torch.Size] = []
        self.idle: dict[tuple[torch.Size | None, int], list[Any]] = defaultdict(list)

    def __call__(self, pixels: Tensor) -> Sequence[Tensor]:
        with self.lock:
            if pixels.shape not in self.fixed_shapes and len(self.fixed_shapes) < FIXED_SHAPES:
                self.fixed_shapes.append(pixels.shape)
            shape = pixels.shape if pixels.shape in self.fixed_shapes else None
            idle = self.idle[shape, torch.get_num_threads()]
            request = idle.pop() if idle else self._compile(shape)
        maps = request.infer([pixels.numpy()], share_inputs=True).to_tuple()
        idle.append(request)
        return list(map(torch.from_numpy, maps))

    def _compile(self, shape: torch.Size | None) -> Any:
        model = self.model.clone()
        if shape is not None:
            model.reshape(list(shape))
        settings = {
            "INFERENCE_PRECISION_HINT": PRECISION_NAMES[self.dtype],
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "ENABLE_CPU_PINNING": False,  # or two requests could be tied to one core
        }
        return self.core.compile_model(model, "CPU", settings).create_infer_request()
