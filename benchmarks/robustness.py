"""Accuracy away from upright VisDrone images: rotation, other data sets and empty land.

python benchmarks/robustness.py PREPARED MODEL [MODEL...]

PREPARED is the output of recipes/prepare_data.py. No model was trained on these scenes.
"""

import statistics
import sys
from dataclasses import replace
from pathlib import Path

import torch

from yolo4sod import Predictor, evaluate_detections, read_dataset
from yolo4sod.evaluation.evaluate import LOWEST_SCORE

MERGED_CLASSES = {"traffic": ("car", "van", "truck", "bus"), "people": ("pedestrian", "people")}


def detect_rotated(predictor, image, quarter_turns):
    """Detects in the image rotated counterclockwise, and rotates the boxes back."""
    rotated = image.rot90(quarter_turns, (1, 2))
    detections, (height, width) = predictor(rotated), rotated.shape[1:]
    boxes = detections.boxes
    for _ in range(quarter_turns):
        x1, y1, x2, y2 = boxes.unbind(1)
        boxes = torch.stack([height - y2, x1, height - y1, x2], dim=1)
        height, width = width, height
    return replace(detections, boxes=boxes)


def score_rotated(predictor, dataset, quarter_turns):
    detections = (detect_rotated(predictor, image, quarter_turns) for image, _ in dataset)
    return evaluate_detections(detections, dataset)


def score_merged(model, dataset, class_names):
    """AP50 on a set with one class, which the model's `class_names` all count as."""
    predictor = Predictor(model, LOWEST_SCORE, classes=class_names, class_agnostic=True)
    label = predictor.class_names.index(class_names[0])
    detections = predictor.stream(sample.path for sample in dataset.samples)
    merged = (replace(x, labels=torch.full_like(x.labels, label)) for x in detections)
    return evaluate_detections(merged, dataset).overall["AP50"]


def main(prepared, *models):
    validation = read_dataset(Path(prepared, "aerial"), "val")
    nadir, empty = (read_dataset(Path(prepared, name)) for name in ("nadir", "empty"))
    for model in models:
        print(model)
        predictor = Predictor(model, LOWEST_SCORE, multi_label=True, max_detections=500)
        upright, rotated = (score_rotated(predictor, validation, n).overall["AP50"] for n in (0, 1))
        print(f"  AP50 upright {upright:.1f}, rotated {rotated:.1f}: {rotated / upright:.0%}")
        cars = (score_rotated(predictor, nadir, n).classes["car"]["AP50"] for n in range(4))
        print("  nadir cars, AP50 by quarter turn:", *(f"{score:.1f}" for score in cars))
        for name, class_names in MERGED_CLASSES.items():
            score = score_merged(model, read_dataset(Path(prepared, name)), class_names)
            print(f"  {name}: AP50 {score:.1f}")
        counts = list(map(len, Predictor(model).stream(sample.path for sample in empty.samples)))
        print(f"  boxes per empty image: mean {statistics.fmean(counts):.2f}, max {max(counts)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
