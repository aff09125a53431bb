import copy
from dataclasses import replace

import pytest
import torch
from helpers import assert_same_boxes, randomise_norms, tiny_detector

from yolo4sod import (
    RECIPES,
    Predictor,
    Recipe,
    Tiling,
    TrainingCrops,
    build_detector,
    evaluate,
    extend_training,
    read_dataset,
    train,
)
from yolo4sod.training.train_step import TrainState

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


@pytest.mark.parametrize("tiling", [None, Tiling()], ids=["whole", "tiled"])
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
def test_the_predictor_finds_what_the_cpu_does(nano, street, precision, fused, tiling):
    expected = Predictor(nano, 0.6, tiling=tiling, device="cpu", precision="float32")(street.image)
    model = build_detector("ours-nano", pretrained="visdrone", fused=fused)
    streamed = list(
        Predictor(model, 0.5, tiling=tiling, precision=precision).stream([street.image] * 11)
    )
    assert len(streamed) == 11
    assert len(expected) > 20
    for found in streamed:
        nearest = torch.cdist(expected.boxes, found.boxes).argmin(1)
        assert_same_boxes(found.boxes[nearest], expected.boxes.tolist(), tolerance=3)


def test_cuda_graphs():
    model = randomise_norms(tiny_detector(fused=True)).cuda()
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    with torch.no_grad():
        for images in torch.rand(4, 2, 3, 96, 128, device="cuda"):
            torch.testing.assert_close(compiled(images), model(images), rtol=1e-2, atol=1e-1)
    assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == 0


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_training_learns(drawn_data, tmp_path, precision):
    recipe = Recipe(crop_size=96, learning_rate=0.01, warmup_steps=10, mosaic=0)
    options = {"recipe": recipe, "size": 640, "width": 0.5, "precision": precision}
    model = train(drawn_data, "ours-nano", tmp_path, steps=150, validations=1, **options)
    assert evaluate(model, drawn_data).classes["car"]["AP50"] > 70


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_a_replayed_step_equals_an_eager_one(drawn_data, recipe):
    recipe = replace(recipe, batch_size=4, crop_size=128, image_size=640, dropblock=0)
    crops = TrainingCrops(read_dataset(drawn_data, "train"), recipe, device="cuda")
    initial, teacher = (tiny_detector(num_classes=10).cuda() for _ in range(2))
    updates = []
    for is_graphed in (True, False):
        model = copy.deepcopy(initial)
        state = TrainState(
            model, recipe, torch.device("cuda"), precision="float32", teacher=teacher
        )
        if not is_graphed:
            state.graphed_step = None
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            for step in range(8):
                state.train_step([crops.batch(step)], 1e-5 * step)
        assert not is_graphed or state.graphed_step.graph is not None
        pairs = zip(model.parameters(), initial.parameters(), strict=True)
        updates.append(torch.cat([(after - before).flatten() for after, before in pairs]))
    assert (updates[0] - updates[1]).norm() < 0.1 * updates[1].norm()


def test_crops_on_the_gpu_equal_those_on_the_cpu(drawn_data):
    dataset = read_dataset(drawn_data, "train")
    recipe = Recipe(rotation=0.5, mixup=0.5, cutmix=0.5, blur=0.5, grayscale=0.2)
    cpu, gpu = (TrainingCrops(dataset, recipe, device=device) for device in ("cpu", "cuda"))
    assert gpu.sampler.cache.is_complete
    gpu.sampler.cache.is_complete = False  # so that both sample the same images
    (expected_images, expected_targets), (images, targets) = cpu.batch(3), gpu.batch(3)
    torch.testing.assert_close(images.cpu(), expected_images, rtol=0, atol=0.03)
    torch.testing.assert_close(targets, expected_targets)


def test_the_papers_recipe_trains_and_a_checkpoint_resumes(drawn_data, tmp_path):
    recipe = replace(RECIPES["paper"], crop_size=128, decay_share=0.5)
    options = {"recipe": recipe, "width": 0.25, "accumulate": 2, "validations": 0}
    short = train(drawn_data, "ours-nano", tmp_path / "short", steps=10, **options)
    longer = extend_training(tmp_path / "short", tmp_path / "longer", 20)
    assert 0 < (longer.head.predict[0].bias - short.head.predict[0].bias).abs().max() < 1
