"""Duplicate boxes, riders and AP50 with each kind of NMS.

python benchmarks/duplicate_boxes.py VISDRONE [MODEL]
"""

import sys

from torchvision.ops import box_iou

from yolo4sod import Predictor, evaluate, read_dataset

MODES = {
    "default": {"multi_label": False},
    "multi_label": {"multi_label": True},
    "class_agnostic": {"class_agnostic": True},
}
DUPLICATE_IOU, RIDER_IOU = 0.85, 0.2


def count_duplicates(detections):
    """Counts the boxes that overlap another, so both of a pair."""
    overlaps = box_iou(detections.boxes, detections.boxes).fill_diagonal_(0)
    return int((overlaps > DUPLICATE_IOU).any(1).sum())


def count_riders(detections):
    """Counts the `people` boxes that overlap a two-wheeler."""
    people, vehicles = (detections.filter(classes=c) for c in ("people", ["motor", "bicycle"]))
    return int((box_iou(people.boxes, vehicles.boxes) > RIDER_IOU).any(1).sum())


def main(data, model="ours-nano"):
    dataset = read_dataset(data, "val")
    for name, options in MODES.items():
        predictor = Predictor(model, backend="torch", **options)
        results = list(predictor.stream(sample.path for sample in dataset.samples))
        box_count, duplicate_count, rider_count = (
            sum(map(count, results)) for count in (len, count_duplicates, count_riders)
        )
        scores = evaluate(model, dataset, backend="torch", progress=False, **options)
        print(
            f"{name}: {box_count} boxes, {duplicate_count / box_count:.2%} overlap another by "
            f"IoU > {DUPLICATE_IOU}, {rider_count} riders; {scores.headline()}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
