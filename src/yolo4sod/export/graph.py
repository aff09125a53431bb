"""Traces a detector to an ONNX graph."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from yolo4sod.errors import import_extra
from yolo4sod.models.detector import Detector, RawDetector
from yolo4sod.models.folding import fold_constants

if TYPE_CHECKING:
    from onnx import ModelProto

OPSET = 18
INPUT, OUTPUTS = "images", ("boxes", "scores")
TRACED_SHAPE = (2, 3, 225, 321)  # no two sides alike at any stride, and none of them 1


def raw_names(levels: int) -> list[str]:
    """The head's maps keep these names in every graph, so that a back end can stop there."""
    return [f"raw_{level}" for level in range(levels)]


class _Traced(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.network, self.decoder = RawDetector(detector), detector.head.decoder

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        maps = self.network(images)
        outputs = self.decoder(maps)
        objectness = outputs["objectness_logits"].sigmoid().unsqueeze(2)
        return outputs["boxes"], objectness * outputs["class_logits"].sigmoid(), *maps


def trace(model: Detector) -> "ModelProto":
    """A graph for any batch, height and width, whose outputs include the raw maps."""
    import_extra("onnxscript", feature="Exporting", extra="onnx")
    folded = fold_constants(copy.deepcopy(model).cpu().to(memory_format=torch.contiguous_format))
    with quiet():
        program = torch.onnx.export(
            _Traced(folded).eval(),
            (torch.zeros(TRACED_SHAPE),),
            input_names=[INPUT],
            output_names=[*OUTPUTS, *raw_names(len(model.config.anchors))],
            dynamic_shapes=({0: "batch", 2: "height", 3: "width"},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths in them
    for output in graph.graph.output[: len(OUTPUTS)]:
        output.type.tensor_type.shape.dim[1].dim_param = "predictions"
    return graph


def hide_raw_maps(graph: "ModelProto") -> None:
    graph.graph.value_info.extend(graph.graph.output[len(OUTPUTS) :])
    del graph.graph.output[len(OUTPUTS) :]


@contextmanager
def quiet() -> Iterator[None]:
    """The tools report on their own workings, and none of that is the user's to mend."""
    level, handler = logging.root.manager.disable, logging.NullHandler()
    logging.disable(logging.WARNING)
    logging.root.addHandler(handler)  # or `logging.warning` would install one for good
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.root.removeHandler(handler)
        logging.disable(level)
