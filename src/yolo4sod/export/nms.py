"""Appends non-maximum suppression to a graph."""

from typing import TYPE_CHECKING

from yolo4sod.export.graph import OPSET, OUTPUTS
from yolo4sod.export.runtimes import import_onnx
from yolo4sod.ops.nms import DuplicateFilter

if TYPE_CHECKING:
    from onnx import ModelProto

TAIL = """
<ir_version: 10, opset_import: ["": {opset}]>
nms (float[batch, predictions, 4] all_boxes, float[batch, predictions, classes] all_scores)
    => (float[found, 4] boxes, float[found] scores, int64[found] labels, int64[found] image_indices)
{{
    nms_no_limit = Constant <value_ints = [2147483647]> ()
    nms_iou = Constant <value_floats = [{iou_threshold:.9f}]> ()
    nms_score = Constant <value_floats = [{score_threshold:.9f}]> ()
    nms_image_column = Constant <value_int = 0> ()
    nms_label_column = Constant <value_int = 1> ()
    nms_box_columns = Constant <value_ints = [0, 2]> ()
    {selection}
    nms_scores = GatherND(nms_by_class, nms_kept)
    nms_count = Shape(nms_scores)
    scores, nms_order = TopK(nms_scores, nms_count)
    nms_sorted = Gather(nms_kept, nms_order)
    image_indices = Gather <axis = 1> (nms_sorted, nms_image_column)
    labels = Gather <axis = 1> (nms_sorted, nms_label_column)
    nms_box_indices = Gather <axis = 1> (nms_sorted, nms_box_columns)
    boxes = GatherND(all_boxes, nms_box_indices)
}}
"""
# A selection defines `nms_by_class` (batch, classes, predictions) and indices into it, `nms_kept`.
MULTI_LABEL_SELECTION = """
    nms_by_class = Transpose <perm = [0, 2, 1]> (all_scores)
    nms_kept = NonMaxSuppression(all_boxes, nms_by_class, nms_no_limit, nms_iou, nms_score)
"""
# The second NMS runs on a single class, which holds the scores of the boxes that the first kept.
SINGLE_LABEL_SELECTION = """
    nms_is_best_class = Hardmax <axis = 2> (all_scores)
    nms_best_scores = Mul(all_scores, nms_is_best_class)
    nms_by_class = Transpose <perm = [0, 2, 1]> (nms_best_scores)
    nms_first = NonMaxSuppression(all_boxes, nms_by_class, nms_no_limit, nms_iou, nms_score)
    nms_first_scores = GatherND(nms_by_class, nms_first)
    nms_clear_label = Constant <value_ints = [1, 0, 1]> ()
    nms_first_unlabeled = Mul(nms_first, nms_clear_label)

    nms_label_rows = ArgMax <axis = 2, keepdims = 1> (all_scores)
    nms_best_labels = Transpose <perm = [0, 2, 1]> (nms_label_rows)
    nms_single_class_shape = Shape(nms_best_labels)
    nms_zeros = ConstantOfShape(nms_single_class_shape)
    nms_single_class = ScatterND(nms_zeros, nms_first_unlabeled, nms_first_scores)
    nms_cross_iou = Constant <value_floats = [{cross_class_threshold:.9f}]> ()
    nms_second = NonMaxSuppression(
        all_boxes, nms_single_class, nms_no_limit, nms_cross_iou, nms_score
    )

    nms_second_labels = GatherND(nms_best_labels, nms_second)
    nms_column_axis = Constant <value_ints = [1]> ()
    nms_second_label_column = Unsqueeze(nms_second_labels, nms_column_axis)
    nms_only_label = Constant <value_ints = [0, 1, 0]> ()
    nms_label_offsets = Mul(nms_second_label_column, nms_only_label)
    nms_kept = Add(nms_second, nms_label_offsets)
"""


def append_nms(
    model: "ModelProto", score_threshold: float, duplicate_filter: DuplicateFilter
) -> None:
    """The outputs become the batch's detections, best first, with the image that each is in."""
    selection = MULTI_LABEL_SELECTION if duplicate_filter.multi_label else SINGLE_LABEL_SELECTION
    text = TAIL.format(
        opset=OPSET,
        score_threshold=score_threshold,
        iou_threshold=duplicate_filter.iou_threshold,
        selection=selection.format(cross_class_threshold=duplicate_filter.cross_class_threshold),
    )
    graph, tail = model.graph, import_onnx().parser.parse_model(text).graph
    for node in graph.node:
        node.output[:] = [f"all_{name}" if name in OUTPUTS else name for name in node.output]
    graph.node.extend(tail.node)
    del graph.output[:]
    graph.output.extend(tail.output)
