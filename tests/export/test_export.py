import copy
import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from helpers import PROJECT, assert_same_boxes, randomise_norms, tiny_detector
from PIL import Image
from torchvision.ops import box_iou

from yolo4sod import (
    InputError,
    Predictor,
    export_onnx,
    int8_cost,
    list_variants,
    postprocess,
    read_dataset,
)
from yolo4sod.inference.backends import choice

onnxruntime = pytest.importorskip("onnxruntime")


@pytest.fixture
def exported(nano, traced_once, tmp_path):
    export_onnx(nano, tmp_path / "nano.onnx", nms=True)
    return tmp_path / "nano.onnx"


def assert_same_objects(found, expected, tolerance):
    sure = expected[expected.scores > 0.4]
    assert len(sure) > 20
    assert len(found) == pytest.approx(len(expected), rel=0.1)
    gaps = torch.cdist(sure.boxes, found.boxes, p=float("inf")).amin(1)
    assert gaps.quantile(0.9) <= tolerance  # of two boxes that score alike, NMS may keep either


@pytest.mark.parametrize(
    "options",
    [
        {"variant": "yolov4-tiny"},
        *(pytest.param({"variant": v}, marks=pytest.mark.slow) for v in list_variants()),
        pytest.param({"backbone": "resnet10t"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_any_batch_and_size_matches_pytorch(options, tmp_path):
    model = randomise_norms(tiny_detector(**options))
    export_onnx(model, path := tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    assert [output.name for output in session.get_outputs()] == ["boxes", "scores"]
    assert b"site-packages" not in path.read_bytes()
    for shape in ((1, 3, 32, 32), (2, 3, 75, 200)):
        outputs = model(images := torch.rand(shape))
        boxes, scores = session.run(None, {"images": images.numpy()})
        expected = (
            outputs["objectness_logits"].sigmoid()[..., None] * outputs["class_logits"].sigmoid()
        )
        np.testing.assert_allclose(boxes, outputs["boxes"].detach(), rtol=1e-3, atol=1e-2)
        np.testing.assert_allclose(scores, expected.detach(), rtol=1e-3)


def test_a_graph_that_differs_from_the_model_is_not_written(nano, traced_once, tmp_path):
    other = copy.deepcopy(nano)
    other.head.predict[0].bias.data += 0.05
    with pytest.raises(FloatingPointError, match="differs from PyTorch"):
        export_onnx(other, tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("multi_label", [False, True])
def test_nms_in_the_graph_gives_what_postprocess_does(
    nano, street, traced_once, tmp_path, multi_label
):
    options = {"score_threshold": 0.02, "multi_label": multi_label}  # low, for many second labels
    export_onnx(nano, exported := tmp_path / "nano.onnx", nms=True, **options)
    onnx.checker.check_model(exported, full_check=True)
    pixels = torch.from_numpy(np.array(street.image)).permute(2, 0, 1) / 255
    images = torch.stack([pixels[:, :400, :640], torch.zeros(3, 400, 640), pixels[:, 400:, 640:]])
    session = onnxruntime.InferenceSession(exported)
    boxes, scores, labels, owners = session.run(None, {"images": images.numpy()})
    assert len(boxes) > 10
    for image, expected in enumerate(postprocess(nano(images), **options)):
        np.testing.assert_allclose(boxes[owners == image], expected.boxes, atol=0.01)
        np.testing.assert_allclose(scores[owners == image], expected.scores, atol=1e-4)
        assert labels[owners == image].tolist() == expected.labels.tolist()
    about = session.get_modelmeta().custom_metadata_map
    assert tuple(json.loads(about["class_names"])) == nano.class_names


def test_nms_in_the_graph_can_return_no_detections(exported):
    outputs = onnxruntime.InferenceSession(exported).run(
        None, {"images": np.zeros((1, 3, 400, 640), "f")}
    )
    assert [output.shape for output in outputs] == [(0, 4), (0,), (0,), (0,)]


def test_nan_weights_are_not_exported(nano, traced_once, tmp_path):
    diverged = copy.deepcopy(nano)
    diverged.head.predict[0].bias.data[0] = torch.nan
    with pytest.raises(FloatingPointError, match="weights probably contain NaN"):
        export_onnx(diverged, tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir())


def test_multi_label_requires_nms(nano, tmp_path):
    with pytest.raises(InputError, match="multi_label requires nms"):
        export_onnx(nano, tmp_path / "nano.onnx", multi_label=True)


def boxes_from_the_example(model, photo):
    script = "import runpy, sys; sys.modules.update(torch=None, yolo4sod=None)\n"
    script += "runpy.run_path(sys.argv.pop(1))"
    example = PROJECT / "examples" / "run_onnx.py"
    printed = subprocess.check_output(
        [sys.executable, "-c", script, example, model, photo], text=True
    )
    return torch.tensor([list(map(float, line.split()[2:])) for line in printed.splitlines()])


def test_the_example_needs_no_pytorch(exported, nano, street, tmp_path):
    predictor = Predictor(nano, 0.4, precision="float32", backend="torch")
    street.image.save(photo := tmp_path / "photo.png")
    expected = predictor(photo).boxes
    assert_same_boxes(expected, boxes_from_the_example(exported, photo)[: len(expected)], 1)

    # Upscaled to the model's size, a chip's vehicles would be too large to detect.
    street.image.crop((400, 300, 624, 524)).save(photo)
    expected = predictor(photo).filter(classes=["car", "van"]).boxes
    assert len(expected) > 0
    assert (
        box_iou(expected, boxes_from_the_example(exported, photo)).amax(1) > 0.5
    ).float().mean() > 0.7

    # Shrunk to the model's size, so long a photo would lose its people.
    Image.fromarray(np.tile(np.array(street.image)[200:600], (1, 5, 1))).save(photo)
    expected = predictor(photo).filter(classes="pedestrian").boxes
    assert len(expected) > 20
    overlaps = box_iou(expected, boxes_from_the_example(exported, photo)).amax(1)
    assert (overlaps > 0.5).float().mean() > 0.9


@pytest.mark.parametrize(
    ("backend", "precision", "tolerance"),
    [("onnxruntime", "auto", 0.01), ("openvino", "float32", 0.01), ("openvino", "auto", 0.5)],
)
def test_a_back_end_finds_what_pytorch_does(exported, nano, street, backend, precision, tolerance):
    # A lower threshold than the file's own NMS has, which must not apply.
    expected = Predictor(nano, 0.1, device="cpu", precision="float32", backend="torch")
    predictor = Predictor(exported, 0.1, precision=precision, backend=backend)
    # More shapes than OpenVINO keeps programs for, and one that is tiled.
    images = [street.image.crop((0, 0, 1280, height)) for height in range(800, 600, -45)]
    images.append(street.image.crop((0, 0, 2200, 800)))
    for found, image in zip(predictor.stream(images), images, strict=True):
        assert_same_objects(found, expected(image), tolerance)


def test_a_conversion_is_cached_and_auto_takes_it_when_it_pays(
    nano, traced_once, tmp_path, monkeypatch
):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(choice, "is_x86", lambda: True)

    def chosen(images, model=nano, precision="bfloat16"):
        return Predictor(model, device="cpu", precision=precision, expected_images=images).backend

    assert [chosen(n) for n in (None, 1, 2000, 10**6)] == ["torch", "torch", "torch", "openvino"]
    assert [chosen(n) for n in (None, 1, 2000)] == ["openvino", "torch", "openvino"]
    assert chosen(10**6, precision="float32") == "torch"
    assert len(traced_once) == 1
    other = copy.deepcopy(nano)
    other.head.predict[0].bias.data += 1
    assert chosen(None, other) == "torch"

    (file,) = (tmp_path / "yolo4sod").iterdir()
    file.write_bytes(file.read_bytes()[:1000])
    assert chosen(None) == "openvino"
    assert len(traced_once) == 2


def test_int8_is_smaller_and_its_cost_is_measured(nano, traced_once, exported, drawn_data):
    images = [sample.path for sample in read_dataset(drawn_data, "train").samples]
    export_onnx(nano, path := exported.with_name("int8.onnx"), int8_calibration=images)
    assert path.stat().st_size < 0.35 * exported.stat().st_size
    for data in (read_dataset(drawn_data, "val"), images[:1]):
        original, quantised, labelled = int8_cost(nano, path, data)
        assert labelled == (not isinstance(data, list))
        assert original.overall != quantised.overall
        assert quantised.classes["car"]["AP50"] > original.classes["car"]["AP50"] - 5 > 75


@pytest.mark.parametrize("content", [b"", b"not a graph"])
def test_a_foreign_file_is_named(tmp_path, content):
    (tmp_path / "other.onnx").write_bytes(content)
    with pytest.raises(InputError, match=r"other\.onnx is damaged"):
        Predictor(tmp_path / "other.onnx")


WATCHED = """
import sys, numpy
seen, watched = [], ("socket.connect", "socket.getaddrinfo", "os.fork")
sys.addaudithook(lambda event, _: event in watched and seen.append(event))
from yolo4sod import Predictor
for backend in ("openvino", "onnxruntime"):
    Predictor(sys.argv[1], size=64, backend=backend)(numpy.zeros((9, 9), "uint8"))
print(seen, [name for name in sys.modules if name.startswith("openvino_telemetry")])
"""


def test_the_runtimes_open_no_connection_and_leave_no_file(exported, tmp_path):
    """Each keeps an identifier in the home folder as soon as its reports are on."""
    (home := tmp_path / "home").mkdir()
    # Nothing of this machine's, since both fall silent where a variable says that this is CI.
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
    printed = subprocess.check_output([sys.executable, "-c", WATCHED, exported], env=environment)
    assert printed.split() == [b"[]", b"[]"]
    assert list(home.rglob("*")) == []
