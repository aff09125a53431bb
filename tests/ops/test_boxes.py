import pytest
import torch
import torchvision.ops

from yolo4sod.ops.boxes import complete_iou, distance_iou, iou


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (iou, torchvision.ops.box_iou),
        (distance_iou, torchvision.ops.distance_box_iou),
        (complete_iou, torchvision.ops.complete_box_iou),
    ],
)
def test_overlaps_match_torchvision(ours, theirs):
    corners = torch.randn(60, 2) * 20
    a, b = torch.cat([corners, corners + torch.rand(60, 2) * 40 + 1], dim=1).chunk(2)
    torch.testing.assert_close(ours(a[:, None], b), theirs(a, b))


def test_boxes_without_area_have_finite_overlap_and_gradient():
    points = torch.zeros(1, 4, requires_grad=True)
    complete_iou(points, torch.zeros(1, 4)).backward()
    assert points.grad.isfinite().all()
