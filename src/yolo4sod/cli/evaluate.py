"""`yolo4sod evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from yolo4sod.cli import options
from yolo4sod.cli.tables import format_table
from yolo4sod.defaults import Protocol
from yolo4sod.errors import InputError


def evaluate(
    data: Annotated[Path, Option(help=options.DATA_HELP)],
    models: Annotated[list[str] | None, options.MODEL_OPTION] = None,
    detections: Annotated[
        Path | None,
        Option(help="Score these instead: COCO results, or a folder from detect or for VisDrone."),
    ] = None,
    split: options.Split = None,
    protocol: Annotated[Protocol, Option(help="The metric.")] = "coco",
    max_detections: Annotated[
        int | None, Option(help="How many of an image's count.", show_default="500; voc: all")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    out: Annotated[
        Path | None, Option(help="A folder for curves, a confusion matrix and the worst misses.")
    ] = None,
    multi_label: options.MultiLabel = True,
    size: options.Size = None,
    tiling: options.Tiled = True,
    tile_scale: options.TileScale = None,
    device: options.Device = None,
    precision: options.Precision = "auto",
    backend: options.Backend = "auto",
    quiet: options.Quiet = False,
) -> None:
    """Score a model or saved detections on labelled images, in percent."""
    from yolo4sod.data.read import read_dataset
    from yolo4sod.evaluation import evaluate as evaluation
    from yolo4sod.evaluation.scores import format_percent
    from yolo4sod.runtime.distributed import process_group
    from yolo4sod.runtime.hardware import choose_device

    model, *others = models or [options.DEFAULT_MODEL]
    if others or (models and detections):
        raise InputError("give either one --model or --detections")
    dataset = read_dataset(data, split, run=Path(model).parent if models else None)
    if progress := not quiet and options.is_first_process():
        typer.echo(f"scoring {dataset.summary()}", err=True)
    metric: dict[str, Any] = {"protocol": protocol, "max_detections": max_detections, "out": out}
    if detections is not None:
        scores = evaluation.evaluate_detections(detections, dataset, **metric)
    else:
        with process_group(choose_device(device)):
            scores = evaluation.evaluate(
                model,
                dataset,
                **metric,
                distributed=True,
                progress=progress,
                multi_label=multi_label,
                size=size,
                tiling=options.choose_tiling(tiling, tile_scale),
                device=device,
                precision=precision,
                backend=backend,
            )
    if not options.is_first_process():
        return
    if as_json:
        typer.echo(json.dumps({**scores.to_json(), "scored": str(detections or model)}))
        return
    figures = [*scores.classes.items(), ("all", scores.overall)]
    rows = [[name, *map(format_percent, row.values())] for name, row in figures]
    typer.echo(format_table(["class", *scores.overall], rows, "<" + ">" * len(scores.overall)))
    if (threshold := scores.settings.get("score_threshold")) is not None:
        typer.echo(f"Precision, recall and F1 are for scores above {threshold}; AP50 is the mAP.")
    typer.echo(f"{detections or model}: {scores.headline()}, by the {protocol} protocol")
    if out is not None:
        typer.echo(f"The plots and pictures are in {out}")
