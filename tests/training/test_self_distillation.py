import torch

from yolo4sod import postprocess
from yolo4sod.data.images import load_image
from yolo4sod.ops.boxes import iou
from yolo4sod.training import self_distillation
from yolo4sod.training.self_distillation import AveragedViews


@torch.no_grad()
def test_the_averaged_views_find_the_labeled_cars(nano, street):
    images = load_image(street.image)[None, :, :640, :1024] / 255
    cars = torch.tensor([b for b, n in zip(street.boxes, street.names, strict=True) if n == "car"])
    cars = cars[(cars[:, 2] < 1024) & (cars[:, 3] < 640)]
    averaged, plain = AveragedViews(nano)(images), nano(images)
    assert all(averaged[name].shape == plain[name].shape for name in plain)
    assert not torch.allclose(averaged["boxes"], plain["boxes"], atol=0.5)
    (detections,) = postprocess(averaged)
    assert len(cars) > 10
    assert (iou(cars[:, None], detections.boxes).amax(1) > 0.7).float().mean() > 0.9


@torch.no_grad()
def test_a_single_unchanged_view_gives_the_models_outputs(nano, monkeypatch):
    monkeypatch.setattr(self_distillation, "VIEWS", [(1.0, False)])
    images = torch.rand(2, 3, 70, 101)
    averaged, plain = AveragedViews(nano)(images), nano(images)
    torch.testing.assert_close(averaged.pop("boxes"), plain["boxes"])
    for name, logits in averaged.items():
        torch.testing.assert_close(logits.sigmoid(), plain[name].sigmoid())
