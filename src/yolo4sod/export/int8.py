"""Quantises a graph's convolutions to 8 bits, with ONNX Runtime's tools."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from yolo4sod.data.images import ImageSource, load_image
from yolo4sod.data.letterbox import Letterbox, stack_pixels, to_floats
from yolo4sod.export.graph import INPUT, quiet
from yolo4sod.export.runtimes import import_onnx, import_onnxruntime
from yolo4sod.models.config import DetectorConfig
from yolo4sod.models.variants import COARSEST_STRIDE

if TYPE_CHECKING:
    from onnx import ModelProto


CALIBRATION_IMAGES = 32  # the ranges are means over the images, and more would barely move them


def evenly_spread[T](items: Sequence[T], most: int) -> list[T]:
    return [items[n * len(items) // min(most, len(items))] for n in range(min(most, len(items)))]


def quantise(
    graph: "ModelProto", config: DetectorConfig, images: Sequence[ImageSource]
) -> "ModelProto":
    """Rounds each convolution's input and kernel. Attention and the decoding stay float."""
    import_onnxruntime()
    from onnxruntime import quantization

    inputs = (
        {INPUT: _as_input(image, config)} for image in evenly_spread(images, CALIBRATION_IMAGES)
    )

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(inputs, None)

    with tempfile.TemporaryDirectory() as folder, quiet():
        quantization.quantize_static(
            graph,
            result := Path(folder) / "int8.onnx",
            Reader(),
            op_types_to_quantize=["Conv"],
            per_channel=True,
            reduce_range=True,  # without VNNI instructions, full 8-bit products can overflow
            activation_type=quantization.QuantType.QUInt8,
            # An activation comes first, so a convolution's own output is never stored.
            extra_options={
                "OpTypesToExcludeOutputQuantization": ["Conv"],
                "QuantizeBias": False,
                "CalibMovingAverage": True,
            },
        )
        return import_onnx().load(result)


def _as_input(image: ImageSource, config: DetectorConfig) -> np.ndarray:
    """Only the middle of a large photo, so that its objects keep the scale of the training."""
    pixels, side = load_image(image), config.photo_size
    top, left = (max(0, length - side) // 2 for length in pixels.shape[1:])
    middle = pixels[:, top : top + side, left : left + side]
    letterbox = Letterbox.fit(
        (middle.shape[2], middle.shape[1]), config.image_size, COARSEST_STRIDE
    )
    return to_floats(stack_pixels([letterbox.apply(middle)])).contiguous().numpy()
