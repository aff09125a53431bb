"""The back ends `torch` and `compile`."""

import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from yolo4sod.data.letterbox import to_floats
from yolo4sod.inference.backends.tuning import tuned_copy
from yolo4sod.models.detector import Detector

MAX_COMPILATIONS = 256  # all predictors of a process share the limit, which is otherwise 8

_compiler_lock = threading.Lock()  # tracing, and a CUDA graph's buffers, serve one thread at a time


class TorchBackend:
    def __init__(self, model: Detector, device: torch.device, dtype: torch.dtype) -> None:
        self.network, self.dtype = tuned_copy(model, device, dtype), dtype

    def __call__(self, pixels: Tensor) -> Sequence[Tensor]:
        return self.network(to_floats(pixels, self.dtype))


class CompiledBackend:
    """Compiles for the first shape, and again as the batch, height or width first changes."""

    def __init__(self, model: Detector, device: torch.device, dtype: torch.dtype) -> None:
        network, self.dtype = tuned_copy(model, device, dtype, for_compiler=True), dtype
        mode = "reduce-overhead" if device.type == "cuda" else None
        self.network = torch.compile(network, fullgraph=True, mode=mode)

    def __call__(self, pixels: Tensor) -> Sequence[Tensor]:
        # Freezing lets a CPU lay its kernels out once. The next run overwrites a graph's outputs.
        with (
            _compiler_lock,
            torch._inductor.config.patch(freezing=pixels.is_cpu),
            torch._dynamo.config.patch(recompile_limit=MAX_COMPILATIONS),
        ):
            maps = self.network(to_floats(pixels, self.dtype))
            return maps if pixels.is_cpu else [x.clone() for x in maps]
