import pytest
import timm
import torch
from helpers import randomise_norms, tiny_detector
from torch import nn
from torchvision.models import detection
from torchvision.ops import box_iou
from torchvision.transforms.functional import normalize

from yolo4sod import BackboneWithNeck, InputError, load_detector, save_detector
from yolo4sod.models.backbone_with_neck import IMAGENET
from yolo4sod.models.timm_backbone import timm_backbone

SWIN, VIT = "swin_tiny_patch4_window7_224", "vit_tiny_patch16_224"


class OwnBackbone(nn.Module):
    """Small, with a dict of channels-last maps."""

    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.ReLU())
            for a, b in ((3, 8), (8, 16), (16, 16), (16, 16))
        )

    def forward(self, x):
        return {f"c{n}": (x := stage(x)).permute(0, 2, 3, 1) for n, stage in enumerate(self.stages)}


@pytest.mark.parametrize("name", ["resnet18", "convnext_atto", "maxvit_pico_rw_256", SWIN, VIT])
def test_a_detector_on_a_timm_backbone_survives_a_file(name, tmp_path):
    model = randomise_norms(tiny_detector("ours", backbone=name))
    images = torch.rand(1, 3, 75, 133)
    outputs = model(images)
    assert outputs["boxes"].shape == tiny_detector("ours")(images)["boxes"].shape
    save_detector(model, tmp_path / "model.safetensors")
    torch.testing.assert_close(load_detector(tmp_path / "model.safetensors")(images), outputs)


def test_a_timm_backbone_gets_its_own_normalisation():
    images = torch.rand(1, 3, 8, 8)
    expected = normalize(
        images, *(timm.get_pretrained_cfg(VIT).to_dict()[k] for k in ("mean", "std"))
    )
    torch.testing.assert_close(timm_backbone(VIT)[0](images), expected)
    for_torchvision = timm_backbone(VIT, normalization=IMAGENET)
    torch.testing.assert_close(for_torchvision[0](normalize(images, **IMAGENET)), expected)


@pytest.mark.parametrize("name", ["resnet180", "hf-hub:someone/resnet18"])
def test_only_timms_own_names_are_taken(name):
    with pytest.raises(InputError, match="timm has no model"):
        tiny_detector(backbone=name)


def test_channels_last_maps_are_recognised():
    maps = BackboneWithNeck(SWIN, 8, strides=(8, 16, 32, 64, 128))(torch.rand(2, 3, 130, 250))
    assert [x.shape[1:] for x in maps.values()] == [
        (8, 17, 32), (8, 9, 16), (8, 5, 8), (8, 3, 4), (8, 2, 2)
    ]  # fmt: skip


def test_a_trained_backbone_and_neck_give_the_same_features(nano):
    backbone = BackboneWithNeck(nano, 16).eval()
    images = torch.rand(1, 3, 64, 96)
    features = backbone.body(normalize(images, **IMAGENET))
    torch.testing.assert_close(features[:3], nano.neck(nano.backbone(images)), rtol=1e-3, atol=1e-3)
    assert not nano.backbone.training


@pytest.mark.parametrize(
    "options", [{}, {"variant": "yolov4-tiny"}, {"backbone": "tf_efficientnet_lite0"}], ids=str
)
def test_a_detectors_backbone_gets_images_in_the_unit_range(options, nano):
    backbone = (randomise_norms(tiny_detector(**options)) if options else nano).backbone
    images = torch.rand(1, 3, 64, 96)
    expected = backbone(images)[-2:]
    for module in (backbone, nn.Sequential(backbone)):
        body = BackboneWithNeck(module, 8, strides=(16, 32)).body
        features = body(normalize(images, **IMAGENET))
        torch.testing.assert_close(features, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["tf_efficientnet_lite0", "resnet10t"])
def test_a_timm_module_gets_the_normalization_of_its_pretrained_cfg(name):
    backbone = randomise_norms(timm.create_model(name, features_only=True))
    images = torch.rand(1, 3, 64, 96)
    mean, std = backbone.pretrained_cfg["mean"], backbone.pretrained_cfg["std"]
    features = BackboneWithNeck(backbone, 8).body(normalize(images, **IMAGENET))
    expected = backbone(normalize(images, mean, std))[1:]
    torch.testing.assert_close(features[:4], expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("kind", [detection.FasterRCNN, detection.RetinaNet, detection.FCOS])
def test_torchvisions_detectors_learn_drawn_images(kind):
    boxes = torch.tensor([[8.0, 10, 44, 42], [50, 44, 88, 84], [20, 48, 58, 90]])
    images = [torch.rand(3, 96, 96) * 0.2 for _ in boxes]
    for image, (x1, y1, x2, y2) in zip(images, boxes.long(), strict=True):
        image[0, y1:y2, x1:x2] = 1
    targets = [{"boxes": box[None], "labels": torch.tensor([1])} for box in boxes]

    two_stage = kind is detection.FasterRCNN
    strides = (4, 8, 16, 32, 64) if two_stage else (8, 16, 32, 64, 128)
    options = {"box_batch_size_per_image": 32, "rpn_pre_nms_top_n_train": 100} if two_stage else {}
    backbone = BackboneWithNeck(OwnBackbone(), 32, strides=strides, depth=1)
    model = kind(backbone, num_classes=2, min_size=96, max_size=96, **options)
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.01, 100)
    for _ in range(100):
        optimiser.zero_grad()
        sum(model(images, targets).values()).backward()
        optimiser.step()
        schedule.step()
    best = torch.stack([found["boxes"][0] for found in model.eval()(images)])
    assert (box_iou(best, boxes).diagonal() > 0.6).all()
