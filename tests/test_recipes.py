import runpy

import numpy as np
import pytest
import torch
from helpers import PROJECT, red_boxes_on_black
from PIL import Image


@torch.no_grad()
def test_the_widened_nano_computes_the_same_function(nano):
    small = runpy.run_path(PROJECT / "recipes" / "train_weights.py")["widen_nano"](nano)
    images = torch.rand(1, 3, 64, 96)
    assert small.backbone.stem.conv.out_channels == 2 * nano.backbone.stem.conv.out_channels
    torch.testing.assert_close(small(images), nano(images), rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("degrees", [20, 45, 70])
def test_a_rotated_box_follows_its_pixels(degrees):
    rotate_sample = runpy.run_path(PROJECT / "recipes" / "prepare_data.py")["rotate_sample"]
    box = (200, 110, 260, 134)
    image = Image.fromarray(red_boxes_on_black(400, 300, [box]))
    rotated, (row,) = rotate_sample(image, np.array([[*box, 4.0]]), degrees)
    ys, xs = (np.asarray(rotated)[..., 0] > 200).nonzero()
    # The box leaves out the sharp corners, which a vehicle does not have.
    assert row == pytest.approx([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1, 4], abs=3)
