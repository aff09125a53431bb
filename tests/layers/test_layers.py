import copy

import pytest
import torch
from helpers import randomise_norms
from layer_samples import LAYERS, total
from timm.layers.coord_attn import CoordAttn
from torch import nn
from torch.nn import functional as F

import yolo4sod as y


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("shape", [(2, 64, 13, 7), (3, 512, 1, 1), (1, 16, 40, 41)])
def test_coord_attention_matches_timm(shape, training, layout):
    ours = randomise_norms(y.CoordAttention(shape[1])).train(training)
    theirs = CoordAttn(shape[1], rd_channels=max(8, shape[1] // 32), bias=True).train(training)
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    x = torch.randn(shape).contiguous(memory_format=layout).requires_grad_()
    torch.testing.assert_close(ours(x), theirs(x))
    torch.testing.assert_close(*(torch.autograd.grad(total(f(x)), x) for f in (ours, theirs)))
    with torch.no_grad():
        torch.testing.assert_close(ours(x), theirs(x))


@pytest.mark.parametrize("autocast", [False, True])
@torch.no_grad()
def test_coord_attention_on_one_image_in_bfloat16(autocast):
    layer, x = randomise_norms(y.CoordAttention(16)).eval(), torch.randn(1, 16, 9, 40).bfloat16()
    expected = layer.double()(x.double())
    with torch.autocast("cpu", enabled=autocast):
        got = layer.to(torch.float32 if autocast else torch.bfloat16)(x)
    assert got.dtype == torch.bfloat16
    torch.testing.assert_close(got.double(), expected, rtol=0.03, atol=1e-3)


def test_spp_equals_the_large_pools():
    x = torch.randn(1, 3, 17, 30)
    pools = [F.max_pool2d(x, size, 1, size // 2) for size in (13, 9, 5)]
    assert torch.equal(y.SPP()(x), torch.cat([*pools, x], dim=1))


def test_weighted_fusion_by_hand():
    concat, add = y.WeightedConcat(3), y.WeightedSum(3)
    concat.weight.data = add.weight.data = torch.tensor([3.0, -1.0, 1.0])
    maps = [torch.full((1, 1, 1, 1), value) for value in (1.0, 5.0, 2.0)]
    assert concat(maps).flatten().tolist() == pytest.approx([3 / 4.0001, 0, 2 / 4.0001])
    assert add(maps).item() == pytest.approx(5 / 4.0001)
    with pytest.raises(ValueError, match="expected 3 maps"):
        concat(maps[:2])


@pytest.fixture(scope="module")
def process_group():
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("name", [name for name in LAYERS if name != "SPP"])
def test_survives_what_pytorch_does_to_modules(name, process_group):
    build, inputs = LAYERS[name]
    layer = randomise_norms(build())
    expected = total(layer(inputs))
    assert total(copy.deepcopy(layer)(inputs)) == expected

    with torch.device("meta"):
        empty = build().eval()
    empty.to_empty(device="cpu").load_state_dict(layer.state_dict())
    assert total(empty(inputs)) == expected

    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(total(layer(inputs)), expected, rtol=0.05, atol=0)

    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(layer))
    torch.testing.assert_close(total(synced(inputs)), expected)

    parallel = nn.parallel.DistributedDataParallel(layer.train())
    for _ in range(2):  # an unused parameter fails the second step
        total(parallel(inputs)).backward()
    assert all(parameter.grad is not None for parameter in layer.parameters())
