from dataclasses import replace

import pytest
import torch
from helpers import tiny_detector

from yolo4sod import InputError, build_detector, list_variants, load_detector
from yolo4sod.data.readers.visdrone import CLASS_NAMES
from yolo4sod.weights.released import RELEASED_WEIGHTS, ReleasedWeights


@pytest.mark.parametrize("variant", ["ours-nano", "ours"])
def test_the_bundled_weights_load_as_ordinary_models(variant):
    model = build_detector(variant, pretrained="visdrone")
    assert not model.training
    assert model.class_names == CLASS_NAMES
    assert model.config.licence == "CC-BY-NC-SA-3.0"
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}


def test_a_tag_selects_among_a_variants_weights(nano):
    thermal = load_detector("ours-nano.hit-uav")
    assert thermal.class_names == ("Bicycle", "Car", "OtherVehicle", "Person")
    assert thermal.config == build_detector("ours-nano", pretrained="hit-uav").config
    assert thermal.config.licence == "CC-BY-NC-SA-3.0"
    assert load_detector("ours-nano.visdrone").config == nano.config
    assert nano.class_names == CLASS_NAMES


def test_released_weights_are_checked_against_their_record():
    with pytest.raises(InputError, match="SHA-256"):
        ReleasedWeights("ours-nano", "visdrone", RELEASED_WEIGHTS[0].location, "0" * 64).path()


@torch.no_grad()
def test_other_classes_keep_everything_else(nano):
    images = torch.rand(1, 3, 64, 64)
    before = nano(images)
    model = build_detector("ours-nano", pretrained="visdrone", class_names=["boat", "car"])
    after = model(images)
    for key in ("boxes", "objectness_logits"):
        torch.testing.assert_close(after[key], before[key])
    torch.testing.assert_close(after["class_logits"][..., 1], before["class_logits"][..., 3])
    three = build_detector("ours-nano", pretrained="visdrone", num_classes=3)
    assert three(images)["class_logits"].shape[2] == 3


def test_unknown_names_list_the_known_ones():
    with pytest.raises(InputError, match=", ".join(list_variants())):
        build_detector("yolov5")
    with pytest.raises(InputError, match="'visdrone' for ours-nano, 'visdrone' for ours"):
        build_detector("v1", pretrained="visdrone")
    with pytest.raises(InputError, match=r"ours-nano\.visdrone, ours"):
        load_detector("ours-huge")


@pytest.mark.parametrize(
    "options",
    [
        {"num_classes": 0},
        {"width": 0},
        {"class_names": "car"},
        {"class_names": ["a", "a"]},
        {"class_names": ["a"], "num_classes": 2},
        {"pretrained": "visdrone", "width": 0.5},
    ],
)
def test_options_that_make_no_model(options):
    with pytest.raises(InputError):
        build_detector("ours-nano", **options)


def test_new_anchors_in_the_config_reach_the_boxes():
    model, images = tiny_detector().eval(), torch.rand(1, 3, 32, 32)
    before = model(images)["boxes"]
    doubled = tuple(tuple((2 * w, 2 * h) for w, h in head) for head in model.config.anchors)
    model.config = replace(model.config, anchors=doubled)
    after = model(images)["boxes"]
    torch.testing.assert_close(after[..., 2] - after[..., 0], 2 * (before[..., 2] - before[..., 0]))
