"""Defaults and choices that the command line shows in its help, and so needs without torch."""

from typing import Literal

Precision = Literal["auto", "float32", "bfloat16", "float16"]
BackendName = Literal["auto", "torch", "compile", "onnxruntime", "openvino"]
FormatName = Literal["json", "coco", "csv", "yolo", "visdrone", "geojson"]
Protocol = Literal["coco", "visdrone", "voc"]

SCORE_THRESHOLD = 0.25
IOU_THRESHOLD = 0.5
METRES_PER_PIXEL = 0.08  # a car is then about 55 pixels long, a common size in VisDrone
