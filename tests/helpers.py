"""Scenes, data sets and a stand-in network that several tests share."""

import re
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import ndimage

from yolo4sod import Detections, Predictor, build_detector
from yolo4sod.data.readers.visdrone import CLASS_NAMES
from yolo4sod.data.street import draw_street

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").rglob("*.md"))]
SHARED = PROJECT.parent / "shared"
VISDRONE = SHARED / "data" / "visdrone-sample"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="no real data in ../shared")
needs_onnxruntime = pytest.mark.skipif(not find_spec("onnxruntime"), reason="no onnxruntime")


# Under torchrun, two processes that meet on a free port of the loopback address.
TWO_PROCESSES = [
    *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"),
    *("--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"),
]


def code_blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return "".join(re.findall(f"```{language}\n(.*?)```", text, re.DOTALL))


def parametrize_pages(language, pages=PAGES):
    """Parametrizes `page`. A page whose code exports or runs ONNX needs onnxruntime."""
    pattern = re.compile(r"export_onnx|yolo4sod export|onnxruntime|\.onnx")
    parameters = []
    for page in pages:
        marks = [needs_onnxruntime] if pattern.search(code_blocks(page, language)) else []
        parameters.append(pytest.param(page, id=page.name, marks=marks))
    return pytest.mark.parametrize("page", parameters)


def tiny_detector(variant="ours-nano", **options):
    return build_detector(variant, **{"num_classes": 3, "width": 0.125, "depth": 0.1, **options})


def randomise_norms(model):
    """Fresh batch norms do nothing in evaluation mode, and would hide a mix-up."""
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.weight.uniform_(0.8, 1.6)
                module.bias.normal_(0, 0.2)
                module.running_mean.normal_(0, 0.2)
                module.running_var.uniform_(0.6, 1.4)
    return model.eval()


def same_detections(a, b):
    return all(
        torch.equal(x, y) for x, y in zip(a.to_dict().values(), b.to_dict().values(), strict=True)
    )


def detections(boxes, scores, labels, class_names=("bus", "car")):
    return Detections.from_dict({"boxes": boxes, "scores": scores, "labels": labels}, class_names)


def write_visdrone(root, train=2, val=1):
    """Drawn streets in VisDrone's layout."""
    seeds = iter(range(train + val))
    for split, count in (("train", train), ("val", val)):
        folder = root / f"VisDrone2019-DET-{split}"
        (folder / "images").mkdir(parents=True)
        (folder / "annotations").mkdir()
        for index in range(count):
            street = draw_street(next(seeds))
            street.image.save(folder / "images" / f"{index}.jpg", quality=90)
            rows = [
                f"{x1},{y1},{x2 - x1},{y2 - y1},1,{CLASS_NAMES.index(name) + 1},0,0\n"
                for (x1, y1, x2, y2), name in zip(street.boxes, street.names, strict=True)
            ]
            (folder / "annotations" / f"{index}.txt").write_text("".join(rows))
    return root


def red_boxes_on_black(width, height, boxes):
    pixels = np.zeros((height, width, 3), np.uint8)
    for x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2, 0] = 255
    return pixels


def find_red_boxes(images):
    """A perfect detector of red rectangles, with a network's outputs."""
    boxes, logits = torch.zeros(len(images), 400, 4), torch.full((len(images), 400), -20.0)
    for index, image in enumerate(images):
        regions = ndimage.find_objects(ndimage.label((image[..., 0] > 127).numpy())[0])
        for row, (ys, xs) in enumerate(regions):
            boxes[index, row] = torch.tensor([xs.start, ys.start, xs.stop, ys.stop])
            logits[index, row] = 5.0
    return {"boxes": boxes, "objectness_logits": logits, "class_logits": logits[..., None]}


def red_box_predictor(**options):
    """Everything of a real predictor but the network, so that geometry can be checked exactly."""
    predictor = Predictor(tiny_detector(num_classes=1), device="cpu", **options)
    predictor._outputs = find_red_boxes
    return predictor


def assert_same_boxes(found, expected, tolerance):
    assert len(found) == len(expected)
    gaps = torch.cdist(torch.as_tensor(expected).float().reshape(-1, 4), found, p=float("inf"))
    assert all(gap.min() <= tolerance for gap in gaps)
