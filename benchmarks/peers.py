"""Ultralytics as a peer: offline, and with the runtimes' usage reports off."""

import os
from importlib.util import find_spec

from yolo4sod.export.runtimes import import_onnxruntime, import_openvino

os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
import_onnxruntime()
if find_spec("openvino"):
    import_openvino()

from ultralytics import YOLO  # noqa: E402, F401
