"""Writes an evaluation's figures, plots and worst images to a folder."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yolo4sod.data.dataset import Dataset
from yolo4sod.data.images import load_image, to_pillow
from yolo4sod.evaluation.mistakes import OUTCOMES, Mistakes
from yolo4sod.evaluation.plots import plot_confusion, plot_precision_recall
from yolo4sod.evaluation.scores import Scores
from yolo4sod.files import absolute
from yolo4sod.inference.drawing import draw_boxes
from yolo4sod.inference.output_folder import OutputFolder, get_recorded_path

WORST_IMAGES = 8
OUTCOME_COLOURS = ((0, 255, 0), (255, 220, 0), (255, 70, 70), (0, 200, 255))


def write_report(out: Path, scores: Scores, dataset: Dataset, found: Sequence[np.ndarray]) -> None:
    folder = OutputFolder(out, (sample.path for sample in dataset.samples))
    mistakes = Mistakes(dataset, found)
    misses = np.argsort(-mistakes.misses, kind="stable")[:WORST_IMAGES].tolist()
    worst = {image: dataset.samples[image].path for image in misses if mistakes.misses[image]}
    root = Path(os.path.commonpath(absolute(sample.path).parent for sample in dataset.samples))
    worst_paths = [get_recorded_path(path, root) for path in worst.values()]
    details = {"confusion": mistakes.confusion.tolist(), "worst": worst_paths}
    folder.write_text("scores.json", json.dumps(scores.to_json() | details))
    plot_precision_recall(scores, folder.claim("precision-recall.png"))
    plot_confusion(mistakes.confusion, dataset.class_names, folder.claim("confusion.png"))
    for rank in range(len(worst) + 1, WORST_IMAGES + 1):  # of an earlier report
        if f"worst/{rank}.jpg" in folder.origins:
            (out / f"worst/{rank}.jpg").unlink(missing_ok=True)
    for rank, (image, path) in enumerate(worst.items(), start=1):
        picture = to_pillow(load_image(path))
        draw_boxes(picture, *mistakes.in_image(image), OUTCOMES, OUTCOME_COLOURS.__getitem__)
        folder.write_picture(f"worst/{rank}", picture)
