"""Scale selection and merging, with an exact detector whose range of object sizes is limited."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import (
    VISDRONE,
    assert_same_boxes,
    detections,
    find_red_boxes,
    needs_shared,
    red_box_predictor,
    red_boxes_on_black,
    same_detections,
    tiny_detector,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision.ops import box_iou

from yolo4sod import Detector, Predictor, Tiling, read_dataset
from yolo4sod.inference.scale_planner import ScalePlanner
from yolo4sod.ops.nms import DuplicateFilter

CONFIG = replace(tiny_detector(num_classes=1).config, image_size=1280, photo_size=1400)


def build_limited_predictor(config=CONFIG, **options):
    """Returns a predictor of red boxes 7 to 200 network pixels long, and its input shapes."""
    input_shapes = []

    def find_boxes_in_range(images):
        input_shapes.extend([(images.shape[2], images.shape[1])] * len(images))
        outputs = find_red_boxes(images)
        long_sides = (outputs["boxes"][..., 2:] - outputs["boxes"][..., :2]).amax(2)
        outputs["objectness_logits"][(long_sides < 7) | (long_sides > 200)] = -20
        return outputs

    predictor = Predictor(Detector(config), device="cpu", **options)
    predictor._outputs = find_boxes_in_range
    return predictor, input_shapes


@given(st.integers(1, 30_000), st.integers(1, 3000))
def test_levels_are_at_most_three_times_apart_and_never_finer_than_needed(width, height):
    levels = ScalePlanner(CONFIG, None, "auto").plan_image((width, height)).levels
    scales = np.array([level.axes[0].scale for level in levels])
    steps = scales[:-1] / scales[1:]
    assert ((steps >= 1.5) & (steps <= 3.0001)).all()
    long_side = max(width, height)
    if long_side > 2100:
        assert scales[0] == pytest.approx(1280 / 1400)
        assert len(levels[-1]) == 1 or long_side > 12_600
    elif long_side > 853:
        assert scales.tolist() == pytest.approx([1280 / long_side])
    else:
        assert scales.tolist() == pytest.approx([min(2, 1280 / long_side), 1])


@pytest.mark.parametrize(
    ("image_size", "options", "expected_shapes"),
    [
        ((960, 540), {}, [(1280, 736)]),
        ((2000, 1500), {}, [(1280, 960)]),
        ((224, 224), {}, [(448, 448), (224, 224)]),
        ((224, 224), {"size": 1280}, [(1280, 1280)]),
        ((224, 224), {"tiling": None}, [(1280, 1280)]),
        ((224, 224), {"tiling": Tiling(scale=1)}, [(224, 224)]),
        ((4000, 2250), {"tiling": None}, [(1280, 736)]),
    ],
)
def test_network_input_shapes(image_size, options, expected_shapes):
    predictor, input_shapes = build_limited_predictor(**options)
    predictor(red_boxes_on_black(*image_size, []))
    assert input_shapes == expected_shapes


def test_a_model_trained_on_small_images_resizes_them_in_one_pass():
    predictor, input_shapes = build_limited_predictor(replace(CONFIG, photo_size=256))
    predictor(red_boxes_on_black(256, 256, []))
    assert input_shapes == [(1280, 1280)]


@pytest.mark.parametrize("image_size", [(300, 100), (700, 1900)])
def test_without_keep_aspect_ratio_the_image_is_stretched_to_a_square(image_size):
    config = replace(CONFIG, image_size=608, keep_aspect_ratio=False)
    predictor, input_shapes = build_limited_predictor(config)
    boxes = [[200, 40, 260, 70]]
    assert_same_boxes(predictor(red_boxes_on_black(*image_size, boxes)).boxes, boxes, tolerance=2)
    assert input_shapes == [(608, 608)]


@pytest.mark.parametrize("small_count", [1, 5])
def test_a_chip_keeps_its_large_and_its_tiny_objects(small_count):
    boxes = [[5, 5, 125, 100], [130, 100, 220, 215], [10, 110, 120, 200]]
    boxes += [[140 + 12 * n, 20, 145 + 12 * n, 25] for n in range(small_count)]
    predictor, _ = build_limited_predictor()
    assert_same_boxes(predictor(red_boxes_on_black(224, 224, boxes)).boxes, boxes, tolerance=0.5)


@pytest.mark.parametrize("tiling", ["auto", Tiling()])
@settings(max_examples=8)
@given(x=st.integers(2000, 3000), length=st.integers(20, 620))
def test_an_object_of_any_size_is_found_once_at_any_position(tiling, x, length):
    """The positions cover the seams of every level, including the middle of the image."""
    boxes = [[x, 100, x + length, 100 + length // 2], [50, 50, 60, 60], [90, 50, 100, 60]]
    predictor, _ = build_limited_predictor(tiling=tiling)
    assert_same_boxes(predictor(red_boxes_on_black(5460, 500, boxes)).boxes, boxes, tolerance=4)


@pytest.mark.parametrize("tiling", ["auto", Tiling()])
def test_a_near_object_on_the_middle_seam_is_found(tiling):
    boxes = [[2430, 100, 3030, 400]]
    found = red_box_predictor(tiling=tiling)(red_boxes_on_black(5460, 500, boxes))
    assert_same_boxes(found.boxes, boxes, tolerance=4)


@pytest.mark.parametrize(
    ("coarse_score", "expected_lefts"), [(0.9, [0, 900]), (0.3, [0, 500, 900])]
)
def test_a_finer_level_than_the_primary_adds_only_tiny_objects(coarse_score, expected_lefts):
    pyramid = ScalePlanner(CONFIG, None, "auto").plan_image((4000, 2250))
    fine = detections([[500, 0, 600, 100], [900, 0, 930, 30]], [0.4, 0.3], [1, 1])
    coarse = detections([[0, 0, 300, 200]], [coarse_score], [1])
    merged = pyramid.merge_levels([fine, coarse], DuplicateFilter(0.5))
    assert sorted(merged.boxes[:, 0].tolist()) == expected_lefts


@pytest.mark.parametrize(("multi_label", "expected"), [(False, ["car"]), (True, ["car", "bus"])])
def test_two_tiles_that_disagree_on_the_class_give_one_object(multi_label, expected):
    pyramid = ScalePlanner(CONFIG, None, Tiling(coarse_pass=False)).plan_image((4000, 2250))
    from_tiles = detections([[600, 0, 660, 30], [601, 0, 661, 31]], [0.5, 0.6], [0, 1])
    assert pyramid.merge_levels([from_tiles], DuplicateFilter(0.5, multi_label)).names == expected


@pytest.mark.parametrize("window", [(300, 200, 700, 600), (0, 200, 2200, 600)])
def test_thresholds_and_classes_only_filter_the_result(nano, street, window):
    image = street.image.crop(window)
    everything = Predictor(nano, 0.05, device="cpu")(image)
    for threshold, classes in ((0.25, None), (0.6, None), (0.05, "van")):
        expected = everything[everything.scores > threshold].filter(classes=classes)
        found = Predictor(nano, threshold, classes=classes, device="cpu")(image)
        assert same_detections(found, expected)
    assert (everything.scores > 0.6).any()


def test_batched_images_of_mixed_sizes_match_single_calls():
    predictor, _ = build_limited_predictor()
    sizes = [(224, 224), (224, 224), (1000, 300), (300, 200), (2200, 150), (224, 224)]
    images = [
        red_boxes_on_black(*size, [[5, 5, 120 + n, 60], [150, 20 + n, 158, 28 + n]])
        for n, size in enumerate(sizes)
    ]
    expected = list(map(predictor, images))
    predictor.batch_size = 4  # as on CUDA
    batched = predictor._in_batches(map(predictor.open, images))
    assert all(same_detections(*pair) for pair in zip(batched, expected, strict=True))


@needs_shared
def test_real_chips_and_upscaled_images_keep_their_objects(nano, predictor):
    def count_matches(found, boxes):
        return int((box_iou(boxes, found.boxes) > 0.5).any(1).sum())

    native_predictor = Predictor(nano, size=224, device="cpu")
    counts = torch.zeros(4)
    for sample in read_dataset(VISDRONE, "val").samples[::35]:
        image = Image.open(sample.path)
        left, top = (sample.boxes[:, :2].median(0).values.int() - 112).tolist()
        chip = image.crop((left, top, left + 224, top + 224))
        chip_boxes = sample.boxes - torch.tensor([left, top, left, top])
        upscaled = image.resize((3 * image.width, 3 * image.height))
        counts += torch.tensor(
            [
                count_matches(native_predictor(chip), chip_boxes),
                count_matches(predictor(image), sample.boxes),
                count_matches(predictor(chip), chip_boxes),
                count_matches(predictor(upscaled), 3 * sample.boxes),
            ]
        )
    expected, found = counts.chunk(2)
    assert (expected > 10).all()
    assert (found >= 0.9 * expected).all()
