import hashlib
import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
import timm
import torch
from helpers import SHARED, needs_shared, randomise_norms, tiny_detector

from yolo4sod import (
    InputError,
    build_detector,
    load_darknet,
    load_detector,
    load_timm_cspdarknet53,
    save_detector,
)
from yolo4sod.models.variants import VARIANTS
from yolo4sod.weights.darknet import OFFICIAL_SHA1

FITTED_ANCHORS = (((3.5, 4), (7, 9), (12.3, 8)), ((20, 21), (40, 30.1), (90, 80)))


def official_cfg(variant, classes=80):
    text = (SHARED / "darknet" / f"{variant}.cfg").read_text()
    return text.replace("classes=80", f"classes={classes}").replace(
        "filters=255", f"filters={3 * (5 + classes)}"
    )


def lively(variant):
    """Random weights whose outputs depend on the image through every layer."""
    model = randomise_norms(build_detector(variant)).train()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.data *= 0.5
            module.bias.data += 0.5  # away from the kink, or rounding errors grow chaotically
    for conv in model.head.predict:
        conv.bias.data.normal_()
    with torch.no_grad():
        model(torch.rand(2, 3, 128, 128))
    return model.eval()


@pytest.fixture
def tiny_file(tmp_path):
    save_detector(build_detector("yolov4-tiny", num_classes=2), tmp_path / "mine_best.weights")
    return tmp_path / "mine_best.weights"


@pytest.fixture
def bare_file(tiny_file):
    """A `.weights` file without its `.cfg`."""
    tiny_file.with_suffix(".cfg").unlink(missing_ok=True)
    return tiny_file


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def run_opencv(cfg, weights, images):
    cfg.write_text(cfg.read_text().replace("[yolo]", "[yolo]\nthresh=0"))
    net = cv2.dnn.readNetFromDarknet(str(cfg), str(weights))
    net.setInput(images.numpy())
    # OpenCV orders a head's rows by cell and then anchor, in normalized coordinates.
    heads = sorted(net.forward(net.getUnconnectedOutLayersNames()), key=len, reverse=True)
    return np.concatenate([x.reshape(-1, 3, 85).swapaxes(0, 1).reshape(-1, 85) for x in heads])


@needs_shared
@pytest.mark.parametrize(
    ("variant", "size"),
    [("yolov4", 257_717_640), ("yolov4-tiny", 24_251_276), ("yolov4-csp", 211_944_840)],
)
def test_boxes_and_scores_match_opencv(variant, size, tmp_path):
    weights, cfg = tmp_path / "net.weights", tmp_path / "net.cfg"
    save_detector(lively(variant), weights)
    assert weights.stat().st_size == size

    images = torch.rand(1, 3, 128, 160)
    with_generated_cfg = run_opencv(cfg, weights, images)
    cfg.write_text(official_cfg(variant))
    theirs = run_opencv(cfg, weights, images)
    np.testing.assert_allclose(with_generated_cfg, theirs, rtol=1e-3, atol=1e-5)

    model = build_detector(variant, pretrained=weights)
    assert model.config.anchors == VARIANTS[variant].anchors
    assert model.config.keep_aspect_ratio == (variant == "yolov4-csp")  # its letter_box=1
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eps = 1e-6  # as OpenCV has it
    with torch.no_grad():
        boxes, objectness, classes = (x[0] for x in model(images).values())
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    scores = objectness.sigmoid()[:, None] * classes.sigmoid()
    np.testing.assert_allclose(centres, theirs[:, :2] * (160, 128), rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(sizes, theirs[:, 2:4] * (160, 128), rtol=1e-3)
    np.testing.assert_allclose(scores, theirs[:, 5:], rtol=1e-3)
    weights.unlink()


@needs_shared
def test_names_and_anchors_come_from_the_files_beside_it(bare_file):
    cfg = (
        official_cfg("yolov4-tiny", 2)
        .replace("mask = 1,2,3", "mask = 0,1,2")
        .replace("10,14", "7,9")
    )
    bare_file.with_name("mine.cfg").write_text("\ufeff" + cfg, newline="\r\n")
    bare_file.with_name("Mine.names").write_text("\ufeffred light\n\ngreen \n", newline="\r\n")
    config = load_detector(bare_file).config
    assert config.class_names == ("red light", "green")
    assert config.anchors == (((7, 9), (23, 27), (37, 58)), ((81, 82), (135, 169), (344, 319)))


@needs_shared
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("leaky", "mish", "activation=mish"),
        ("filters=21", "filters=255", "filters=255"),
        ("scale_x_y = 1.05", "", "scale_x_y"),
        ("anchors", "#", "lacks 'anchors'"),
    ],
)
def test_a_cfg_of_another_network_is_refused(tiny_file, old, new, cause):
    cfg = tiny_file.with_name("other.cfg")
    cfg.write_text(official_cfg("yolov4-tiny", 2).replace(old, new))
    with pytest.raises(InputError, match=rf"other\.cfg.*{cause}"):
        load_darknet(tiny_file, cfg=cfg)


def test_a_round_trip_keeps_the_bytes_also_from_the_old_header(tiny_file):
    content = tiny_file.read_bytes()
    tiny_file.write_bytes(np.array([0, 1, 0, 7], "<i4").tobytes() + content[20:])
    save_detector(load_detector(tiny_file), tiny_file)
    assert tiny_file.read_bytes() == content


def test_names_given_to_numbered_classes_keep_their_outputs(tiny_file):
    named = build_detector("yolov4-tiny", pretrained=tiny_file, class_names=["a", "b"])
    assert named.class_names == ("a", "b")
    torch.testing.assert_close(named.state_dict(), load_detector(tiny_file).state_dict())


def test_a_wrong_size_says_what_it_would_fit(tiny_file):
    with pytest.raises(InputError, match="yolov4-tiny with 2 classes, not yolov4"):
        build_detector("yolov4", pretrained=tiny_file)
    content = tiny_file.read_bytes()
    tiny_file.write_bytes(content[:-4])
    with pytest.raises(InputError, match=re.escape(f"tiny with 2 classes has {len(content):,}")):
        load_detector(tiny_file)


def test_too_few_names(tiny_file):
    tiny_file.with_suffix(".names").write_text("one")
    with pytest.raises(InputError, match="1 names for 2 classes"):
        load_detector(tiny_file)


@pytest.mark.parametrize("keep_aspect_ratio", [True, False])
def test_a_round_trip_keeps_the_complete_config(tiny_file, keep_aspect_ratio):
    model = build_detector("yolov4-tiny", class_names=["red light", "车"])
    model.config = replace(
        model.config,
        anchors=FITTED_ANCHORS,
        image_size=832,
        photo_size=4000,
        licence="MIT",
        keep_aspect_ratio=keep_aspect_ratio,
    )
    save_detector(model, tiny_file)
    assert load_detector(tiny_file).config == model.config
    save_detector(stock_model := build_detector("yolov4-tiny", num_classes=2), tiny_file)
    assert load_detector(tiny_file).config == stock_model.config


def test_weights_without_a_cfg_are_rejected_unless_official(bare_file, monkeypatch):
    with pytest.raises(InputError, match=r"no anchors.*mine_best\.cfg"):
        load_detector(bare_file)
    digest = hashlib.sha1(bare_file.read_bytes()).hexdigest()
    monkeypatch.setitem(OFFICIAL_SHA1, "yolov4-tiny", digest)
    config = load_detector(bare_file).config
    assert (config.anchors, config.keep_aspect_ratio) == (VARIANTS["yolov4-tiny"].anchors, False)


def test_stretching_to_a_rectangle_is_rejected(tiny_file):
    cfg = tiny_file.with_suffix(".cfg")
    cfg.write_text(cfg.read_text().replace("height=416", "height=256"))
    assert load_detector(tiny_file).config.image_size == 416
    cfg.write_text(cfg.read_text().replace("letter_box=1", ""))
    with pytest.raises(InputError, match="width=416, height=256"):
        load_detector(tiny_file)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"anchors": FITTED_ANCHORS}, r"mine_best\.cfg describes another model"),
        ({"class_names": ("c", "d")}, r"mine_best\.names describes another model"),
        ({"class_names": ("a\nb", "c")}, "line per class"),
        ({"image_size": 500}, "divisible by 32"),
    ],
)
def test_a_rejected_save_replaces_none_of_the_users_files(tiny_file, changes, message):
    cfg = tiny_file.with_suffix(".cfg")
    cfg.write_text(cfg.read_text().partition("\n")[2])
    tiny_file.with_suffix(".names").write_text("a\r\nb")
    before, model = read_directory(tiny_file.parent), load_detector(tiny_file)
    save_detector(model, tiny_file)
    model.config = replace(model.config, **changes)
    model.head.predict[0].bias.data += 1
    with pytest.raises(InputError, match=message):
        save_detector(model, tiny_file)
    assert read_directory(tiny_file.parent) == before


def test_only_darknets_own_networks_are_saved(tmp_path):
    with pytest.raises(InputError, match="only unchanged yolov4"):
        save_detector(tiny_detector("yolov4"), tmp_path / "narrow.weights")


def test_timms_cspdarknet53_gives_the_same_features():
    source = randomise_norms(timm.create_model("cspdarknet53", act_layer="mish"))
    backbone = build_detector("v1").backbone.eval().double()
    load_timm_cspdarknet53(backbone, source.double())
    mean, std = (torch.tensor(source.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    images = torch.rand(1, 3, 64, 64).double()
    # Black padding here is mean-coloured padding there, so both get the same black border.
    backbone.stem.conv.padding = source.stem.conv1.conv.padding = (0, 0)
    padded = torch.nn.functional.pad(images, (1, 1, 1, 1))
    expected = source.stages[:3](source.stem((padded - mean) / std))
    maps = backbone(padded)
    torch.testing.assert_close(maps[0], expected, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(maps[2], source.stages[3:](expected), rtol=1e-3, atol=1e-4)
