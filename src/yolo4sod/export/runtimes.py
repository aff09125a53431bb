"""Imports the runtimes with their usage reports off. Both send them by default."""

import os
import sys
from types import ModuleType
from typing import Any

import torch

from yolo4sod.errors import MissingExtraError, MissingOnnxRuntimeError, import_extra


def import_onnx() -> ModuleType:
    return import_extra("onnx", feature="ONNX", extra="onnx")


def import_onnxruntime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # which it reads once, as it starts
    try:
        runtime = import_extra("onnxruntime", feature="ONNX Runtime", extra="onnx")
    except MissingExtraError as error:
        if sys.version_info < (3, 15):  # as the environment marker in pyproject.toml
            raise
        raise MissingOnnxRuntimeError(*error.args) from error
    runtime.disable_telemetry_events()  # for Windows, and for a program that imported it first
    return runtime


def import_openvino() -> ModuleType:
    """OpenVINO falls back to a stub that sends nothing if it cannot import its reporter."""
    hidden = "openvino_telemetry"
    reporter, sys.modules[hidden] = sys.modules.get(hidden), None  # type: ignore[assignment]
    try:
        return import_extra("openvino", feature="OpenVINO", extra="openvino")
    finally:
        sys.modules.pop(hidden, None)
        if reporter:
            sys.modules[hidden] = reporter


def onnxruntime_session(graph: bytes) -> Any:
    """On the CPU, with as many threads as PyTorch has."""
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    # Threads that spin on after a run would take the cores from the steps around it.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
