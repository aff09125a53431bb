"""The COCO protocol against pycocotools: 548 images of 500 real detections, from the same files.

python benchmarks/scoring.py VISDRONE_FOLDER
"""

import contextlib
import io
import json
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from timing import describe_machine

from yolo4sod import Predictor, evaluate_detections, read_dataset

IMAGES, DETECTIONS = 548, 500


def write_files(dataset, folder):
    """Repeats the images until there are enough."""
    predictor = Predictor(
        "ours-nano", 0.0002, multi_label=True, max_detections=DETECTIONS, backend="torch"
    )
    found = predictor.stream([sample.path for sample in dataset.samples])
    images, objects, results = [], [], []
    for n, (sample, one) in enumerate(
        islice(cycle(zip(dataset.samples, found, strict=True)), IMAGES)
    ):
        (folder / f"{n}.jpg").symlink_to(sample.path)
        images.append({"id": n, "file_name": f"{n}.jpg"})
        for (x1, y1, x2, y2), label, _, area in sample.objects.tolist():
            row = {"id": len(objects) + 1, "image_id": n, "category_id": label, "iscrowd": 0}
            objects.append(row | {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": area})
        for box, row in zip(
            one.xywh.double().round(decimals=2).tolist(), one.to_records(), strict=True
        ):
            results.append(
                {"image_id": n, "category_id": row["label"], "bbox": box, "score": row["score"]}
            )
    categories = [{"id": n, "name": name} for n, name in enumerate(dataset.class_names)]
    content = {"info": {}, "images": images, "categories": categories, "annotations": objects}
    (folder / "labels.json").write_text(json.dumps(content))
    (folder / "results.json").write_text(json.dumps(results))
    print(f"{len(images)} images, {len(objects):,} objects, {len(results):,} detections")


def ours(folder):
    return evaluate_detections(folder / "results.json", folder / "labels.json").overall["AP"]


def pycocotools(folder):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(folder / "labels.json")
        scorer = COCOeval(truth, truth.loadRes(str(folder / "results.json")), "bbox")
        scorer.params.maxDets = [DETECTIONS]
        scorer.evaluate()
        scorer.accumulate()
    precision = scorer.eval["precision"][..., 0, 0]
    return 100 * precision[precision >= 0].mean()


def main(data):
    print(describe_machine())
    with tempfile.TemporaryDirectory() as name:
        write_files(read_dataset(data, "val"), Path(name))
        seconds = []
        for scorer in (ours, pycocotools):
            started = time.perf_counter()
            figure = scorer(Path(name))
            seconds.append(time.perf_counter() - started)
            print(f"{scorer.__name__:12} {seconds[-1]:5.1f} s  AP {figure:.9f}")
    print(f"{seconds[1] / seconds[0]:.1f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
