"""Makes a copy of a detector that computes the same, faster, for inference only."""

import copy

import torch
from torch import Tensor, nn

from yolo4sod.layers.conv import ConvNormAct
from yolo4sod.layers.fast_mish import use_fast_mish
from yolo4sod.models.detector import Detector, RawDetector
from yolo4sod.models.folding import fold_constants
from yolo4sod.runtime.hardware import has_fast_bfloat16, is_x86

PACKED_SHAPES = 3  # a photo's tiles, a short last batch of them, and the coarse pass


def tuned_copy(
    model: Detector, device: torch.device, dtype: torch.dtype, *, for_compiler: bool = False
) -> RawDetector:
    """A channels-last copy in `dtype`, with all constant factors folded into the convolutions."""
    tuned = RawDetector(fold_constants(copy.deepcopy(model)))
    tuned.to(device, dtype).to(memory_format=torch.channels_last)
    use_fast_mish(tuned)
    _keep_freed_memory()
    if _suits_onednn(device, dtype) and not for_compiler:
        for name, unit in list(tuned.named_modules()):
            if isinstance(unit, ConvNormAct):
                tuned.set_submodule(name, OneDnnUnit(unit.conv, unit.activation))
    return tuned


def _keep_freed_memory() -> None:
    """glibc returns a block to the system unless it has freed a larger one before (up to 32 MiB).

    Without this, faulting in each feature map anew takes up to a third of the network's time.
    """
    torch.empty(31 << 20, dtype=torch.uint8)


def _suits_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    on_x86 = device.type == "cpu" and is_x86()
    native = dtype == torch.float32 or (dtype == torch.bfloat16 and has_fast_bfloat16(device))
    return on_x86 and native and torch.backends.mkldnn.is_available()


class OneDnnUnit(nn.Module):
    """A convolution whose kernel is laid out once, and which applies its activation as it writes.

    These are the operators that `torch.compile` emits on a CPU, without the wait for a compiler.
    """

    def __init__(self, conv: nn.Conv2d, activation: nn.Module) -> None:
        super().__init__()
        self.geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        self.kernel = conv.weight.contiguous(memory_format=torch.channels_last)
        self.packed: dict[tuple[torch.Size, int], Tensor] = {}
        self.bias = conv.bias
        self.fused: tuple[str, list[float]] = ("none", [])
        self.unfused: nn.Module = nn.Identity()
        if isinstance(activation, nn.SiLU):
            self.fused = ("swish", [])
        elif isinstance(activation, nn.Hardswish):
            self.fused = ("hardswish", [])
        elif isinstance(activation, nn.LeakyReLU):
            self.fused = ("leaky_relu", [activation.negative_slope])
        else:
            self.unfused = activation

    def forward(self, x: Tensor) -> Tensor:
        convolve, kernel = (
            torch.ops.mkldnn._convolution_pointwise.default,
            self._kernel_for(x.shape),
        )
        return self.unfused(convolve(x, kernel, self.bias, *self.geometry, *self.fused, ""))

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"packed": {}}  # packed kernels cannot be copied

    def _kernel_for(self, shape: torch.Size) -> Tensor:
        """The best layout depends on shape and threads, and a wrong one is redone at each call."""
        key = (shape, torch.get_num_threads())
        packed = self.packed  # replaced and never changed, so that threads can share it
        if key not in packed:
            kernel = torch.ops.mkldnn._reorder_convolution_weight(
                self.kernel, *self.geometry, shape
            )
            self.packed = packed = dict([*packed.items(), (key, kernel)][-PACKED_SHAPES:])
        return packed[key]
