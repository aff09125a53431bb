import json

import pytest
from helpers import detections

from yolo4sod import InputError, detect_files, evaluate_detections, read_dataset


def test_a_report_holds_no_absolute_path(drawn_data, tmp_path):
    found = [detections([[0, 0, 9, 9]], [0.9], [0], ("car", "pedestrian"))]
    evaluate_detections(found, read_dataset(drawn_data, "val"), out=tmp_path)
    worst = json.loads((tmp_path / "scores.json").read_text())["worst"]
    assert worst == ["VisDrone2019-DET-val/images/0.jpg"]
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path.name for path in files if bytes(drawn_data) in path.read_bytes()] == []


def test_recorded_paths_distinguish_splits_that_share_file_names(predictor, drawn_data, tmp_path):
    detect_files(predictor, drawn_data / "VisDrone2019-DET-val" / "images", tmp_path)
    scores = evaluate_detections(tmp_path, read_dataset(drawn_data, "val"))
    assert scores.overall["AP50"] > 50
    with pytest.raises(InputError, match="no detections for these images"):
        evaluate_detections(tmp_path, read_dataset(drawn_data, "train"))
