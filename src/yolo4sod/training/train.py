"""Starts, resumes and extends training runs."""

import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from yolo4sod.defaults import Precision
from yolo4sod.errors import InputError
from yolo4sod.factory import build_detector, load_detector
from yolo4sod.files import Location
from yolo4sod.models.detector import Detector
from yolo4sod.models.variants import find_variant
from yolo4sod.runtime.distributed import place_in_group, process_group
from yolo4sod.runtime.hardware import choose_device
from yolo4sod.training.fitting import configure_model, fit_recipe
from yolo4sod.training.recipe import Recipe, find_recipe
from yolo4sod.training.records import refuse_to_overwrite
from yolo4sod.training.run import BEFORE_DECAY_FILE, CHECKPOINT_FILE, TEACHER_FILE, Run
from yolo4sod.training.splits import Splits
from yolo4sod.training.train_step import Teacher
from yolo4sod.training.trainer import Trainer

INITIAL_STEP_ESTIMATE = 10_000  # for a timed run, until its second step has been measured

Device = str | torch.device | None


def train(
    data: Location,
    variant: str,
    out: Location,
    *,
    pretrained: Location | None = None,
    teacher: Location | None = None,
    recipe: str | Recipe = "small-object",
    epochs: float | None = None,
    hours: float | None = None,
    steps: int | None = None,
    size: int | None = None,
    width: float | None = None,
    depth: float | None = None,
    backbone: str | None = None,
    pretrained_backbone: bool = False,
    freeze: str | Sequence[str] = (),
    split_ratio: str = "8:2",
    validations: int = 4,
    accumulate: int = 1,
    precision: Precision = "auto",
    compile: bool = False,
    seed: int = 0,
    device: Device = None,
    progress: bool = True,
) -> Detector:
    """Trains a detector and returns it, on the CPU and in evaluation mode.

    Under `torchrun`, the processes train one model together.

    Args:
        data: Anything that `read_dataset` takes.
        variant: One of `list_variants()`.
        out: The folder for the weights, the checkpoints and the log.
        pretrained: Weights to start from; see `build_detector`.
        teacher: Weights to distill from, as for `load_detector`, with the same classes and
            strides. The model takes the teacher's anchors. `"self"` distills from the model's own
            EMA, averaged over flips and scales.
        recipe: A `Recipe`, `"small-object"` or `"paper"`.
        epochs: The length of the run; an epoch's crops hold as many pixels as all images.
            Give one of `epochs`, `hours` and `steps`. Default: the recipe's epochs.
        hours: The schedule then follows the clock. Validation and checkpoints are extra.
        steps: The number of optimiser steps.
        size: The long side that the model will resize images to. Default: the recipe's.
        width: See `build_detector`, as for the next three.
        depth: Multiplies the variant's bottlenecks.
        backbone: The name of a timm model.
        pretrained_backbone: Download timm's weights for the backbone.
        freeze: The parts that stay as they are, such as `"backbone"` or `"backbone.stem"`.
        split_ratio: `"8:2"` or the paper's `"7:2:1"`, for a set without a validation split.
        validations: How often to score the validation split, evenly spread, last at the end.
        accumulate: How many batches each process adds up for a step.
        precision: `"auto"` mixes in bfloat16 or float16 where the hardware is fast at it.
        compile: Use `torch.compile`, which takes minutes to start.
        seed: Decides the initial weights and every crop.
        device: Default: CUDA where there is one, otherwise the CPU.
        progress: Report on standard error.
    """
    lengths = [length for length in (epochs, hours, steps) if length is not None]
    if len(lengths) > 1 or not all(0 < length < math.inf for length in lengths):
        raise InputError("give one of epochs, hours and steps, as a number above 0")
    if validations < 0 or seed < 0 or accumulate < 1:
        raise InputError("validations and seed cannot be negative, nor accumulate below 1")
    if freeze and pretrained is None and not pretrained_backbone:
        raise InputError("only pretrained parts can be frozen; name the weights to start from")
    refuse_to_overwrite(Path(out))
    find_variant(variant)
    recipe = find_recipe(recipe) if isinstance(recipe, str) else recipe

    with _session(device, progress) as (device, progress):
        splits = Splits(Path(data), split_ratio, progress)
        recipe = fit_recipe(replace(recipe, image_size=size or recipe.image_size), splits.training)
        torch.manual_seed(seed)
        model = build_detector(
            variant,
            pretrained=pretrained,
            class_names=splits.training.class_names,
            width=width,
            depth=depth,
            backbone=backbone,
            pretrained_backbone=pretrained_backbone,
        )
        configure_model(model, splits.training, recipe, keep_anchors=pretrained is not None)
        teacher_model = _load_teacher(teacher)
        if isinstance(teacher_model, Detector):
            _align_with_teacher(model, teacher_model)
        run = Run(
            model.config,
            recipe,
            data=_get_relative_path(data, out),
            data_checksum=splits.checksum(),
            split_ratio=split_ratio,
            seed=seed,
            batches_a_step=accumulate * place_in_group()[1],
            precision=precision,
            frozen=[freeze] if isinstance(freeze, str) else list(freeze),
            compiled=compile,
            validations=validations,
            time_budget=hours and 3600 * hours,
            teacher=TEACHER_FILE if isinstance(teacher_model, Detector) else teacher_model,
        )
        trainer = Trainer(run, model, teacher_model, splits, device)
        in_epochs = math.ceil((epochs or recipe.epochs) * trainer.crops.steps_an_epoch())
        run.total_steps = INITIAL_STEP_ESTIMATE if hours else steps or in_epochs
        if progress:
            sizes = f"images at {recipe.image_size} pixels, crops of {recipe.crop_size}"
            parameters = sum(parameter.numel() for parameter in model.parameters())
            length = f"{hours:g} hours" if hours else f"{run.total_steps:,} steps"
            plan = f"{length} on {parameters:,} parameters, with {sizes}"
            print(plan, file=sys.stderr)
        return trainer.fit(Path(out), progress)


def resume_training(
    out: Location, *, data: Location | None = None, device: Device = None, progress: bool = True
) -> Detector:
    """Finishes the run in `out` with its own settings. `data` is for a set that has moved."""
    run, tensors = Run.load(Path(out) / CHECKPOINT_FILE)
    return _resume_from_checkpoint(run, tensors, Path(out), Path(out), data, device, progress)


def extend_training(
    earlier: Location,
    out: Location,
    steps: int,
    *,
    data: Location | None = None,
    device: Device = None,
    progress: bool = True,
) -> Detector:
    """Trains the run in `earlier` to `steps` in all, from before its learning rate began to fall.

    The new run goes to `out`. The other arguments are those of `resume_training`.
    """
    refuse_to_overwrite(Path(out))
    before_decay = Path(earlier) / BEFORE_DECAY_FILE
    run, tensors = Run.load(
        before_decay if before_decay.exists() else Path(earlier) / CHECKPOINT_FILE
    )
    if run.recipe.first_falling_step(steps) < run.step:
        raise InputError(
            f"{earlier} is at step {run.step:,}, and in a run of {steps:,} steps the learning "
            "rate would have begun to fall by then"
        )
    run.total_steps, run.time_budget = steps, None
    return _resume_from_checkpoint(run, tensors, Path(earlier), Path(out), data, device, progress)


def _resume_from_checkpoint(
    run: Run,
    tensors: dict[str, torch.Tensor],
    source_directory: Path,
    output_directory: Path,
    data: Location | None,
    device: Device,
    progress: bool,
) -> Detector:
    data_path = Path(data) if data else (source_directory / run.data).resolve()
    run.data = _get_relative_path(data_path, output_directory)
    with _session(device, progress) as (device, progress):
        splits = Splits(data_path, run.split_ratio, progress)
        if splits.checksum() != run.data_checksum:
            raise InputError(
                f"{data_path} lists other training images or classes than the run began with; "
                "start a new run, with this one's weights as pretrained"
            )
        teacher = _load_teacher(
            source_directory / TEACHER_FILE if run.teacher == TEACHER_FILE else run.teacher
        )
        trainer = Trainer(run, Detector(run.config), teacher, splits, device)
        trainer.state.load_state_dict(tensors)
        return trainer.fit(output_directory, progress)


@contextmanager
def _session(device: Device, progress: bool) -> Iterator[tuple[torch.device, bool]]:
    """The device, and whether this process reports. The caller's random state is kept."""
    device = choose_device(device)
    with process_group(device), torch.random.fork_rng([device] if device.type == "cuda" else []):
        yield device, progress and place_in_group()[0] == 0


def _get_relative_path(path: Location, directory: Location) -> str:
    return os.path.relpath(Path(path).resolve(), Path(directory).resolve())


def _load_teacher(source: Location | None) -> Teacher:
    if source is None:
        return None
    return "self" if source == "self" else load_detector(source)


def _align_with_teacher(model: Detector, teacher: Detector) -> None:
    """Distillation pairs predictions by cell, anchor and class, so all three must agree."""
    expected = {"class_names": model.class_names, "strides": model.config.architecture.strides}
    actual = {"class_names": teacher.class_names, "strides": teacher.config.architecture.strides}
    for name, value in expected.items():
        if actual[name] != value:
            raise InputError(f"the teacher has {name}={actual[name]}, but the model has {value}")
    licence = model.config.licence or teacher.config.licence
    model.config = replace(model.config, anchors=teacher.config.anchors, licence=licence)
