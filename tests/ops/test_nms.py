import pytest
import torch
import torchvision.ops
from hypothesis import given
from hypothesis import strategies as st

from yolo4sod.ops import neighbours
from yolo4sod.ops.nms import find_parts, nms


def crowd(count, seed, extent=300.0):
    generator = torch.Generator().manual_seed(seed)
    corners = (torch.rand(count, 2, generator=generator) - 0.5) * extent
    sizes = (torch.randn(count, 2, generator=generator) * 0.8 + 2.5).exp()
    scores = torch.randperm(count, generator=generator) / max(1, count)
    groups = torch.randint(3, (count,), generator=generator)
    return torch.cat([corners, corners + sizes], dim=1), scores, groups


def torchvision_by_group(boxes, scores, threshold, groups):
    kept = torch.zeros(len(boxes), dtype=torch.bool)
    for group in groups.unique():
        members = (groups == group).nonzero()[:, 0]
        kept[members[torchvision.ops.nms(boxes[members], scores[members], threshold)]] = True
    order = scores.argsort(descending=True)
    return order[kept[order]]


@given(
    st.integers(0, 130) | st.integers(0, 2500),
    st.integers(0, 999),
    st.sampled_from([0, 0.1, 0.3, 0.5, 0.7, 1]),
)
def test_matches_torchvision(count, seed, threshold):
    boxes, scores, groups = crowd(count, seed)
    expected = torchvision_by_group(boxes, scores, threshold, groups)
    assert torch.equal(nms(boxes, scores, threshold, groups), expected)


def test_thirty_thousand_boxes_without_groups():
    boxes, scores, _ = crowd(30_000, 0, extent=500)
    assert torch.equal(nms(boxes, scores, 0.5), torchvision.ops.nms(boxes, scores, 0.5))


def test_pairs_in_many_batches(monkeypatch):
    monkeypatch.setattr(neighbours, "PAIRS_AT_ONCE", 500)
    boxes, scores, _ = crowd(2000, 1)
    assert torch.equal(nms(boxes, scores, 0.4), torchvision.ops.nms(boxes, scores, 0.4))


@pytest.mark.parametrize("wild", [[-1e30, -1e30, 1e30, 1e30], [1e20, 0, 2e20, 9], [9, 9, 3, 3]])
def test_one_wild_box_leaves_the_rest_right(wild):
    boxes, scores, _ = crowd(500, 2)
    boxes[0] = torch.tensor(wild)
    assert torch.equal(nms(boxes, scores, 0.5), torchvision.ops.nms(boxes, scores, 0.5))


def test_identical_boxes_leave_the_first():
    boxes = torch.tensor([[0.0, 0, 9, 9]]).repeat(20_000, 1)
    assert nms(boxes, torch.ones(20_000), 0.5).tolist() == [0]


@pytest.mark.parametrize("count", [120, 400])
def test_diou_matches_a_plain_greedy_loop(count):
    boxes, scores, _ = crowd(count, 3, extent=80)
    overlaps, kept = torchvision.ops.distance_box_iou(boxes, boxes), []
    for index in scores.argsort(descending=True).tolist():
        if not (overlaps[index, kept] > 0.3).any():
            kept.append(index)
    assert nms(boxes, scores, 0.3, diou=True).tolist() == kept
    assert len(kept) > len(nms(boxes, scores, 0.3))


@given(st.integers(0, 10_000))
def test_parts_are_those_that_comparing_all_pairs_finds(seed):
    rng = torch.Generator().manual_seed(seed)
    corners, sizes = 300 * torch.rand(200, 2, generator=rng), torch.rand(200, 2, generator=rng)
    boxes = torch.cat([corners, corners + 2 + 150 * sizes**2], dim=1)
    groups, wholes = torch.arange(200) % 2, sizes.amax(1) > 0.7
    ends = torch.minimum(boxes[:, None, 2:], boxes[:, 2:])
    shared = (ends - torch.maximum(corners[:, None], corners)).clamp(min=0).prod(2)
    holds = (shared > 0.9 * shared.diagonal()) & (groups[:, None] == groups) & wholes[:, None]
    expected = holds.triu(1).any(0)
    assert expected.any()
    assert find_parts(boxes, groups, wholes).equal(expected)
