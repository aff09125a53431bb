import colorsys
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import red_boxes_on_black, tiny_detector
from PIL import Image
from scipy.cluster.vq import kmeans

from yolo4sod import RECIPES, DetectionLoss, InputError, Predictor, Recipe, TrainingCrops
from yolo4sod.data.dataset import Annotation, Dataset, Role
from yolo4sod.training.anchors import anchor_fit, fit_anchors
from yolo4sod.training.colours import jitter_colours
from yolo4sod.training.fitting import fit_recipe

PLAIN = Recipe(
    image_size=400, batch_size=30, crop_size=128, brightness=0, tint=0, min_visible=1e-6, mosaic=0
)


def one_image(tmp_path, size, boxes, labels, regions=(), names=("common", "rare")):
    Image.fromarray(red_boxes_on_black(*size, [*boxes, *regions])).save(tmp_path / "a.png")
    dataset, rows = Dataset(names), [Annotation(box, -1, Role.UNLABELLED) for box in regions]
    dataset.add(tmp_path / "a.png", size, [*map(Annotation, boxes, labels), *rows])
    return dataset


def red_in(image):
    return image[0] - image[1] > 0.3


@pytest.mark.parametrize("rotation", [0, 1])
@pytest.mark.parametrize("size", [(300, 60), (900, 700), (2400, 1200)])
def test_labels_follow_the_pixels_into_a_crop(tmp_path, size, rotation):
    box = (size[0] // 3, size[1] // 3, size[0] // 2, size[1] // 2)
    dataset = one_image(tmp_path, size, [box], [0], regions=[(0, 0, size[0] // 4, size[1])])
    images, targets = TrainingCrops(dataset, replace(PLAIN, near_share=0, rotation=rotation)).batch(
        0
    )
    assert sum(len(target["boxes"]) for target in targets) > 20
    for image, target in zip(images, targets, strict=True):
        ys, xs = (image[0] - image[1] > 0.5).nonzero().T
        if len(xs):  # the red of the ignored region must be gone
            seen = torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
            assert (target["boxes"][0] - seen).abs().max() <= 1.1


@pytest.mark.parametrize("mixing", ["mosaic", "mixup", "cutmix", "cutout", "blur"])
def test_mixing_changes_the_crop_and_the_labels_follow(tmp_path, mixing):
    boxes = [(x, y, x + 12, y + 12) for x in range(20, 380, 40) for y in range(20, 380, 40)]
    dataset = one_image(tmp_path, (400, 400), boxes, [0] * len(boxes))
    images, targets = TrainingCrops(dataset, replace(PLAIN, **{mixing: 1})).batch(0)
    assert not torch.equal(images[0], TrainingCrops(dataset, PLAIN).batch(0)[0][0])
    for image, target in zip(images, targets, strict=True):
        unexplained = red_in(image)
        for x1, y1, x2, y2 in (target["boxes"] + torch.tensor([-1, -1, 3, 3])).clamp(min=0).long():
            assert (
                red_in(image)[y1:y2, x1:x2].any()
                or min(x2 - x1, y2 - y1) < 7
                or mixing[:3] == "cut"
            )
            unexplained[y1:y2, x1:x2] = False
        assert unexplained.sum() < 0.05 * red_in(image).sum()


def test_without_flip_a_rotated_crop_is_never_mirrored(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    dataset = one_image(tmp_path, (64, 64), [(0, 0, 9, 9)], [0])
    Image.fromarray(pixels).save(tmp_path / "a.png")
    fixed_scale = {"image_size": 64, "crop_size": 64, "min_scale": 1, "max_scale": 1}
    recipe = replace(PLAIN, rotation=0.75, flip=False, near_share=0, **fixed_scale)
    crops = (255 * TrainingCrops(dataset, recipe).batch(0)[0]).round().byte().permute(0, 2, 3, 1)
    expected = {np.rot90(pixels, quarter_turns).tobytes() for quarter_turns in range(4)}
    assert {crop.numpy().tobytes() for crop in crops} == expected


def test_a_grayscale_crop_has_equal_channels():
    images = jitter_colours(torch.rand(9, 3, 4, 4), Recipe(grayscale=1), np.random.default_rng(0))
    assert images.std(1).max() < 1e-6 < images.std()


def test_a_custom_loop_cannot_train_at_another_scale_than_the_model_predicts_at(tmp_path):
    crops = TrainingCrops(one_image(tmp_path, (900, 700), [(0, 0, 20, 20)], [0]), PLAIN)
    model, (images, targets) = tiny_detector(), crops.batch(0)
    with pytest.raises(InputError, match=r"image_size=400.*configure_model"):
        DetectionLoss(model.config)(model(images), targets, images.shape[2:])
    crops.configure_model(model)
    assert DetectionLoss(model.config)(model(images), targets, images.shape[2:])["box"] > 0
    assert (Predictor(model).size, model.config.photo_size) == (400, 900)


def test_an_object_that_is_painted_over_loses_its_box(tmp_path):
    boxes = [(x, y, x + 8, y + 8) for x in range(10, 380, 20) for y in range(10, 380, 20)]
    dataset = one_image(tmp_path, (400, 400), boxes, [0] * len(boxes))
    images, targets = TrainingCrops(dataset, replace(PLAIN, cutout=1, min_visible=0.5)).batch(0)
    for image, target in zip(images, targets, strict=True):
        shown = [
            red_in(image)[y1:y2, x1:x2].float().mean()
            for x1, y1, x2, y2 in target["boxes"].round().long()
        ]
        assert min(shown) > 0.3


def test_a_rare_class_is_drawn_by_the_root_of_its_size(tmp_path):
    boxes = [(10 + n, 10, 20 + n, 20) for n in range(16)] + [(900, 900, 910, 910)]
    dataset = one_image(tmp_path, (1000, 1000), boxes, [0] * 16 + [1])
    recipe = replace(PLAIN, object_share=1, image_size=1000, batch_size=400, crop_size=64)
    _, targets = TrainingCrops(dataset, recipe).batch(0)
    assert sum(1 in target["labels"] for target in targets) / 400 == pytest.approx(1 / 5, abs=0.05)


def hues_of(colour, recipe):
    images = torch.tensor(colour).view(1, 3, 1, 1).expand(500, 3, 1, 1)
    changed = jitter_colours(images, recipe, np.random.default_rng(0)).flatten(1).tolist()
    return (360 * np.array([colorsys.rgb_to_hsv(*rgb)[0] for rgb in changed]) + 90) % 360 - 90


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_red_yellow_and_green_stay_apart_unless_hues_are_turned(recipe):
    lights = (1.0, 0.2, 0.1), (1.0, 0.7, 0.1), (0.1, 0.9, 0.5)
    red, yellow, green = (hues_of(light, recipe) for light in lights)
    assert red.max() + 10 < yellow.min() < yellow.max() < green.min() - 10
    assert hues_of(lights[0], replace(recipe, hue=0.2)).max() > yellow.min()


def test_the_recipe_adapts_to_the_data(tmp_path):
    def fitted(side, photo=(3000, 2000), names=("car", "van")):
        return fit_recipe(
            Recipe(), one_image(tmp_path, photo, [(0, 0, side, side)], [0], [], names)
        )

    tiny, large = fitted(16), fitted(900)
    assert (tiny.image_size, large.image_size, fitted(4, (800, 600)).image_size) == (2048, 640, 800)
    assert tiny.crop_size < 256 < 900 * 640 / 3000 * 1.9 < large.crop_size
    assert (tiny.flip, fitted(16, names=("RedLeft", "Green")).flip) == (True, False)


def test_the_pool_holds_fewer_large_photos(tmp_path):
    photos = one_image(tmp_path, (4000, 3000), [(0, 0, 20, 20)], [0])
    assert 2 * TrainingCrops(photos).sampler.cache.pool_size * 4000 * 3000 * 3 <= 2**31


def test_the_papers_learning_rates():
    rates = [RECIPES["paper"].learning_rate_at(step, 100_000) for step in (0, 999, 1000, 99_999)]
    assert rates == pytest.approx([0.003, 0.003, 0.01, 0.0001], rel=0.01)


@pytest.mark.parametrize(
    "change", [{"mosaic": 2}, {"batch_size": 1.5}, {"optimiser": "adam"}, {"min_scale": 0}]
)
def test_bad_settings(change):
    with pytest.raises(InputError, match=next(iter(change))):
        Recipe(**change)


def test_anchors_fit_better_than_scipys_k_means_and_reach_the_large_objects():
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(3, 0.7, (3000, 1)) * rng.lognormal(0, 0.3, (3000, 2))
    anchors = fit_anchors(sizes, heads=3)
    fit = anchor_fit(anchors, sizes)
    assert fit.mean_iou > anchor_fit(kmeans(sizes, 9, seed=0)[0], sizes).mean_iou + 0.02
    assert fit.reachable >= 0.999
    assert (np.diff(np.reshape(anchors, (9, 2)).prod(1)) > 0).all()


def test_a_single_object_gives_anchors_around_it():
    assert anchor_fit(fit_anchors(np.array([[10.0, 30]]), 2), np.array([[10.0, 30]])).mean_iou > 0.8
