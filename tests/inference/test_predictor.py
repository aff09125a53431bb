import copy
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import (
    assert_same_boxes,
    randomise_norms,
    red_box_predictor,
    red_boxes_on_black,
    same_detections,
    tiny_detector,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.ops import box_iou

from yolo4sod import InputError, Predictor, Tiling, list_variants, load_detector, postprocess
from yolo4sod.inference.backends import tuning

pytestmark = pytest.mark.usefixtures("two_threads")

RED_BOXES = red_box_predictor(size=256, tiling=None)


@given(st.integers(40, 1500), st.floats(0.2, 5))
def test_boxes_land_on_the_original_pixels(width, ratio):
    height = max(20, round(width * ratio)) if width < 500 else max(20, round(width / (1 + ratio)))
    boxes = [[0, 0, width // 4, height // 3], [width // 2, height // 2, width, height]]
    found = RED_BOXES(red_boxes_on_black(width, height, boxes))
    assert_same_boxes(found.boxes, boxes, tolerance=0.6 * max(width, height) / 256 + 0.1)


def test_padding_goes_only_to_the_stride():
    predictor, shapes = Predictor(tiny_detector(), size=640), []
    predictor.network.network.register_forward_pre_hook(lambda _, x: shapes.append(x[0].shape))
    for shape in ((1080, 1920), (1, 2000), (5, 5)):
        predictor(np.zeros(shape, np.uint8))
    assert shapes == [(1, 3, 384, 640), (1, 3, 32, 640), (1, 3, 640, 640)]


@pytest.mark.parametrize("variant", list_variants())
@pytest.mark.parametrize("onednn", [True, False])
def test_the_tuned_copy_computes_the_same(variant, onednn, monkeypatch):
    if not onednn:
        monkeypatch.setattr(tuning, "_suits_onednn", lambda *_: False)
    model = randomise_norms(tiny_detector(variant))
    for name, parameter in model.named_parameters():
        if "fusion" in name:
            parameter.data.uniform_(0.2, 3)
    images = torch.rand(2, 3, 70, 90)
    tuned = tuning.tuned_copy(model, torch.device("cpu"), torch.float32)
    torch.testing.assert_close(
        model.head.decoder(tuned(images)), model(images), rtol=1e-4, atol=1e-4
    )


def test_the_model_is_left_as_it_was():
    model = tiny_detector()
    before = copy.deepcopy(model)
    Predictor(model, size=64)(torch.rand(3, 40, 40))
    assert model.training
    assert str(model) == str(before)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("batch_size", [1, 3])
def test_a_stream_gives_what_single_calls_give(nano, street, batch_size):
    predictor = Predictor(nano, size=480, device="cpu", precision="float32")
    corners = [(0, 0, 600, 400), (600, 0, 1200, 400), (0, 0, 400, 600), (500, 300, 1100, 700)]
    images = [street.image.crop(box) for box in corners]
    images.insert(3, street.image.resize((2200, 300)))  # tiled
    singles = [predictor(image) for image in images]
    predictor.batch_size = batch_size
    # A GPU takes the way in batches, which a CPU can check.
    batched = predictor._in_batches(map(predictor.open, images))
    found = predictor.stream(iter(images)) if batch_size == 1 else batched
    for single, streamed in zip(singles, found, strict=True):
        torch.testing.assert_close(streamed.to_dict(), single.to_dict(), rtol=0, atol=1e-3)
    assert sum(map(len, singles)) > 20


def test_a_stream_is_lazy():
    endless = itertools.repeat(red_boxes_on_black(64, 64, [[1, 1, 30, 30]]))
    assert len(next(RED_BOXES.stream(endless))) == 1
    with pytest.raises(InputError, match="several images"):
        next(RED_BOXES.stream("photo.jpg"))


def test_a_stream_copies_a_buffer_that_is_filled_again():
    def frames(buffer=red_boxes_on_black(64, 64, [])):  # noqa: B008
        for width in range(10, 40):
            buffer[:] = red_boxes_on_black(64, 64, [[0, 0, width, 20]])
            yield buffer

    widths = [found.boxes[0, 2].item() for found in RED_BOXES.stream(frames())]
    assert widths == pytest.approx(range(10, 40), abs=0.3)


def test_a_stream_gives_all_results_before_a_bad_image(tmp_path):
    good = red_boxes_on_black(64, 64, [[1, 1, 30, 30]])
    for bad in (tmp_path / "missing.jpg", np.zeros((2, 2, 7))):
        found = []
        with pytest.raises(InputError):
            found.extend(RED_BOXES.stream([good] * 9 + [bad, good]))
        assert len(found) == 9


@pytest.mark.parametrize(
    ("size", "shrink"), [((2048, 1024), 8), ((1500, 1000), 4), ((1001, 999), 1)]
)
def test_a_large_jpeg_is_decoded_smaller_and_its_boxes_stay_in_place(tmp_path, size, shrink):
    boxes = [[96, 160, 496, 400], [size[0] - 200, size[1] - 300, *size]]
    Image.fromarray(red_boxes_on_black(*size, boxes)).save(
        path := tmp_path / "a.jpg", subsampling=0
    )
    assert RED_BOXES.open(path).shrink == shrink
    assert_same_boxes(RED_BOXES(path).boxes, boxes, tolerance=0.6 * size[0] / 256)
    assert red_box_predictor(size=256, tiling=Tiling()).open(path).shrink == 1


@pytest.mark.parametrize("threshold", [0, 0.001, 0.25, 0.9, 1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_decoding_only_the_confident_finds_the_same(threshold, dtype):
    decoder = tiny_detector().head.decoder
    maps = [(4 * torch.randn(2, 24, 16 // n, 24 // n)).to(dtype) for n in (1, 2, 4)]
    sparse, dense = decoder.confident(maps, threshold), decoder(maps)
    for a, b in zip(postprocess(sparse, threshold), postprocess(dense, threshold), strict=True):
        assert len(a) == len(b)
        torch.testing.assert_close(a.scores, b.scores)
        torch.testing.assert_close(a.boxes.sum(0), b.boxes.sum(0))


@pytest.mark.parametrize("tiling", [None, Tiling(64, 16)])
def test_nan_weights_raise(tiling):
    model = tiny_detector()
    next(model.parameters()).data[0] = torch.nan
    with pytest.raises(FloatingPointError, match="weights probably contain NaN"):
        Predictor(model, size=64, tiling=tiling)(torch.rand(3, 99, 99))


def test_float16_overflow_raises_and_float32_works():
    model, image = tiny_detector(), torch.rand(3, 64, 64)
    model.head.predict[0].bias.data.fill_(-1e5)
    assert len(Predictor(model, size=64, precision="float32")(image)) == 0
    with pytest.raises(FloatingPointError, match="float16 maximum"):
        Predictor(model, size=64, precision="float16")(image)


def test_threads_can_share_a_predictor(predictor, street):
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(predictor, [street.image] * 4)
    assert all(same_detections(first, other) for other in others)


@pytest.mark.parametrize(
    ("model", "precision"),
    [
        ("ours", "auto"),
        ("ours-nano", "float32"),
        ("ours-nano", "bfloat16"),
        ("ours-nano", "float16"),
    ],
)
def test_the_bundled_weights_find_the_drawn_cars(model, precision, street):
    found = Predictor(load_detector(model), precision=precision)(street.image)
    cars = torch.tensor(street.boxes)[np.array(street.names) == "car"]
    overlaps = box_iou(cars, found.filter(classes=["car", "van"]).boxes)
    assert (overlaps.amax(1) > 0.5).float().mean() > 0.9
    assert (overlaps.amax(0) > 0.5).float().mean() > 0.9


@pytest.mark.parametrize(
    "options",
    [
        {"size": 0},
        {"precision": "int4"},
        {"tiling": True},
        {"backend": "tpu"},
        {"iou_threshold": -1},
    ],
)
def test_bad_options(options):
    with pytest.raises(InputError):
        Predictor(tiny_detector(), **options)
