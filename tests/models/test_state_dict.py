import copy
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from helpers import randomise_norms, tiny_detector
from timm.utils import ModelEmaV2, ModelEmaV3
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from yolo4sod import InputError, build_detector
from yolo4sod.models.detector import Detector, skeleton

ANCHORS = (((3.3, 4.1), (7, 9), (12.3, 8)), ((20, 21), (40, 30.1), (1001.7, 80)))


@pytest.fixture
def trained():
    model = randomise_norms(tiny_detector("yolov4-tiny"))
    model.config = replace(
        model.config, anchors=ANCHORS, image_size=1281, photo_size=4001, keep_aspect_ratio=False
    )
    return model


@pytest.fixture
def fresh():
    return tiny_detector("yolov4-tiny").eval()


def test_the_bundled_weights_give_the_same_boxes_in_a_fresh_model(nano):
    model, images = build_detector("ours-nano", num_classes=10).eval(), torch.rand(1, 3, 64, 64)
    model.load_state_dict(nano.state_dict())
    torch.testing.assert_close(model(images), nano(images), rtol=0, atol=0)
    assert model.config.image_size == nano.config.image_size


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_config_moves_unrounded_inside_a_parent_module(trained, fresh, dtype, tmp_path):
    torch.save(nn.Sequential(trained).to(dtype).state_dict(), tmp_path / "state.pt")
    nn.Sequential(fresh).to(dtype).load_state_dict(torch.load(tmp_path / "state.pt"))
    assert fresh.config == trained.config
    assert fresh.config.anchors == ANCHORS


def test_the_config_moves_through_safetensors_into_a_meta_model(trained, fresh):
    model = skeleton(fresh.config)
    state = safetensors.torch.load(safetensors.torch.save(trained.state_dict()))
    model.load_state_dict(state, assign=True)
    assert model.config == trained.config


def test_the_anchors_stay_with_the_head(trained, fresh):
    before = fresh.config
    state = {name: x for name, x in trained.state_dict().items() if not name.startswith("head.")}
    fresh.load_state_dict(state, strict=False)
    assert fresh.config == before
    fresh.head.load_state_dict(trained.head.state_dict())
    assert fresh.config == trained.config


@pytest.mark.parametrize("ema_class", [AveragedModel, ModelEmaV2, ModelEmaV3])
def test_ema_weights_carry_the_config(trained, fresh, ema_class):
    if ema_class is AveragedModel:
        ema = AveragedModel(trained, multi_avg_fn=get_ema_multi_avg_fn())
        update = ema.update_parameters
    else:
        update = (ema := ema_class(trained)).update
    for _ in range(3):
        update(trained)
    fresh.load_state_dict(ema.module.state_dict())
    assert fresh.config == trained.config


def test_a_compiled_model_decodes_with_the_loaded_anchors(trained, fresh):
    compiled, images = (
        torch.compile(fresh, fullgraph=True, backend="eager"),
        torch.rand(1, 3, 32, 32),
    )
    compiled(images)
    fresh.load_state_dict(trained.state_dict())
    torch.testing.assert_close(compiled(images), trained(images))


def test_functional_call_and_deepcopy_still_work(trained):
    images = torch.rand(1, 3, 32, 32)
    outputs = torch.func.functional_call(copy.deepcopy(trained), trained.state_dict(), images)
    torch.testing.assert_close(outputs, trained(images))


def test_another_anchor_count_is_an_error(trained):
    model = Detector(replace(trained.config, anchors=tuple(level[:2] for level in ANCHORS)))
    with pytest.raises(InputError, match="size mismatch for the anchors"):
        model.load_state_dict(trained.state_dict())
