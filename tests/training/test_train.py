import copy
import csv
import itertools
import json
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import TWO_PROCESSES, tiny_detector, write_visdrone
from label_files import Scene, label_img
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from yolo4sod import (
    RECIPES,
    InputError,
    Recipe,
    evaluate,
    extend_training,
    load_detector,
    read_dataset,
    resume_training,
    save_detector,
    train,
)
from yolo4sod.models.detector import Detector
from yolo4sod.training import trainer
from yolo4sod.training.run import Run
from yolo4sod.training.train_step import TrainState

CPU = torch.device("cpu")
QUICK = Recipe(batch_size=4, crop_size=64, warmup_steps=1)
TINY = {"width": 0.125, "recipe": QUICK, "size": 320, "device": "cpu", "progress": False}
TINY_OPTIONS = "--width 0.125 --size 320 --batch-size 4 --set crop_size=64 --device cpu --quiet"
TARGET = {"boxes": torch.tensor([[1.0, 1, 9, 9]]), "labels": torch.tensor([0])}


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def log_of(folder):
    return list(csv.DictReader((folder / "log.csv").read_text().splitlines()))


def test_learns_drawn_streets_from_scratch(drawn_data, tmp_path):
    recipe = Recipe(crop_size=96, learning_rate=0.01, warmup_steps=10, mosaic=0)
    options = {"recipe": recipe, "size": 640, "width": 0.5, "validations": 1}
    model = train(drawn_data, "ours-nano", tmp_path, steps=220, **options)
    scores = evaluate(load_detector(tmp_path / "model.safetensors"), drawn_data)
    assert scores.classes["car"]["AP50"] > 80
    assert model.config.photo_size == 1280
    assert model.config.anchors == model.head.decoder.anchors != tiny_detector().config.anchors
    assert float(log_of(tmp_path)[-1]["AP50"]) == pytest.approx(scores.overall["AP50"])
    (event,) = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("AP50")
    assert (event.step, event.value) == (220, pytest.approx(scores.overall["AP50"]))
    assert (tmp_path / "curves.png").is_file()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {
            "recipe": replace(RECIPES["paper"], crop_size=96, batch_size=2, dropblock=0.3),
            "accumulate": 2,
        },
        {"precision": "float16"},
        {"teacher": "ours-nano"},
        {"teacher": "self"},
    ],
    ids=["small-object", "paper", "float16", "teacher", "self"],
)
def test_a_resumed_run_gives_the_same_bits(drawn_data, tmp_path, monkeypatch, options):
    options = {**TINY, "steps": 8, "validations": 0, "depth": 0.1, **options}
    train(drawn_data, "ours", tmp_path / "whole", **options)
    update_ema = TrainState.update_ema

    def interrupt_sixth_step(state, step_count, is_last):
        if step_count == 6:
            raise KeyboardInterrupt
        update_ema(state, step_count, is_last)

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", -1)
        patch.setattr("yolo4sod.training.records.plot_log", lambda *_: None)
        patch.setattr(TrainState, "update_ema", interrupt_sixth_step)
        with pytest.raises(KeyboardInterrupt):
            train(drawn_data, "ours", tmp_path / "broken", **options)
    assert weights(tmp_path / "whole") != weights(tmp_path / "broken")
    resume_training(tmp_path / "broken", device="cpu")
    assert weights(tmp_path / "whole") == weights(tmp_path / "broken")


def test_a_checkpoint_of_format_1_still_restores_whole_and_resumes(drawn_data, tmp_path):
    stored = Path(__file__).with_name("format-1-checkpoint.safetensors")
    run, tensors = Run.load(shutil.copy(stored, tmp_path / "checkpoint.safetensors"))
    state = TrainState(Detector(run.config), run.recipe, CPU)
    state.load_state_dict(tensors)
    torch.testing.assert_close(state.state_dict(), tensors, rtol=0, atol=0)

    resume_training(tmp_path, data=drawn_data, device="cpu")
    assert run.step < int(log_of(tmp_path)[-1]["step"]) == run.total_steps


def test_a_run_that_is_killed_while_it_writes_gives_the_same_bits(drawn_data, tmp_path):
    arguments = f"train --data {drawn_data} {TINY_OPTIONS} --steps 30 --validations 0 --out".split()
    always_saving = "import yolo4sod.training.trainer as l, yolo4sod.cli.main as m; "
    always_saving += "l.CHECKPOINT_INTERVAL_SECONDS = -1; m.main()"
    with subprocess.Popen([sys.executable, "-c", always_saving, *arguments, tmp_path / "a"]) as run:
        late = tmp_path / "a" / "before-decay.safetensors"
        while run.poll() is None and not (late.exists() and any(late.parent.glob(".*.partial"))):
            time.sleep(0.001)
        run.kill()
    assert run.returncode == -signal.SIGKILL
    resume_training(tmp_path / "a", device="cpu")
    recipe = Recipe(batch_size=4, crop_size=64)
    train(
        drawn_data,
        "ours-nano",
        tmp_path / "b",
        **TINY | {"recipe": recipe},
        steps=30,
        validations=0,
    )
    assert weights(tmp_path / "a") == weights(tmp_path / "b")
    assert not any((tmp_path / "a").glob(".*.partial"))


def test_an_extended_run_equals_one_that_was_long_from_the_start(drawn_data, tmp_path):
    for steps in (10, 16):
        train(drawn_data, "ours-nano", tmp_path / str(steps), steps=steps, validations=0, **TINY)
    extend_training(tmp_path / "10", tmp_path / "on", 16, device="cpu")
    assert weights(tmp_path / "on") == weights(tmp_path / "16") != weights(tmp_path / "10")
    with pytest.raises(InputError, match="begun to fall"):
        extend_training(tmp_path / "16", tmp_path / "back", 4)


def test_a_timed_run_follows_the_clock_when_steps_slow_down(drawn_data, tmp_path, monkeypatch):
    clock, train_step = SimpleNamespace(seconds=0.0), TrainState.train_step
    durations = itertools.chain([100], [10] * 10, itertools.repeat(40))  # compilation comes first

    def take_timed_step(*arguments):
        clock.seconds += next(durations)
        return train_step(*arguments)

    monkeypatch.setattr(TrainState, "train_step", take_timed_step)
    monkeypatch.setattr(trainer, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    train(drawn_data, "ours-nano", tmp_path, hours=1 / 6, validations=2, **TINY)
    log = log_of(tmp_path)
    assert (clock.seconds, int(log[-1]["step"])) == (600, 1 + 10 + 10)
    assert float(log[-1]["learning_rate"]) < 0.2 * QUICK.learning_rate
    assert sum(bool(row["AP50"]) for row in log) == 2


def test_a_run_is_never_overwritten(drawn_data, tmp_path):
    train(drawn_data, "ours-nano", tmp_path / "timed", hours=1e-9, validations=0, **TINY)
    with pytest.raises(InputError, match="exists"):
        train(drawn_data, "ours-nano", tmp_path / "timed", steps=1, **TINY)


def test_a_set_without_a_split_gets_one_that_is_saved_and_checked(tmp_path):
    data = write_visdrone(tmp_path / "data", train=4, val=0) / "VisDrone2019-DET-train"
    train(data, "ours-nano", tmp_path / "run", steps=1, split_ratio="7:2:1", **TINY)
    split = json.loads((tmp_path / "run" / "split.json").read_text())
    assert [len(names) for names in split.values()] == [2, 1, 1]
    assert (
        read_dataset(data, "test", run=tmp_path / "run").samples[0].path
        == data / "images" / split["test"][0]
    )
    assert log_of(tmp_path / "run")[-1]["AP"]
    weights = tmp_path / "run" / "model.safetensors"
    assert evaluate(weights, data, size=64).images == 1  # and not those that it trained on
    other = write_visdrone(tmp_path / "other", train=0, val=2) / "VisDrone2019-DET-val"
    assert len(read_dataset(other, "val", run=tmp_path / "run")) == 2
    (data / "images" / split["train"][0]).unlink()
    with pytest.raises(InputError, match=r"split\.json lists some"):
        evaluate(weights, data)
    with pytest.raises(InputError, match="other training images"):
        resume_training(tmp_path / "run")


def test_two_processes_take_the_steps_that_one_accumulates(tmp_path):
    data = write_visdrone(tmp_path / "data", train=2, val=3)
    job = f"train --data {data} --pretrained visdrone --size 640 --batch-size 2 --set crop_size=96"
    job += " --steps 3 --validations 1 --precision float32 --device cpu --quiet --set optimiser=sgd"
    subprocess.run(
        [*TWO_PROCESSES, "-m", "yolo4sod", *job.split(), "--out", tmp_path / "two"], check=True
    )
    recipe = Recipe(batch_size=2, crop_size=96, optimiser="sgd")
    options = {"pretrained": "visdrone", "size": 640, "precision": "float32", "device": "cpu"}
    one = train(
        data,
        "ours-nano",
        tmp_path / "one",
        recipe=recipe,
        steps=3,
        accumulate=2,
        validations=0,
        **options,
    )
    two, start = load_detector(tmp_path / "two" / "model.safetensors"), load_detector("ours-nano")
    a, b, before = (torch.cat([p.flatten() for p in m.parameters()]) for m in (one, two, start))
    assert (a - b).norm() < 0.01 * (a - before).norm()
    # Three images on two processes: one counted twice or not at all would change the figure.
    shared = float(log_of(tmp_path / "two")[-1]["AP"])
    assert shared == pytest.approx(evaluate(two, data, device="cpu").overall["AP"], abs=1e-3)


def test_fine_tuning_other_classes_with_a_frozen_backbone(tmp_path, nano, street):
    scene = Scene("a", "train", street.image, [("red", 10, 10, 20, 40), ("car", 50, 50, 90, 70)])
    data = label_img(tmp_path / "data", [scene], ())
    options = {"pretrained": "visdrone", "freeze": "backbone", "recipe": QUICK, "validations": 0}
    model = train(data, "ours-nano", tmp_path / "run", steps=2, **options)
    assert model.class_names == ("car", "red")
    torch.testing.assert_close(
        model.backbone.state_dict(), nano.backbone.state_dict(), rtol=0, atol=0
    )
    assert not torch.equal(next(model.neck.parameters()), next(nano.neck.parameters()))


def test_a_timm_backbone_trains_and_resumes(drawn_data, tmp_path):
    train(drawn_data, "ours-nano", tmp_path, backbone="resnet10t", steps=2, validations=0, **TINY)
    saved = weights(tmp_path)
    assert resume_training(tmp_path).config.backbone == "resnet10t"
    assert weights(tmp_path) == saved


def test_dropblock_drops_in_training_and_never_in_the_saved_model():
    state = TrainState(tiny_detector(), replace(QUICK, dropblock=0.2), CPU)
    images = torch.rand(2, 3, 128, 128)
    dropped, kept = ((m.backbone(images)[0] == 0).float().mean() for m in (state.model, state.ema))
    assert (dropped.item(), kept.item()) == pytest.approx((0.2, 0), abs=0.05)


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(drawn_data, tmp_path):
    options = TINY | {"recipe": replace(QUICK, learning_rate=1e30), "validations": 0}
    with pytest.raises(FloatingPointError, match="not finite at step"):
        train(drawn_data, "ours-nano", tmp_path, steps=20, **options)
    _, tensors = Run.load(tmp_path / "checkpoint.safetensors")
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_an_overflow_in_float16_costs_one_step_and_leaves_no_trace():
    state = TrainState(tiny_detector(), QUICK, CPU, precision="float16")
    before = copy.deepcopy(state.model.state_dict())
    state.train_step([(torch.rand(2, 3, 64, 64) * 1e6, [TARGET] * 2)], 0.01)
    torch.testing.assert_close(state.model.state_dict(), before, rtol=0, atol=0)


def test_an_image_that_is_cut_short_is_named_before_the_first_step(tmp_path):
    image = write_visdrone(tmp_path / "data") / "VisDrone2019-DET-val" / "images" / "0.jpg"
    image.write_bytes(image.read_bytes()[:20_000])
    with pytest.raises(InputError, match=r"0\.jpg.*truncated"):
        train(tmp_path / "data", "ours-nano", tmp_path / "run", steps=1, **TINY)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_every_parameter_has_one_optimiser_and_moves(recipe):
    state = TrainState(tiny_detector(), recipe, CPU)
    optimised = [p for o in state.optimizers.values() for p in o.param_groups[0]["params"]]
    assert sorted(map(id, optimised)) == sorted(map(id, state.model.parameters()))
    state.train_step([(torch.rand(2, 3, 64, 64), [TARGET] * 2)], 0.01)
    fusion = [p for name, p in state.model.named_parameters() if "fusion" in name]
    assert len(fusion) == 5
    assert all((p != 1).any() for p in fusion)


def test_a_student_learns_what_only_its_teacher_knows(tmp_path, nano):
    data = write_visdrone(tmp_path / "data")
    for path in (data / "VisDrone2019-DET-train" / "annotations").iterdir():
        path.write_text(path.read_text().replace(",1,4,", ",1,3,"))  # cars become bicycles
    recipe = Recipe(crop_size=128, learning_rate=0.002, warmup_steps=1, distillation_weight=1)
    options = {"pretrained": "visdrone", "recipe": recipe, "steps": 40, "size": 1280}
    scores = {}
    for teacher in (None, "ours-nano"):
        run_directory = tmp_path / str(teacher)
        model = train(data, "ours-nano", run_directory, teacher=teacher, validations=0, **options)
        scores[teacher] = evaluate(model, data).classes["car"]["AP50"]
    assert scores["ours-nano"] > 80
    assert scores[None] < scores["ours-nano"] - 20


@pytest.mark.parametrize(
    ("variant", "class_count", "message"), [("ours-nano", 3, "class_names"), ("v1", 10, "strides")]
)
def test_an_incompatible_teacher_is_rejected(
    drawn_data, tmp_path, nano, variant, class_count, message
):
    names = nano.class_names[:class_count]
    teacher_path = tmp_path / "teacher.safetensors"
    save_detector(tiny_detector(variant, num_classes=None, class_names=names), teacher_path)
    with pytest.raises(InputError, match=f"the teacher has {message}="):
        train(drawn_data, "ours-nano", tmp_path / "run", teacher=teacher_path, steps=1, **TINY)
    assert not (tmp_path / "run").exists()


def test_a_run_stores_no_absolute_path_and_resumes_after_a_move(tmp_path, nano):
    project = tmp_path / "alice"
    data, weights_path = write_visdrone(project / "data"), project / "start.safetensors"
    save_detector(nano, weights_path)
    arguments = f"train --data {data} --pretrained {weights_path} --teacher {weights_path} --quiet"
    arguments += f" --steps 2 --set crop_size=64 --validations 0 --out {project / 'run'}"
    subprocess.run([sys.executable, "-m", "yolo4sod", *arguments.split()], check=True)
    for path in (project / "run").rglob("*"):
        assert path.is_dir() or b"alice" not in path.read_bytes(), path
    weights_path.unlink()
    moved = project.rename(tmp_path / "moved")
    extend_training(moved / "run", moved / "longer", 4, device="cpu")
    assert log_of(moved / "longer")[-1]["step"] == "4"
