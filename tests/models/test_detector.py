import math

import pytest
import torch
from helpers import tiny_detector

from yolo4sod import InputError, build_detector, list_variants, postprocess
from yolo4sod.models.variants import VARIANTS


@pytest.mark.parametrize(
    ("variant", "classes", "count"),
    [
        ("yolov4", 80, 64_363_101),
        ("yolov4", 10, 63_986_151),
        ("yolov4-tiny", 80, 6_056_606),
        ("yolov4-csp", 80, 52_921_437),
        ("v1", 10, 52_565_479),
        ("v2", 10, 40_742_375),
        ("v3", 10, 52_631_024),
        ("v4", 10, 52_650_199),
        ("ours", 10, 40_867_811),
    ],
)
def test_parameter_counts(variant, classes, count):
    with torch.device("meta"):
        model = build_detector(variant, num_classes=classes)
    assert sum(parameter.numel() for parameter in model.parameters()) == count


@pytest.mark.parametrize("variant", list_variants())
@pytest.mark.parametrize("size", [(333, 517), (1, 1)])
def test_any_size_in_both_modes(variant, size):
    model = tiny_detector(variant)
    cells = sum(math.ceil(size[0] / s) * math.ceil(size[1] / s) for s in VARIANTS[variant].strides)
    for training in (True, False):
        outputs = model.train(training)(torch.rand(2, 3, *size))
        assert {name: x.shape for name, x in outputs.items()} == {
            "boxes": (2, 3 * cells, 4),
            "objectness_logits": (2, 3 * cells),
            "class_logits": (2, 3 * cells, 3),
        }
    assert [len(found) for found in postprocess(outputs)] == [0, 0]
    sum(x.mean() for x in outputs.values()).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_decoding_by_hand_stays_float32_in_a_bfloat16_model():
    model = tiny_detector(num_classes=1).bfloat16().eval()
    for conv in model.head.predict:
        conv.weight.data.zero_()
        conv.bias.data = torch.tensor([0, 30, 0, 30, 0, 0] * 3).bfloat16()
    boxes = model(torch.rand(1, 3, 32, 2048).bfloat16())["boxes"]
    # Stride 4, anchor 8 x 15, row 2, column 511: the centre is at (511.5, 3.5) cells.
    box = boxes[0, 8 * 512 + 2 * 512 + 511]
    assert box.dtype == torch.float32
    assert box.tolist() == [2046 - 4, 14 - 30, 2046 + 4, 14 + 30]


@pytest.mark.parametrize("shape", [(3, 64, 64), (1, 64, 64, 3), (1, 1, 64, 64), (1, 3, 0, 9)])
def test_a_wrong_shape_is_named(shape):
    with pytest.raises(InputError, match="N x 3 x H x W") as raised:
        tiny_detector()(torch.rand(shape))
    assert str(shape) in str(raised.value)
