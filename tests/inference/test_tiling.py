import numpy as np
import pytest
from helpers import assert_same_boxes, red_box_predictor, red_boxes_on_black
from hypothesis import given
from hypothesis import strategies as st

from yolo4sod import InputError, Tiling
from yolo4sod.inference.tiling import TileGrid

SMALL_TILES = red_box_predictor(tiling=Tiling(size=256, overlap=48, scale=1))


@given(st.integers(1, 30_000), st.integers(1, 3000), st.floats(0.1, 3))
def test_tiles_cover_the_image_and_overlap(width, height, scale):
    tiles = list(TileGrid.from_tiling((width, height), (scale, scale), Tiling()).tiles())
    assert max(tiles[0].grid.letterbox.padded) <= 640
    for axis, length in enumerate((width, height)):
        spans = np.array(sorted({tile.window[axis::2] for tile in tiles}))
        assert (spans[0, 0], spans[-1, 1]) == (0, length)
        assert ((spans[:-1, 1] - spans[1:, 0] + 2) * scale >= 63).all()


@given(st.integers(600, 930), st.integers(150, 480), st.integers(4, 110), st.integers(4, 110))
def test_an_object_anywhere_gives_one_whole_box(x, y, width, height):
    """The positions sweep over the seams; the larger sizes need the coarse pass."""
    boxes = [[x, y, x + width, y + height], [x - 14, y, x - 8, y + 6]]
    found = SMALL_TILES(red_boxes_on_black(1600, 620, boxes))
    assert_same_boxes(found.boxes, boxes, tolerance=2 if max(width, height) > 36 else 0)


def test_a_near_object_in_the_middle_of_a_drone_photo_is_found_whole():
    boxes = [[1300, 700, 2700, 1500]]
    found = red_box_predictor()(red_boxes_on_black(4000, 2250, boxes))
    assert_same_boxes(found.boxes, boxes, tolerance=3)


@pytest.mark.parametrize(("side", "count"), [(100, 2), (200, 1)])
def test_only_a_large_object_claims_the_boxes_in_it(side, count):
    pixels = red_boxes_on_black(250, 250, [[10, 10, 10 + side, 10 + side]])
    pixels[30:90, 30:90, 0] = 0
    pixels[50:70, 50:70, 0] = 255
    assert len(SMALL_TILES(pixels)) == count


def test_a_dense_crowd_is_counted_once():
    boxes = [[x, y, x + 17, y + 11] for x in range(0, 880, 19) for y in range(0, 680, 13)]
    predictor = red_box_predictor(tiling=Tiling(size=256, overlap=48, scale=1, coarse_pass=False))
    assert_same_boxes(predictor(red_boxes_on_black(900, 700, boxes)).boxes, boxes, tolerance=0)


def test_auto_tiles_where_resizing_would_lose_the_object():
    boxes = [[3000, 200, 3003, 203]]
    pixels = red_boxes_on_black(9000, 400, boxes)
    assert len(red_box_predictor(tiling=None)(pixels)) == 0
    assert_same_boxes(red_box_predictor()(pixels).boxes, boxes, tolerance=1.5)


def test_a_limit_holds_for_the_whole_image():
    boxes = [[x, 10, x + 9, 19] for x in range(0, 900, 100)]
    predictor = red_box_predictor(tiling=Tiling(256, 48, 1), max_detections=4)
    assert len(predictor(red_boxes_on_black(900, 50, boxes))) == 4


@pytest.mark.parametrize(
    "options", [{"size": 10}, {"overlap": 0.2}, {"overlap": 900}, {"scale": 0}]
)
def test_bad_settings(options):
    with pytest.raises(InputError):
        Tiling(**options)
