import numpy as np
import pytest
import torch
from helpers import detections, same_detections
from PIL import Image
from torchmetrics.detection import MeanAveragePrecision

from yolo4sod import Detections, InputError
from yolo4sod.inference.drawing import class_colour

FOUND = detections([[100, 120, 130, 160], [5, 5, 7, 9], [1, 1, 2, 2]], [0.9, 0.5, 0.3], [1, 0, 1])


@pytest.mark.parametrize(
    ("index", "names"),
    [
        (1, ["bus"]),
        (-1, ["car"]),
        (slice(2), ["car", "bus"]),
        (slice(None, None, -2), ["car", "car"]),
        ([1, 0], ["bus", "car"]),
        ([], []),
        (FOUND.scores < 0.6, ["bus", "car"]),
        (np.array([False, True, False]), ["bus"]),
    ],
)
def test_indexing(index, names):
    assert FOUND[index].names == names


def test_filter_count_and_convert():
    assert FOUND.counts() == {"car": 2, "bus": 1}
    assert [len(one) for one in FOUND] == [1, 1, 1]
    best = FOUND.filter(classes="car", min_score=0.5)
    assert best.xywh.tolist() == [[100, 120, 30, 40]]
    assert best.to_records() == [
        {"class": "car", "label": 1, "score": 0.9, "box": [100, 120, 130, 160]}
    ]
    with pytest.raises(InputError, match="the classes are bus, car"):
        FOUND.filter(classes=["cars"])


@pytest.mark.parametrize("found", [FOUND, FOUND[:0]])
def test_through_supervision(found):
    theirs = found.to_supervision()
    assert theirs.box_area.tolist() == [1200, 8, 1][: len(found)]
    assert theirs["class_name"].tolist() == found.names
    assert same_detections(Detections.from_supervision(theirs, found.class_names), found)


def test_torchmetrics_takes_the_dicts():
    metric = MeanAveragePrecision()
    metric.update([FOUND[:1].to_dict()], [FOUND[:2].to_dict()])
    assert metric.compute()["map_50"] == 0.5  # the car is found, the bus is not


def test_labels_must_have_names():
    with pytest.raises(InputError, match="2 class names"):
        detections(torch.zeros(1, 4), [1], [2])


def test_drawing_marks_a_copy():
    photo = Image.new("RGB", (300, 200))
    picture = FOUND.draw(photo)
    assert picture.getpixel((100, 140)) == class_colour(1)
    assert picture.getpixel((115, 140)) == (0, 0, 0)
    assert photo.getbbox() is None
