"""`torch.compile` and `torch.export`. The quick cases trace both ways but generate no code."""

import copy

import pytest
import torch
from helpers import randomise_norms, tiny_detector
from layer_samples import LAYERS, total
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._pytree import tree_leaves, tree_map

from yolo4sod import Predictor, Recipe, list_variants, train

slow = pytest.mark.slow
COMPILERS = ["aot_eager", pytest.param("inductor", marks=slow)]


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def graphs(monkeypatch):
    """Counts what the library compiles."""
    counter, original = CompileCounterWithBackend("eager"), torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda model, **options: original(model, backend=counter, **options)
    )
    return counter


def assert_same_when_compiled(module, compiled, inputs):
    """`compiled` holds a copy of `module`."""
    with torch.set_grad_enabled(module.training):
        results, expected = compiled(inputs), module(inputs)
    torch.testing.assert_close(results, expected, rtol=1e-3, atol=1e-2)
    if module.training and list(module.parameters()):
        ours, theirs = (
            torch.cat(
                [
                    g.flatten()
                    for g in torch.autograd.grad(total(tree_leaves(y)), list(m.parameters()))
                ]
            )
            for y, m in ((results, compiled), (expected, module))
        )
        assert (ours - theirs).norm() < 0.02 * theirs.norm()


def assert_one_graph(model, compiler, shapes):
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=compiler)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in shapes:
            assert_same_when_compiled(model, compiled, torch.rand(shape))


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_compiles_and_exports(name, compiler):
    build, inputs = LAYERS[name]
    layer, inputs = randomise_norms(build()), tree_map(torch.clone, inputs)
    if compiler == "aot_eager":
        torch.testing.assert_close(
            torch.export.export(layer, (inputs,)).module()(inputs), layer(inputs)
        )
    for training in (False, True):
        compiled = torch.compile(
            copy.deepcopy(layer.train(training)), fullgraph=True, backend=compiler
        )
        assert_same_when_compiled(layer, compiled, inputs)


@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
@pytest.mark.parametrize(
    ("variant", "compiler"),
    [
        ("yolov4-tiny", "aot_eager"),
        *(pytest.param(v, "inductor", marks=slow) for v in list_variants()),
    ],
)
def test_each_variant_compiles_to_one_graph(variant, compiler, training):
    model = randomise_norms(tiny_detector(variant)).train(training)
    compiled = torch.compile(copy.deepcopy(model), fullgraph=True, backend=compiler)
    assert_same_when_compiled(model, compiled, torch.rand(2, 3, 96, 128))


@pytest.mark.parametrize(
    ("variant", "compiler"),
    [
        ("ours-nano", "eager"),
        *(pytest.param(v, "eager", marks=slow) for v in list_variants()[:-1]),
        pytest.param("ours-nano", "inductor", marks=slow),
    ],
)
def test_a_new_size_does_not_recompile(variant, compiler):
    model, sizes = randomise_norms(tiny_detector(variant)), [(128, 128), (352, 96), (101, 333)]
    assert_one_graph(model, compiler, [(2, 3, *size) for size in [(160, 224), *sizes]])


@slow
def test_single_photos_of_usual_sizes_do_not_recompile(nano):
    """For one image, a CPU takes another convolution for maps of up to 20,480 values."""
    sizes = [(576, 1024), (640, 640), (1280, 736), (384, 640), (765, 1360)]
    assert_one_graph(nano, "eager", [(1, 3, *size) for size in sizes])


@pytest.mark.parametrize(
    "variant", [v if v == "ours-nano" else pytest.param(v, marks=slow) for v in list_variants()]
)
def test_torch_export_takes_other_sizes(variant):
    model, auto = randomise_norms(tiny_detector(variant)), torch.export.Dim.DYNAMIC
    shapes = ({0: auto, 2: auto, 3: auto},)
    program = torch.export.export(model, (torch.rand(2, 3, 160, 224),), dynamic_shapes=shapes)
    images = torch.rand(3, 3, 101, 96)
    torch.testing.assert_close(program.module()(images), model(images), rtol=1e-4, atol=1e-3)


def test_a_short_last_batch_is_neither_dropped_nor_compiled_again(graphs):
    model = randomise_norms(tiny_detector("yolov4-tiny"))
    plain, compiled = (
        Predictor(model, 1e-4, size=96, device="cpu", precision="float32", backend=name)
        for name in ("torch", "compile")
    )
    compiled.batch_size, images, counts = 3, list(torch.rand(5, 3, 64, 96)), []
    for _ in range(2):
        found = list(compiled._in_batches(map(compiled.open, images)))
        counts.append(graphs.frame_count)
    assert counts == [2, 2]
    for one, image in zip(found, images, strict=True):
        torch.testing.assert_close(one.scores[:5], plain(image).scores[:5])


def test_compiled_training_compiles_once_for_each_crop_size(graphs, drawn_data, tmp_path):
    options = {"recipe": Recipe(batch_size=4, crop_size=64), "width": 0.125, "validations": 0}
    train(drawn_data, "yolov4-tiny", tmp_path, steps=15, compile=True, device="cpu", **options)
    assert graphs.frame_count == 2


def test_more_predictors_compile_than_pytorchs_limit_allows(graphs):
    with torch._dynamo.config.patch(recompile_limit=1):
        for classes in (1, 2):
            model = tiny_detector("yolov4-tiny", num_classes=classes)
            Predictor(model, size=32, device="cpu", backend="compile")(torch.rand(3, 32, 32))
    assert graphs.frame_count == 2
