"""Measures the accuracy that a quantised file loses."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from yolo4sod.data.dataset import Annotation, Dataset
from yolo4sod.data.images import read_header
from yolo4sod.evaluation.evaluate import evaluate
from yolo4sod.evaluation.scores import Scores
from yolo4sod.files import Location
from yolo4sod.inference.predictor import Predictor
from yolo4sod.models.detector import Detector


class Int8Cost(NamedTuple):
    """Without labels, both are scored on what the original finds: agreement, not accuracy."""

    original: Scores
    quantised: Scores
    labelled: bool


def int8_cost(
    model: Detector, file: Location, data: Dataset | Sequence[Path], *, progress: bool = True
) -> Int8Cost:
    """Scores `model` in float32 and the `file` exported from it, on a data set or plain images."""
    dataset = data if isinstance(data, Dataset) else _labelled_by(model, data)
    original = evaluate(model, dataset, progress=progress, precision="float32", backend="torch")
    return Int8Cost(original, evaluate(file, dataset, progress=progress), dataset is data)


def _labelled_by(model: Detector, images: Sequence[Path]) -> Dataset:
    dataset = Dataset(model.class_names)
    predictor = Predictor(model, multi_label=True, precision="float32", backend="torch")
    for image, found in zip(images, predictor.stream(images), strict=True):
        rows = zip(map(tuple, found.boxes.tolist()), found.labels.tolist(), strict=True)
        dataset.add(image, read_header(image)[0], [Annotation(*row) for row in rows])
    return dataset
