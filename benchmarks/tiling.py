"""Tiled detection against SAHI: time on large photos, and accuracy on 25 pasted photos.

python benchmarks/tiling.py VISDRONE_FOLDER LARGE_PHOTO_FOLDER    (needs sahi and ultralytics)
"""

import sys
from pathlib import Path

import torch
from pasted import Pasted
from peers import YOLO
from sahi.models.base import DetectionModel
from sahi.models.ultralytics import UltralyticsDetectionModel
from sahi.predict import get_sliced_prediction
from sahi.prediction import ObjectPrediction
from timing import describe_machine, take_turns

from yolo4sod import Detections, Predictor, load_detector, read_dataset
from yolo4sod.files import find_files

SAHI_INPUT = 640
SCORING_THRESHOLD = 0.01  # SAHI's merging takes too long at the usual 0.001


class DrivenBySahi(DetectionModel):
    """This project's tuned predictor, without its tiling."""

    def set_model(self, model):
        self.model = model

    def perform_inference(self, image):
        self._original_predictions = self.model(image)

    def _create_object_prediction_list_from_original_predictions(
        self, shift_amount_list, full_shape_list
    ):
        shift, full_shape = (
            value[0] if value and isinstance(value[0], list) else value
            for value in (shift_amount_list, full_shape_list)
        )
        self._object_prediction_list_per_image = [
            [
                ObjectPrediction(
                    r["box"], r["label"], r["class"], None, r["score"], shift, full_shape
                )
                for r in self._original_predictions.to_records()
            ]
        ]


def sahi(peer, model):
    """SAHI on its defaults, with slices that show objects at the scale of the model's own tiles."""
    side = round(SAHI_INPUT * model.config.photo_size / model.config.image_size)
    return lambda image: get_sliced_prediction(image, peer, side, side, verbose=0)


def sahi_with_our_model(model, threshold):
    predictor = Predictor(
        model,
        threshold,
        multi_label=True,
        size=SAHI_INPUT,
        tiling=None,
        device="cpu",
        backend="torch",
    )
    peer = DrivenBySahi(model=predictor, confidence_threshold=threshold, device="cpu")
    return sahi(peer, model)


def as_detections(result, class_names):
    found = result.object_prediction_list
    fields = {
        "boxes": torch.tensor([one.bbox.to_xyxy() for one in found]),
        "scores": [one.score.value for one in found],
        "labels": [one.category.id for one in found],
    }
    return Detections.from_dict(fields, class_names)


def main(data, photos):
    model = load_detector("ours-nano")
    # Untrained, so it finds nothing and SAHI has nothing to merge: the peer's best case.
    yolo = UltralyticsDetectionModel(
        model=YOLO("yolo11n.yaml"), image_size=SAHI_INPUT, device="cpu"
    )
    contenders = {
        "yolo4sod": Predictor(model, device="cpu", backend="torch"),
        "yolo4sod, openvino": Predictor(model, backend="openvino"),
        "yolo4sod, float32": Predictor(model, device="cpu", precision="float32", backend="torch"),
        "SAHI with YOLO11n": sahi(yolo, model),
        "SAHI with ours-nano": sahi_with_our_model(model, 0.25),
    }
    seconds, _ = take_turns(contenders, [str(path) for path in find_files(Path(photos))])
    print(describe_machine())
    for name, mean in seconds.items():
        print(
            f"{name:20} {1000 * mean:6.0f} ms a photo  {mean / seconds['yolo4sod']:.2f}x",
            flush=True,
        )

    validation = read_dataset(data, "val")
    pasted = Pasted(validation, first=0)
    print(f"AP50 on 25 photos pasted to {pasted.image.size}")
    for threshold in (0.001, SCORING_THRESHOLD):
        predictor = Predictor(model, threshold, multi_label=True, backend="torch")
        alone, tiled = pasted.one_by_one(predictor), pasted.score(predictor(pasted.image))
        print(f"scores above {threshold}: one by one {alone:.1f}, tiled {tiled:.1f}")
    result = sahi_with_our_model(model, SCORING_THRESHOLD)(pasted.image)
    by_sahi = pasted.score(as_detections(result, model.class_names))
    print(f"scores above {SCORING_THRESHOLD}: SAHI with ours-nano {by_sahi:.1f}")

    predictor = Predictor(model, 0.001, multi_label=True, backend="torch")
    for first in range(1, 5):  # a few rare objects sway the score of 25 photos
        pasted = Pasted(validation, first)
        alone, tiled = pasted.one_by_one(predictor), pasted.score(predictor(pasted.image))
        print(f"25 other photos: one by one {alone:.1f}, tiled {tiled:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
