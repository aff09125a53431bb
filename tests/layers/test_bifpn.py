import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import feature_pyramid_network as fpn

from yolo4sod import BiFPN, CoordAttention
from yolo4sod.layers.two_way import resize_to


@given(
    channels=st.lists(st.integers(1, 20), min_size=1, max_size=5),
    size=st.tuples(st.integers(16, 50), st.integers(16, 50)),
    round_up=st.booleans(),
    passes=st.integers(1, 2),
    fusion=st.sampled_from(["concat", "sum"]),
    attention=st.booleans(),
)
def test_any_pyramid_keeps_its_sizes(channels, size, round_up, passes, fusion, attention):
    sizes = [[-(-n >> level) if round_up else n >> level for n in size] for level in range(5)]
    maps = [torch.rand(2, count, *sizes[level]) for level, count in enumerate(channels)]
    neck = BiFPN(channels, 6, passes=passes, fusion=fusion, attention=attention, depth=1)
    assert [x.shape for x in neck(maps)] == [(2, 6, *x.shape[2:]) for x in maps]
    has_attention = any(isinstance(module, CoordAttention) for module in neck.modules())
    assert has_attention == (attention and len(channels) > 1)


@given(st.integers(1, 600))
def test_an_odd_size_is_doubled_and_cropped(height):
    x = torch.rand(1, 1, height, 2)
    doubled = x.repeat_interleave(2, dim=2).repeat_interleave(2, dim=3)
    assert torch.equal(resize_to(x, (2 * height - 1, 3)), doubled[:, :, :-1, :-1])


@pytest.mark.parametrize("extra", [None, fpn.LastLevelMaxPool(), fpn.LastLevelP6P7(24, 8)])
def test_stands_where_torchvisions_pyramid_stands(extra):
    maps = {"a": torch.rand(2, 12, 25, 33), "b": torch.rand(2, 24, 13, 17)}
    ours, theirs = (neck([12, 24], 8, extra)(maps) for neck in (BiFPN, fpn.FeaturePyramidNetwork))
    assert [(k, x.shape) for k, x in ours.items()] == [(k, x.shape) for k, x in theirs.items()]


def test_every_output_depends_on_every_input():
    maps = [torch.rand(2, 4, n, n, requires_grad=True) for n in (16, 8, 4)]
    outputs = BiFPN([4, 4, 4], [4, 6, 8])(maps)
    assert [x.shape[1] for x in outputs] == [4, 6, 8]
    for output in outputs:
        assert all(x.any() for x in torch.autograd.grad(output.sum(), maps, retain_graph=True))


def test_wrong_channels_are_named():
    with pytest.raises(ValueError, match=r"\[4, 8\] channels, got \[8, 4\]"):
        BiFPN([4, 8], 4)([torch.rand(1, 8, 4, 4), torch.rand(1, 4, 2, 2)])
