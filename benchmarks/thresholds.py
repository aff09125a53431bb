"""Precision, recall and F1 over all objects at IoU 0.5, by score threshold.

python benchmarks/thresholds.py VISDRONE_FOLDER [MODEL]
"""

import sys

import torch
from torchvision.ops import box_iou

from yolo4sod import Predictor, load_detector, read_dataset


def match_objects(detections, sample):
    """Matches greedily within each class, and returns a mask of detections and one of objects."""
    same_class = detections.labels[:, None] == sample.labels
    overlaps = box_iou(detections.boxes, sample.boxes) * same_class
    matches = torch.zeros_like(same_class)
    for index, row in enumerate(overlaps):
        if len(row) and row.max() >= 0.5:
            matches[index, row.argmax()] = True
            overlaps[:, row.argmax()] = 0
    return matches.any(1), matches.any(0)


def main(data, name="ours-nano"):
    samples = read_dataset(data, "val").samples
    objects = sum(len(sample.labels) for sample in samples)
    found = list(Predictor(load_detector(name), 0.1).stream(sample.path for sample in samples))
    scores = torch.cat([one.scores for one in found])
    right = torch.cat([match_objects(*pair)[0] for pair in zip(found, samples, strict=True)])
    for threshold in (0.15, 0.2, 0.25, 0.3, 0.35, 0.4):
        kept = right[scores > threshold]
        precision, recall = 100 * kept.sum() / len(kept), 100 * kept.sum() / objects
        f1 = 2 * precision * recall / (precision + recall)
        print(f"{threshold:.2f}: precision {precision:.1f}, recall {recall:.1f}, F1 {f1:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
