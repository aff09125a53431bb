"""Scores drawn streets with torchmetrics: python examples/score_with_torchmetrics.py

Needs `pip install torchmetrics pycocotools`.
"""

import torch
from torchmetrics.detection import MeanAveragePrecision

from yolo4sod import Predictor, build_detector
from yolo4sod.data.street import draw_street

model = build_detector("ours-nano", pretrained="visdrone")
predictor, metric = Predictor(model, score_threshold=0.1), MeanAveragePrecision()
metric.warn_on_many_detections = False
for seed in range(3):
    street = draw_street(seed)
    labels = [model.class_names.index(name) for name in street.names]
    target = {"boxes": torch.tensor(street.boxes), "labels": torch.tensor(labels)}
    metric.update([predictor(street.image).to_dict()], [target])
print(f"AP50 on three drawn streets: {100 * metric.compute()['map_50']:.1f}")
