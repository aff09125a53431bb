"""`yolo4sod export`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from yolo4sod.cli import options
from yolo4sod.defaults import IOU_THRESHOLD, SCORE_THRESHOLD
from yolo4sod.errors import InputError

UNLABELLED_IMAGES_TO_SCORE = 100


def export(
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    model: options.Weights = options.DEFAULT_MODEL,
    nms: Annotated[bool, Option("--nms", help="Filter and suppress in the graph.")] = False,
    score_threshold: Annotated[float, Option(help="For --nms.")] = SCORE_THRESHOLD,
    iou_threshold: Annotated[float, Option(help="For --nms.")] = IOU_THRESHOLD,
    multi_label: options.MultiLabel = False,
    int8: Annotated[
        Path | None, Option(metavar="IMAGES", help="Quantise, calibrated on this folder.")
    ] = None,
    data: Annotated[
        Path | None, Option(help="Labelled images on which to measure what INT8 costs.")
    ] = None,
    quiet: options.Quiet = False,
) -> None:
    """Write a model as an ONNX file, and check it against PyTorch."""
    from yolo4sod.data.images import IMAGE_SUFFIXES
    from yolo4sod.data.read import read_dataset
    from yolo4sod.evaluation.int8_cost import int8_cost
    from yolo4sod.export.export import export_onnx
    from yolo4sod.export.int8 import evenly_spread
    from yolo4sod.factory import load_detector
    from yolo4sod.files import find_files

    if data is not None and int8 is None:
        raise InputError("--data measures what INT8 costs, so it needs --int8")
    detector, labelled = load_detector(model), read_dataset(data, None) if data else None
    images = find_files(int8, IMAGE_SUFFIXES) if int8 else None
    if images == []:
        raise InputError(f"{int8} holds no images to calibrate on")
    export_onnx(
        detector,
        out,
        nms=nms,
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        multi_label=multi_label,
        int8_calibration=images,
        progress=not quiet,
    )
    typer.echo(f"Wrote {out}; {'before quantising, ' if images else ''}it matched PyTorch")
    if images:
        scored = labelled or evenly_spread(images, UNLABELLED_IMAGES_TO_SCORE)
        cost = int8_cost(detector, out, scored, progress=not quiet)
        if not cost.labelled:
            typer.echo(
                f"Against the float model's own detections in {int8}; --data gives the true cost:"
            )
        typer.echo(f"float32: {cost.original.headline()}\nINT8:    {cost.quantised.headline()}")
