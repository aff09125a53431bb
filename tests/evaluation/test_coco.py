import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import VISDRONE, detections, needs_shared, tiny_detector
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from yolo4sod import InputError, Predictor, evaluate, evaluate_detections, read_dataset
from yolo4sod.data.dataset import Annotation, Dataset


def pycocotools_figures(dataset, found):
    objects, results = [], []
    for image, (sample, ours) in enumerate(zip(dataset.samples, found, strict=True)):
        for (x1, y1, x2, y2), label, _, _ in sample.objects.tolist():
            box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": 0}
            objects.append({"id": len(objects) + 1, "image_id": image, "category_id": label, **box})
        rows = zip(*(x.tolist() for x in ours.to_dict().values()), strict=True)
        for (x1, y1, x2, y2), score, label in sorted(rows, key=lambda row: -row[1])[:500]:
            box = [x1, y1, x2 - x1, y2 - y1]
            results.append({"image_id": image, "category_id": label, "bbox": box, "score": score})
    truth = COCO()
    images, categories = ([{"id": n} for n in range(len(x))] for x in (found, dataset.class_names))
    truth.dataset = {"info": {}, "images": images, "categories": categories, "annotations": objects}
    truth.createIndex()
    return figures_of(truth, results)


def figures_of(truth, results, limit=500):
    scorer = COCOeval(truth, truth.loadRes(results), "bbox")
    scorer.params.maxDets = [1, 10, limit]
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    precision = scorer.eval["precision"][..., 0, 2]  # its own summary takes AP at 100 detections
    figures = [precision[precision >= 0].mean(), *scorer.stats[1:6], scorer.stats[8]]
    return [None if x < 0 else pytest.approx(100 * x, abs=1e-6) for x in figures]


@pytest.mark.parametrize("seed", range(3))
def test_matches_pycocotools_on_random_scenes(seed):
    rng = np.random.default_rng(seed)
    dataset, found = Dataset(("a", "b", "absent")), []
    for count, guesses in ((0, 5), (40, 0), (30, 60), (300, 700)):
        corners = rng.uniform(0, 800, (count + 1, 2))
        boxes = np.hstack([corners, corners + rng.uniform(5, 150, (count + 1, 2))])
        labels = rng.integers(2, size=count + 1)
        dataset.add(Path(), (999, 999), list(map(Annotation, map(tuple, boxes[:count]), labels)))
        picks = rng.integers(count + 1, size=guesses)
        guessed = boxes[picks] + rng.uniform(-2, 2, (guesses, 4))
        named = np.where(rng.random(guesses) < 0.2, rng.integers(3, size=guesses), labels[picks])
        found.append(detections(guessed, rng.random(guesses).round(2), named, dataset.class_names))
    assert list(evaluate_detections(found, dataset).overall.values()) == pycocotools_figures(
        dataset, found
    )


@pytest.mark.parametrize("seed", range(3))
def test_matches_pycocotools_on_files_with_crowds_areas_and_ties(tmp_path, seed):
    rng, annotations, results = np.random.default_rng(seed), [], []
    ids, categories = rng.permutation(50)[:6].tolist(), [3, 17, 90]
    for image in ids:
        Image.new("L", (500, 500)).save(tmp_path / f"{rng.integers(10**9)}-{image}.png")
        for _ in range(40):
            box = [
                *rng.integers(0, 200, 2).tolist(),
                *rng.choice([20, 32, 40, 96, 150], 2).tolist(),
            ]
            about = {"image_id": image, "category_id": int(rng.choice(categories))}
            sizes = {
                "area": box[2] * box[3] * rng.choice([0.5, 1]),
                "iscrowd": int(rng.random() < 0.1),
            }
            annotations.append({"id": len(annotations) + 1, "bbox": box, **about, **sizes})
            for shift in rng.integers(-6, 7, (2, 4)):
                results.append(
                    {"bbox": (box + shift).tolist(), "score": round(rng.random(), 1), **about}
                )
    content = {
        "info": {},
        "images": [
            {"id": int(p.stem.split("-")[1]), "file_name": p.name} for p in tmp_path.iterdir()
        ],
        "categories": [{"id": n, "name": f"class {n}"} for n in categories],
        "annotations": annotations,
    }
    (labels := tmp_path / "labels.json").write_text(json.dumps(content))
    (tmp_path / "results.json").write_text(json.dumps(results))
    scores = evaluate_detections(tmp_path / "results.json", labels, max_detections=100)
    assert list(scores.overall.values()) == figures_of(COCO(labels), results, 100)


@needs_shared
def test_matches_pycocotools_on_real_detections(nano):
    dataset = read_dataset(VISDRONE, "val")
    del dataset.samples[12:]
    found = list(
        Predictor(nano, 0.001, multi_label=True).stream(sample.path for sample in dataset.samples)
    )
    assert list(evaluate(nano, dataset).overall.values()) == pycocotools_figures(dataset, found)


@needs_shared
def test_the_bundled_nano_keeps_its_accuracy(nano):
    assert evaluate(nano, VISDRONE).overall["AP50"] >= 45.5


def test_classes_are_matched_by_name_and_nothing_found_scores_zero():
    dataset = Dataset(("Car", "van"))
    dataset.add(Path(), (99, 99), [Annotation((0, 0, 9, 9), 0)])
    car = detections(torch.tensor([[0, 0, 9, 9]] * 2), [0.5, 0.9], [1, 0], ("bus", "car"))
    scores = evaluate_detections([car], dataset)
    assert (scores.overall["AP"], scores.classes["van"]["AP"]) == (pytest.approx(100), None)
    assert evaluate_detections([car[:0]], dataset).overall["AP50"] == 0
    with pytest.raises(InputError, match="knows none"):
        evaluate(tiny_detector(), dataset)
