"""`yolo4sod train`."""

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from yolo4sod.cli import options
from yolo4sod.errors import InputError
from yolo4sod.files import read_json, write_atomically
from yolo4sod.training.recipe import Recipe, find_recipe

OPTIONS_FILE = "options.json"
FREE_TO_CHANGE = ("out", "data", "resume", "extend", "device", "quiet")


def train(
    context: typer.Context,
    out: Annotated[Path, Option(help="The folder for the weights, checkpoints and log.")],
    data: Annotated[Path | None, Option(help=options.DATA_HELP)] = None,
    variant: options.Variant = options.DEFAULT_MODEL,
    pretrained: Annotated[
        str | None, Option(help="Start from visdrone, hit-uav or a weights file.")
    ] = None,
    teacher: Annotated[
        str | None, Option(help="Distill from this model or file, or from self.")
    ] = None,
    recipe: Annotated[str, Option(help="small-object or paper.")] = "small-object",
    epochs: Annotated[
        float | None, Option(help="The run's length.", show_default="30; paper: 300")
    ] = None,
    hours: Annotated[float | None, Option(help="Its length as time, instead.")] = None,
    steps: Annotated[int | None, Option(help="Its length as steps, instead.")] = None,
    resume: Annotated[
        bool, Option("--resume", help="Finish the run in --out as it was set.")
    ] = False,
    extend: Annotated[
        Path | None, Option(help="Train this earlier run on, to --steps in all.")
    ] = None,
    batch_size: Annotated[int | None, Option(help="Crops a batch.", show_default="8")] = None,
    learning_rate: Annotated[
        float | None, Option(help="Its peak.", show_default="the recipe's")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Change the recipe, as in mosaic=0.5."),
    ] = None,
    size: Annotated[
        int | None, Option(help="The long side of an image.", show_default="to suit the objects")
    ] = None,
    width: Annotated[float | None, Option(help="Multiplies the variant's channels.")] = None,
    depth: Annotated[float | None, Option(help="Multiplies the variant's bottlenecks.")] = None,
    backbone: Annotated[str | None, Option(help="A timm model, such as resnet18.")] = None,
    pretrained_backbone: Annotated[
        bool, Option("--pretrained-backbone", help="Download timm's weights for the backbone.")
    ] = False,
    freeze: Annotated[
        list[str] | None, Option(metavar="PART", help="Keep a part as it is, such as backbone.")
    ] = None,
    split_ratio: Annotated[
        Literal["8:2", "7:2:1"], Option(help="For a set without a validation split.")
    ] = "8:2",
    validations: Annotated[int, Option(help="How often to score the validation split.")] = 4,
    accumulate: Annotated[int, Option(help="Batches that each process adds up for a step.")] = 1,
    precision: options.Precision = "auto",
    compile: Annotated[bool, Option("--compile", help="Use torch.compile; slow to start.")] = False,
    seed: Annotated[int, Option(help="Decides the initial weights and every crop.")] = 0,
    device: options.Device = None,
    quiet: options.Quiet = False,
) -> None:
    """Train a detector on labelled images."""
    from yolo4sod.training import train as training
    from yolo4sod.training.run import CHECKPOINT_FILE, WEIGHTS_FILE

    context.with_resource(options.saying_if_interrupted("repeat the command with --resume"))
    # A run that was stopped before its first checkpoint starts again.
    if resume and (data is None or (out / CHECKPOINT_FILE).exists()):
        _refuse_changes(context, out)
        training.resume_training(out, data=data, device=device, progress=not quiet)
    elif extend is not None:
        if steps is None:
            raise InputError("--extend needs --steps: the length of the new run in all")
        _refuse_changes(context, extend, apart_from="steps")
        _record_options(context, out)
        training.extend_training(extend, out, steps, data=data, device=device, progress=not quiet)
    elif data is None:
        raise InputError("a new run needs --data; to go on with an old one, add --resume")
    else:
        named: dict[str, Any] = {"batch_size": batch_size, "learning_rate": learning_rate}
        changes = {name: value for name, value in named.items() if value is not None}
        _record_options(context, out)
        training.train(
            data,
            variant,
            out,
            pretrained=pretrained,
            teacher=teacher,
            recipe=replace(find_recipe(recipe), **dict(map(_setting, settings or [])) | changes),
            epochs=epochs,
            hours=hours,
            steps=steps,
            size=size,
            width=width,
            depth=depth,
            backbone=backbone,
            pretrained_backbone=pretrained_backbone,
            freeze=freeze or (),
            split_ratio=split_ratio,
            validations=validations,
            accumulate=accumulate,
            precision=precision,
            compile=compile,
            seed=seed,
            device=device,
            progress=not quiet,
        )
    if options.is_first_process():
        typer.echo(f"The trained model is {out / WEIGHTS_FILE}")


def _run_options(context: typer.Context) -> dict[str, Any]:
    """As they would be read back from a file."""
    options = {name: x for name, x in context.params.items() if name not in FREE_TO_CHANGE}
    for name in ("pretrained", "teacher"):  # an absolute path would disclose the user's directories
        if options[name] and Path(options[name]).is_absolute():
            options[name] = Path(options[name]).name
    return json.loads(json.dumps(options))


def _record_options(context: typer.Context, folder: Path) -> None:
    from yolo4sod.training.records import refuse_to_overwrite

    refuse_to_overwrite(folder)
    write_atomically(folder / OPTIONS_FILE, json.dumps(_run_options(context)).encode())


def _refuse_changes(context: typer.Context, folder: Path, apart_from: str = "") -> None:
    """A run goes on with the settings in its checkpoint, so a new one would do nothing."""
    began_with = read_json(file) if (file := folder / OPTIONS_FILE).exists() else {}
    flags = {option.name: option.opts[0] for option in context.command.params}
    for name, value in _run_options(context).items():
        source = context.get_parameter_source(name)
        given = source is not None and source.name == "COMMANDLINE"
        if given and name != apart_from and value != began_with.get(name):
            raise InputError(
                f"the run in {folder} keeps its settings, so {flags[name]} cannot apply; use "
                "--extend for more steps, or start a new run with its model as --pretrained"
            )


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    if (name := name.replace("-", "_")) not in (known := [field.name for field in fields(Recipe)]):
        raise InputError(f"a recipe has no setting {name!r}; it has {', '.join(known)}")
    try:
        return name, json.loads(value.lower().replace(".", "0.", value.startswith(".")))
    except json.JSONDecodeError:
        return name, value
