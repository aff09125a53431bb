"""Which device and float type to compute in."""

import os
from typing import get_args

import torch

from yolo4sod.defaults import Precision
from yolo4sod.errors import InputError


def choose_device(device: str | torch.device | None) -> torch.device:
    """The named device, once it is seen to work; by default CUDA where there is one."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if str(device) == "cuda" and "LOCAL_RANK" in os.environ:  # under torchrun, a GPU a process
        device = f"cuda:{int(os.environ['LOCAL_RANK']) % max(1, torch.cuda.device_count())}"
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"cannot use the device {str(device)!r}: {reason}") from error


def copy_to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """As `tensor.to(device)`, but the host does not wait for a CUDA device's queued work."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def is_x86() -> bool:
    return torch.backends.cpu.get_cpu_capability().startswith("AVX")


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # Without these instructions a CPU emulates bfloat16, more slowly than it runs float32.
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def choose_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """The float type for inference; `"auto"` takes a half type only where it is fast."""
    if precision not in get_args(Precision):
        known = ", ".join(get_args(Precision))
        raise InputError(f"unknown precision {precision!r}; choose from {known}")
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 7:
        return torch.float16
    return torch.bfloat16 if has_fast_bfloat16(device) else torch.float32
