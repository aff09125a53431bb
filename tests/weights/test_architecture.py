import copy
from dataclasses import replace

import pytest
import timm
import torch
from helpers import randomise_norms, tiny_detector
from torch import nn
from torch.nn.utils import prune

from yolo4sod import InputError, build_detector, load_detector, save_detector, use_fused_attention
from yolo4sod.layers.csp import Bottleneck
from yolo4sod.layers.fast_mish import use_fast_mish
from yolo4sod.models.folding import fold_constants


def disable_residual(model):
    next(module for module in model.modules() if isinstance(module, Bottleneck)).residual = False


def prune_channels(model):
    model.backbone.stem.conv.weight = nn.Parameter(model.backbone.stem.conv.weight[:4])


MODIFICATIONS = {
    "activation": (
        lambda model: model.set_submodule("backbone.stem.activation", nn.ReLU()),
        "stem.activation is ReLU, expected Hardswish",
    ),
    "eps": (lambda model: setattr(model.backbone.stem.norm, "eps", 1e-3), "norm.eps is 0.001"),
    "stride": (lambda model: setattr(model.backbone.stem.conv, "stride", (1, 1)), "conv.stride"),
    "residual": (disable_residual, "residual is False"),
    "frozen": (lambda model: timm.utils.freeze(model, "backbone"), "FrozenBatchNorm2d"),
    "pruned": (
        lambda model: prune.l1_unstructured(model.backbone.stem.conv, "weight", 0.5),
        "conv.weight is missing",
    ),
    "pruned_channels": (prune_channels, "conv.weight has shape"),
    "fused": (fold_constants, "norm is Identity"),
    "added_layer": (lambda model: model.backbone.stages[0].append(nn.ReLU()), "is unexpected"),
    "replaced_head": (lambda model: model.set_submodule("head", nn.Identity()), "expected Head"),
    "replaced_forward": (lambda model: setattr(model.neck, "forward", list), "forward method"),
    "class_count": (
        lambda model: setattr(model, "config", replace(model.config, class_names=("a",))),
        "head.num_fields",
    ),
}


@pytest.mark.parametrize("name", MODIFICATIONS)
def test_a_modified_model_is_rejected_and_the_old_file_kept(name, tmp_path):
    modify, message = MODIFICATIONS[name]
    save_detector(model := tiny_detector(), path := tmp_path / "model.safetensors")
    before = path.read_bytes()
    modify(model)
    with pytest.raises(InputError, match=message):
        save_detector(model, path)
    assert path.read_bytes() == before


def test_a_modified_model_is_not_saved_as_darknet_weights(tmp_path):
    model = build_detector("yolov4-tiny")
    model.neck.top.activation.negative_slope = 0.2
    with pytest.raises(InputError, match=r"negative_slope is 0\.2, expected 0\.1"):
        save_detector(model, tmp_path / "model.weights")
    assert not any(tmp_path.iterdir())


def test_timm_norm_layers_must_keep_their_activation(tmp_path):
    model, path = tiny_detector(backbone="efficientnet_b0"), tmp_path / "model.safetensors"
    save_detector(timm.layers.convert_sync_batchnorm(copy.deepcopy(model)), path)
    with pytest.raises(InputError, match="SyncBatchNorm, expected BatchNormAct2d"):
        save_detector(nn.SyncBatchNorm.convert_sync_batchnorm(model), path)


@pytest.mark.parametrize(
    "modify",
    [
        nn.SyncBatchNorm.convert_sync_batchnorm,
        use_fast_mish,
        use_fused_attention,
        lambda model: model.requires_grad_(False),
        lambda model: setattr(model.backbone.stem.norm, "momentum", 0.03),
    ],
)
def test_a_modification_that_keeps_the_outputs_is_saved(modify, tmp_path):
    model, images = randomise_norms(tiny_detector("ours")), torch.rand(1, 3, 32, 32)
    expected = model(images)
    modify(model)
    save_detector(model, path := tmp_path / "model.safetensors")
    torch.testing.assert_close(load_detector(path)(images), expected)
