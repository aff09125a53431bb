"""Picks and starts a back end."""

from importlib.util import find_spec
from typing import get_args

import torch

from yolo4sod.defaults import BackendName, Precision
from yolo4sod.errors import InputError
from yolo4sod.export.cache import converted, is_cached
from yolo4sod.export.onnx_file import ExportedDetector
from yolo4sod.export.runtimes import import_onnxruntime, import_openvino
from yolo4sod.inference.backends.interface import Backend
from yolo4sod.inference.backends.onnxruntime import OnnxRuntimeBackend
from yolo4sod.inference.backends.openvino import OpenVinoBackend
from yolo4sod.inference.backends.pytorch import CompiledBackend, TorchBackend
from yolo4sod.models.detector import Detector
from yolo4sod.runtime.hardware import choose_dtype, is_x86

ON_ONNX = ("onnxruntime", "openvino")
# Pixels times parameters from which OpenVINO saves more than it takes to start, or to convert.
WORK_TO_START, WORK_TO_CONVERT = 1e15, 1.5e16


def choose_backend(
    name: BackendName,
    model: Detector | ExportedDetector,
    device: torch.device,
    precision: Precision,
    pixels: int | None,
) -> BackendName:
    """Resolves `"auto"` for a job of that many pixels, or of unknown size."""
    if name not in get_args(BackendName):
        raise InputError(
            f"unknown back end {name!r}; choose from {', '.join(get_args(BackendName))}"
        )
    if isinstance(model, ExportedDetector):
        if name == "auto":
            return "openvino" if find_spec("openvino") else "onnxruntime"
        if name not in ON_ONNX:
            raise InputError(f"an ONNX file runs on onnxruntime or openvino, not on {name}")
    elif name == "auto":
        suits = device.type == "cpu" and precision != "float16" and model.config.backbone is None
        # In float32, OpenVINO is ahead only on the networks with Mish.
        gains = choose_dtype(precision, device) != torch.float32 or _has_mish(model)
        return "openvino" if suits and gains and _openvino_pays(model, pixels) else "torch"
    return name


def _has_mish(model: Detector) -> bool:
    return model.config.architecture.backbone_activation == "mish"


def _openvino_pays(model: Detector, pixels: int | None) -> bool:
    """By counts and not by the clock, so that the same job gets the same back end."""
    if not (is_x86() and all(map(find_spec, ("openvino", "onnx", "onnxscript")))):
        return False
    if pixels is None:
        return is_cached(model)
    work = pixels * sum(parameter.numel() for parameter in model.parameters())
    return work > WORK_TO_CONVERT or (work > WORK_TO_START and is_cached(model))


def start_backend(
    name: BackendName,
    model: Detector | ExportedDetector,
    device: torch.device,
    precision: Precision,
) -> Backend:
    dtype = choose_dtype(precision, device)
    if name not in ON_ONNX:
        assert isinstance(model, Detector)
        return (CompiledBackend if name == "compile" else TorchBackend)(model, device, dtype)
    if device.type != "cpu":
        raise InputError(f"the back end {name} runs on the CPU, not on {device}")
    if name == "onnxruntime" and precision not in ("auto", "float32"):
        raise InputError(f"the back end onnxruntime computes in float32, not in {precision}")
    # A missing runtime should be reported before the slow conversion.
    (import_openvino if name == "openvino" else import_onnxruntime)()
    exported = converted(model) if isinstance(model, Detector) else model
    return OpenVinoBackend(exported, dtype) if name == "openvino" else OnnxRuntimeBackend(exported)
