import json
from pathlib import Path

import numpy as np
import pytest
from helpers import detections
from hypothesis import given
from hypothesis import strategies as st
from label_files import Scene, coco, pascal_voc, roboflow_yolo, save, visdrone
from PIL import Image

from yolo4sod import Detections, InputError, Tiling, evaluate, evaluate_detections, read_dataset
from yolo4sod.data.dataset import Annotation, Dataset, Role
from yolo4sod.data.readers.visdrone import CLASS_NAMES
from yolo4sod.evaluation.matching import FOUND, PAIRS, Comparison

A, B, C, FAR = (10, 10, 20, 20), (30, 10, 40, 20), (50, 10, 60, 20), (70, 70, 80, 80)
BUS, CAR = 0, 1


def labelled(*images, path=Path()):
    dataset = Dataset(("bus", "car"))
    for rows in images:
        dataset.add(path, (100, 100), [Annotation(*row) for row in rows])
    return dataset


@given(st.lists(st.lists(st.integers(0, 5), unique=True), max_size=9), st.sets(st.integers(0, 5)))
def test_matching_all_at_once_equals_taking_turns(wishes, shareable):
    expected = []
    for wished in wishes:
        expected.append(next((n for n in wished if n in shareable or n not in expected), -1))
    truth = labelled([((n, 0, n + 1, 1), 0) for n in range(6)]).samples[0].annotations
    pairs = np.array([(d, n, 1) for d, wished in enumerate(wishes) for n in wished], PAIRS)
    comparison = Comparison([truth], [np.zeros(len(wishes), FOUND)])
    assert comparison.match(pairs, np.isin(range(6), list(shareable))).tolist() == expected


def test_voc_by_hand():
    dataset = labelled([(A, CAR), (B, CAR), (C, CAR), ((0, 50, 9, 59), CAR, Role.DIFFICULT)])
    # Right, neither, a duplicate, right, wrong; the third car is missed.
    found = detections([A, (0, 50, 9, 59), A, B, FAR], [0.9, 0.85, 0.8, 0.7, 0.305], [CAR] * 5)
    scores = evaluate_detections([found], dataset, protocol="voc")
    assert scores.overall["AP50"] == pytest.approx(100 * (1 + 2 / 3) / 3)
    assert [scores.overall[name] for name in ("precision", "recall")] == pytest.approx(
        [200 / 3] * 2
    )
    assert scores.settings["score_threshold"] == 0.31
    assert scores.classes["bus"]["AP50"] is None


def test_voc_gives_no_second_choice_where_coco_does():
    dataset = labelled([(A, CAR), ((12, 10, 22, 20), CAR)])
    found = [detections([A, A], [0.9, 0.8], [CAR, CAR])]
    ap50 = [
        evaluate_detections(found, dataset, protocol=p).overall["AP50"] for p in ("voc", "coco")
    ]
    assert ap50 == pytest.approx([50, 100])


def test_visdrone_by_hand():
    region = ((60, 60, 90, 90), -1, Role.UNLABELLED)
    dataset = labelled([(A, CAR), (B, BUS), (FAR, BUS), region], [(A, CAR)])
    found = [detections([FAR, A, C, B], [0.9, 0.8, 0.7, 0.6], [CAR, CAR, BUS, BUS])]
    found.append(detections([A], [0.5], [CAR]))
    scores = evaluate_detections(found, dataset, protocol="visdrone").overall
    # Cars are in two images and all right; the one bus that counts comes after a wrong one.
    assert scores["AP50"] == pytest.approx((2 * 100 + 50) / 3)
    assert (scores["AR1"], scores["AR500"]) == pytest.approx((200 / 3, 100))


def test_the_report_holds_the_confusion_and_the_worst_image(tmp_path):
    save(tmp_path / "a.png", Image.new("RGB", (100, 100)))
    dataset = labelled([(A, CAR), (B, CAR), (C, BUS)], [(A, CAR)], path=tmp_path / "a.png")
    dataset.class_names = names = ("$bus^$", "_car")
    first = detections([A, B, FAR, C], [0.9, 0.8, 0.7, 0.1], [CAR, BUS, CAR, BUS], names)
    evaluate_detections([first, first[:1]], dataset, out=tmp_path / "out")
    report = json.loads((tmp_path / "out" / "scores.json").read_text())
    assert report["confusion"] == [[0, 0, 1], [1, 2, 0], [0, 1, 0]]
    pictures = sorted(p.name for p in (tmp_path / "out").rglob("*.??g") if Image.open(p).width > 99)
    assert pictures == ["1.jpg", "confusion.png", "precision-recall.png"]


def test_all_four_formats_give_the_same_scores(nano, street, tmp_path):
    objects = [(name, *box) for name, box in zip(street.names, street.boxes, strict=True)]
    scenes = [Scene("a", "train", Image.new("L", (9, 9)), [("bus", 1, 1, 5, 5)])]
    scenes += [
        Scene("a", "val", street.image, objects),
        Scene("b", "val", street.image, objects[::2]),
    ]
    tools = (visdrone, roboflow_yolo, coco, pascal_voc)
    paths = [tool(tmp_path / tool.__name__, scenes, CLASS_NAMES) for tool in tools]
    for protocol in ("coco", "visdrone", "voc"):
        first, *others = (evaluate(nano, p, protocol=protocol, size=640).overall for p in paths)
        assert 10 < first["AP50"] < 99
        assert others == [pytest.approx(first, abs=1e-9)] * 3


def test_tiled_scoring_runs_the_tiles(nano, drawn_data):
    whole, tiled = (
        evaluate(nano, drawn_data, size=128, tiling=tiling).overall["AP50"]
        for tiling in (None, Tiling(scale=0.8))
    )
    assert tiled > whole + 30


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"image_id": "elsewhere"}, "no detections for these images"),
        ({"category_id": 0}, "detection 1: the data set's category ids are 1, 2"),
        ({"score": "high"}, "detection 1"),
    ],
)
def test_a_results_file_that_does_not_fit_is_refused(drawn_data, tmp_path, row, cause):
    good = {"image_id": 0, "category_id": 4, "bbox": [1, 2, 3, 4], "score": 0.5}
    save(tmp_path / "results.json", json.dumps([good | row]))
    with pytest.raises(InputError, match=cause):
        evaluate_detections(tmp_path / "results.json", read_dataset(drawn_data, "val"))


def test_a_class_that_the_detections_lack_is_named(drawn_data):
    dataset = read_dataset(drawn_data, "val")
    names = ["auto" if name == "car" else name for name in dataset.class_names]
    found = [Detections.from_dict(target, names) for _, target in dataset]
    with pytest.warns(UserWarning, match="scoring 0: car$"):
        assert evaluate_detections(found, dataset).overall["AP"] == 50
    with pytest.raises(InputError, match="from_dict"):
        evaluate_detections([one.to_dict() for one in found], dataset)


def ap_of_saved(root, dataset, *rows):
    perfect = {"category_id": 1, "bbox": [10, 10, 10, 10], "score": 0.5}
    save(root / "results.json", json.dumps([perfect | row for row in rows]))
    return evaluate_detections(root / "results.json", dataset).overall["AP"]


def test_saved_detections_go_to_the_right_image_and_class(tmp_path):
    names = [("train", "000001"), ("val", "000001"), ("val", "100000")]
    scenes = [Scene(name, split, Image.new("L", (99, 99)), [("car", *A)]) for split, name in names]
    dataset = read_dataset(roboflow_yolo(tmp_path / "yolo", scenes, ["car"]), "val")
    assert ap_of_saved(tmp_path, dataset, {"image_id": 1}, {"image_id": 100_000}) == 100
    other_split = {"file_name": str(tmp_path / "yolo/train/images/000001.png")}
    assert ap_of_saved(tmp_path, dataset, other_split, {"image_id": 100_000}) == pytest.approx(
        50.5, abs=0.1
    )

    lights = [scene._replace(objects=[("red", *A)]) for scene in scenes]
    with pytest.raises(InputError, match="no order"):
        ap_of_saved(tmp_path, pascal_voc(tmp_path / "voc", lights, ()), {"image_id": "val100000"})


def test_detections_of_no_known_class_are_refused_and_not_scored_as_zero(drawn_data):
    with pytest.raises(InputError, match="none of the classes"):
        evaluate_detections([detections([[0, 0, 9, 9]], [0.9], [0], ("0", "1"))], drawn_data)
