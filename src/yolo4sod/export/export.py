"""Writes a detector as an ONNX file, once the graph is seen to compute what PyTorch does."""

import copy
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from yolo4sod.data.images import ImageSource, load_image
from yolo4sod.data.letterbox import resize, stack_pixels, to_floats
from yolo4sod.data.street import draw_street
from yolo4sod.defaults import IOU_THRESHOLD, SCORE_THRESHOLD
from yolo4sod.errors import InputError
from yolo4sod.export.graph import INPUT, OUTPUTS, hide_raw_maps, trace
from yolo4sod.export.int8 import quantise
from yolo4sod.export.nms import append_nms
from yolo4sod.export.onnx_file import describe, is_onnx_file
from yolo4sod.export.runtimes import import_onnxruntime, onnxruntime_session
from yolo4sod.files import write_atomically
from yolo4sod.models.detector import Detector, unwrap_detector
from yolo4sod.ops.nms import DuplicateFilter
from yolo4sod.ops.scores import check_finite_outputs, check_limits, select_classes

if TYPE_CHECKING:
    from onnx import ModelProto

CHECKED_SIZES = ((640, 416), (99, 130))  # as the predictor pads images, and as it does not
BOX_TOLERANCE, SCORE_TOLERANCE = 0.1, 1e-3


def export_onnx(
    model: Detector,
    path: str | os.PathLike[str],
    *,
    nms: bool = False,
    score_threshold: float = SCORE_THRESHOLD,
    iou_threshold: float = IOU_THRESHOLD,
    multi_label: bool = False,
    int8_calibration: Sequence[ImageSource] | None = None,
    progress: bool = True,
) -> None:
    """Writes a graph from `images` `(N, 3, H, W)` to `boxes` `(N, A, 4)` and `scores` `(N, A, C)`.

    Args:
        model: A model from `build_detector` or `load_detector`.
        path: Ends in `.onnx`.
        nms: Filter and suppress in the graph. Its outputs are then `boxes` `(K, 4)`, `scores`,
            `labels` and `image_indices` `(K,)`, best first.
        score_threshold: For `nms`, as are the next two.
        iou_threshold: The overlap above which a box is a duplicate.
        multi_label: Report every class that passes, instead of one class and box per object.
        int8_calibration: Images like those that the file will see. With them, the convolutions
            are quantised to 8 bits; `int8_cost` tells what that loses.
        progress: Say on standard error that the slow part begins.
    """
    model = unwrap_detector(model)
    if not is_onnx_file(path):
        raise InputError(f"the name of an ONNX file ends in .onnx, unlike {path}")
    check_limits(score_threshold, iou_threshold)
    if multi_label and not nms:
        raise InputError("multi_label requires nms; without it the graph outputs every class score")
    if int8_calibration is not None and not len(int8_calibration):
        raise InputError("INT8 needs at least one image to calibrate on")
    import_onnxruntime()  # the checks need it; fail before the slow tracing
    if progress:
        print("tracing and checking the graph, which takes a while", file=sys.stderr)
    graph = trace(model)
    _check_against_pytorch(graph, model)
    if int8_calibration is not None:
        graph = quantise(graph, model.config, int8_calibration)
    hide_raw_maps(graph)
    nms_metadata = None
    if nms:
        unsuppressed = graph.SerializeToString()
        duplicate_filter = DuplicateFilter(iou_threshold, multi_label)
        append_nms(graph, score_threshold, duplicate_filter)
        _check_nms(graph.SerializeToString(), unsuppressed, score_threshold, duplicate_filter)
        nms_metadata = {
            "score_threshold": score_threshold,
            "iou_threshold": iou_threshold,
            "multi_label": multi_label,
        }
    describe(graph, model.config, nms=nms_metadata)
    write_atomically(Path(path), graph.SerializeToString())


def _drawn(count: int, width: int, height: int) -> Tensor:
    streets = [resize(load_image(draw_street(seed).image), width, height) for seed in range(count)]
    return to_floats(stack_pixels(streets)).contiguous()


@torch.no_grad()
def _check_against_pytorch(graph: "ModelProto", model: Detector) -> None:
    session = onnxruntime_session(graph.SerializeToString())
    reference = copy.deepcopy(model).cpu().float().eval()
    for count, size in zip((1, 3), CHECKED_SIZES, strict=True):
        outputs = reference(images := _drawn(count, *size))
        check_finite_outputs(outputs.values())
        boxes, scores = map(torch.from_numpy, session.run(OUTPUTS, {INPUT: images.numpy()}))
        expected = (
            outputs["objectness_logits"].sigmoid()[..., None] * outputs["class_logits"].sigmoid()
        )
        try:
            torch.testing.assert_close(boxes, outputs["boxes"], atol=BOX_TOLERANCE, rtol=1e-3)
            torch.testing.assert_close(scores, expected, atol=SCORE_TOLERANCE, rtol=0)
        except AssertionError as error:
            difference = " ".join(str(error).split())
            raise FloatingPointError(
                f"the graph differs from PyTorch, so nothing was written: {difference}"
            ) from error


def _check_nms(
    graph: bytes, without: bytes, score_threshold: float, duplicate_filter: DuplicateFilter
) -> None:
    inputs = {INPUT: _drawn(1, *CHECKED_SIZES[0]).numpy()}
    boxes, scores = (torch.from_numpy(x[0]) for x in onnxruntime_session(without).run(None, inputs))
    rows, labels = select_classes(scores, score_threshold, multi_label=duplicate_filter.multi_label)
    expected = len(duplicate_filter.select_indices(boxes[rows], scores[rows, labels], labels))
    found = len(onnxruntime_session(graph).run(None, inputs)[0])
    if abs(found - expected) > 0.01 * expected:  # equal scores can be taken in another order
        raise FloatingPointError(
            f"the graph's NMS keeps {found} boxes and PyTorch's {expected}; nothing was written"
        )
