"""From scratch on the same images and cores: YOLO11n, then `ours-nano` for a quarter of the time.

python benchmarks/time_to_accuracy.py VISDRONE_FOLDER WORK_FOLDER [MINUTES] [peer|ours]

Needs ultralytics. Both are on their default recipes, and both are scored by `evaluate_detections`.
"""

import json
import sys
import time
from pathlib import Path

import torch
from timing import THREADS, describe_machine

from yolo4sod import Detections, evaluate, evaluate_detections, read_dataset, train
from yolo4sod.ops.boxes import box_centres, box_sizes

PEER_TEST_SIZES = (640, 960, 1280)  # it trains at 640, and is given the best of these


def write_yolo_copy(dataset, folder):
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True)
    for sample in dataset.samples:
        (folder / "images" / sample.path.name).symlink_to(sample.path)
        boxes = torch.cat([box_centres(sample.boxes), box_sizes(sample.boxes)], dim=1)
        shares = boxes / torch.tensor([sample.width, sample.height] * 2)
        rows = zip(sample.labels.tolist(), shares.tolist(), strict=True)
        text = "".join(f"{label} {' '.join(map(str, box))}\n" for label, box in rows)
        (folder / "labels" / f"{sample.path.stem}.txt").write_text(text)


def write_yolo_dataset(data, directory):
    """Returns the path of its `data.yaml`."""
    training, validation = read_dataset(data, "train"), read_dataset(data, "val")
    write_yolo_copy(training, directory / "train")
    # Ultralytics always validates, so it gets a single image for that.
    write_yolo_copy(validation.subset(validation.samples[:1]), directory / "val")
    paths = {"path": str(directory), "train": "train/images", "val": "val/images"}
    (directory / "data.yaml").write_text(json.dumps({**paths, "names": training.class_names}))
    return directory / "data.yaml"


def run_peer(data, work, minutes):
    from peers import YOLO

    data_yaml, validation = write_yolo_dataset(data, work), read_dataset(data, "val")
    model, started = YOLO("yolo11n.yaml"), time.monotonic()
    model.add_callback("on_train_batch_start", lambda _: torch.set_num_threads(THREADS))
    options = {
        "device": "cpu",
        "pretrained": False,
        "plots": False,
        "project": work,
        "name": "peer",
    }
    model.train(data=data_yaml, time=minutes / 60, **options)
    print(
        f"YOLO11n: {(time.monotonic() - started) / 60:.1f} minutes, epoch {model.trainer.epoch + 1}"
    )

    def detect(sample, size):
        boxes = model(sample.path, imgsz=size, conf=0.001, max_det=500, verbose=False)[0].boxes
        fields = {"boxes": boxes.xyxy, "scores": boxes.conf, "labels": boxes.cls}
        return Detections.from_dict(fields, validation.class_names)

    for size in PEER_TEST_SIZES:
        found = (detect(sample, size) for sample in validation.samples)
        print(f"  at {size}: {evaluate_detections(found, validation).headline()}", flush=True)


def run_ours(data, work, minutes):
    started = time.monotonic()
    # A twentieth is left for reading the data, and for steps that take longer than the timed ones.
    model = train(
        data, "ours-nano", work / "ours", hours=0.95 * minutes / 60, validations=0, progress=False
    )
    print(f"ours-nano: {(time.monotonic() - started) / 60:.1f} minutes")
    print(f"  at {model.config.image_size}: {evaluate(model, data, progress=False).headline()}")


def main(data, work, minutes="40", only=None):
    print(describe_machine(), flush=True)
    if only != "ours":
        run_peer(data, Path(work).resolve(), float(minutes))
    if only != "peer":
        run_ours(data, Path(work), float(minutes) / 4)


if __name__ == "__main__":
    main(*sys.argv[1:])
