import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import batched_nms, nms

from yolo4sod import InputError, postprocess


def outputs(boxes, objectness, classes):
    return {
        "boxes": torch.tensor([boxes], dtype=torch.float32),
        "objectness_logits": torch.tensor([objectness]).logit(),
        "class_logits": torch.tensor([classes]).logit(),
    }


THREE = outputs(
    [[-20, -20, -10, -10], [-19, -20, -9, -10], [-20, -19, -10, -9]],
    [0.8, 0.9, 0.7],
    [[0.5, 0.1], [0.5, 0.1], [0.1, 0.5]],
)


def test_scores_and_class_wise_suppression_with_negative_corners():
    (found,) = postprocess(THREE)
    assert found.boxes.tolist() == [[-19, -20, -9, -10], [-20, -19, -10, -9]]
    assert found.scores.tolist() == pytest.approx([0.45, 0.35])
    assert found.labels.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"class_agnostic": True}, 1),
        ({"max_detections": 1}, 1),
        ({"max_detections": 0}, 0),
        ({"score_threshold": 0.42}, 1),
        # The first two have an IoU of 0.818 and a DIoU of 0.814.
        ({"iou_threshold": 0.816}, 2),
        ({"iou_threshold": 0.816, "diou": True}, 3),
    ],
)
def test_options(options, count):
    assert len(postprocess(THREE, **options)[0]) == count


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_boxes_whose_areas_would_overflow(dtype):
    large = outputs([[0, 0, 1024, 1024], [0, 0, 1024, 1000]], [0.9, 0.8], [[0.9], [0.9]])
    (found,) = postprocess({name: x.to(dtype) for name, x in large.items()})
    assert found.boxes.tolist() == [[0, 0, 1024, 1024]]
    assert found.boxes.dtype == found.scores.dtype == torch.float32


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("key", list(THREE))
def test_non_finite_outputs_raise(key, value):
    corrupt = THREE[key].clone()
    corrupt.view(-1)[-1] = value
    with pytest.raises(FloatingPointError, match="not finite: its weights"):
        postprocess(THREE | {key: corrupt})


def test_finite_outputs_whose_sum_overflows_are_accepted():
    masked = THREE | {"objectness_logits": torch.full((1, 3), torch.finfo().min)}
    assert len(postprocess(masked)[0]) == 0


def test_empty_results_keep_their_shapes():
    for found in (postprocess(THREE, 0.9), postprocess({k: x[:, :0] for k, x in THREE.items()})):
        assert found[0].boxes.shape == (0, 4)
        assert found[0].labels.dtype == torch.int64


@pytest.mark.parametrize(
    ("options", "expected_labels"),
    [({}, [2, 1]), ({"multi_label": True}, [2, 0, 1]), ({"class_agnostic": True}, [2])],
)
def test_a_second_label_is_dropped_and_a_rider_is_kept(options, expected_labels):
    motorcycle, rider = [0, 4, 10, 20], [0, 0, 10, 16]  # IoU 0.6
    predictions = outputs([motorcycle, rider], [0.9, 0.5], [[0.6, 0.1, 0.7], [0.1, 0.9, 0.1]])
    assert postprocess(predictions, **options)[0].labels.tolist() == expected_labels


@given(st.integers(0, 999), st.integers(0, 600), st.sampled_from([0.3, 0.5, 0.9]))
def test_default_nms_matches_two_passes_of_torchvision(seed, count, iou_threshold):
    generator = torch.Generator().manual_seed(seed)
    corners = 30 * torch.rand(count, 2, generator=generator)
    boxes = torch.cat([corners, corners + 20 + 5 * torch.rand(count, 2, generator=generator)], 1)
    logits = torch.randn(count, 5, generator=generator)
    scores, labels = (logits[:, :1].sigmoid() * logits[:, 1:].sigmoid()).max(1)
    kept = batched_nms(boxes, scores, labels, iou_threshold)
    kept = kept[nms(boxes[kept], scores[kept], max(0.8, iou_threshold))]
    kept = kept[scores[kept] > 0.25]

    predictions = {
        "boxes": boxes[None],
        "objectness_logits": logits[None, :, 0],
        "class_logits": logits[None, :, 1:],
    }
    (detections,) = postprocess(predictions, 0.25, iou_threshold)
    assert detections.boxes.equal(boxes[kept])
    assert detections.labels.equal(labels[kept])


def test_there_is_no_cap():
    corners = torch.cartesian_prod(torch.arange(250.0), torch.arange(200.0)) * 10
    boxes = torch.cat([corners, corners + 8], dim=1).tolist()
    assert len(postprocess(outputs(boxes, [0.9] * 50_000, [[0.9]] * 50_000))[0]) == 50_000


def test_bad_arguments():
    with pytest.raises(InputError, match=r"got \(3, 4\)"):
        postprocess(THREE | {"boxes": THREE["boxes"][0]})
    with pytest.raises(InputError, match="not 25"):
        postprocess(THREE, score_threshold=25)
    with pytest.raises(InputError, match="mutually exclusive"):
        postprocess(THREE, multi_label=True, class_agnostic=True)
