"""`yolo4sod detect`."""

import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from yolo4sod.cli import options
from yolo4sod.defaults import IOU_THRESHOLD, METRES_PER_PIXEL, SCORE_THRESHOLD, FormatName

if TYPE_CHECKING:
    from yolo4sod.inference.detect_files import Summary


def detect(
    context: typer.Context,
    sources: Annotated[
        list[Path], typer.Argument(help="Photos, videos, GeoTIFF maps, or folders of them.")
    ],
    model: options.Model = options.DEFAULT_MODEL,
    out: Annotated[
        Path | None,
        Option(help="The folder for the results.", show_default="detections, then detections-2..."),
    ] = None,
    format: Annotated[
        FormatName, Option(case_sensitive=False, help="Of the boxes; counts.csv is always written.")
    ] = "json",
    pictures: Annotated[bool, Option(help="Draw the boxes on a copy of each file.")] = True,
    classes: Annotated[
        list[str] | None,
        Option(metavar="car,van", help="Report only these classes.", show_default="all"),
    ] = None,
    score_threshold: Annotated[float, Option(help="Keep scores above this.")] = SCORE_THRESHOLD,
    iou_threshold: Annotated[float, Option(help="More overlap is a duplicate.")] = IOU_THRESHOLD,
    multi_label: options.MultiLabel = False,
    class_agnostic: Annotated[
        bool, Option("--class-agnostic", help="Apply --iou-threshold across classes too.")
    ] = False,
    max_detections: Annotated[
        int | None, Option(help="Keep only the best so many of each image.", show_default="all")
    ] = None,
    size: options.Size = None,
    tiling: options.Tiled = True,
    tile_scale: options.TileScale = None,
    frame_stride: Annotated[int, Option(help="Look at every n-th frame of a video.")] = 1,
    metres_per_pixel: Annotated[float, Option(help="Maps are scaled to this.")] = METRES_PER_PIXEL,
    device: options.Device = None,
    precision: options.Precision = "auto",
    backend: options.Backend = "auto",
    quiet: options.Quiet = False,
) -> None:
    """Find objects, and write pictures and results."""
    from yolo4sod.inference.detect_files import detect_files
    from yolo4sod.inference.output_folder import unused_folder
    from yolo4sod.inference.predictor import Predictor
    from yolo4sod.inference.sources import count_images

    predictor = Predictor(
        model,
        score_threshold,
        iou_threshold=iou_threshold,
        multi_label=multi_label,
        class_agnostic=class_agnostic,
        max_detections=max_detections,
        classes=",".join(classes).split(",") if classes else None,
        size=size,
        tiling=options.choose_tiling(tiling, tile_scale),
        device=device,
        precision=precision,
        backend=backend,
        expected_images=count_images(sources, frame_stride),
    )
    if out is None:
        shared = "RANK" in os.environ  # processes under torchrun must agree on the folder
        out = Path(options.DEFAULT_FOLDER) if shared else unused_folder(options.DEFAULT_FOLDER)
    context.with_resource(options.saying_if_interrupted(f"the results so far are in {out}"))
    summary = detect_files(
        predictor,
        sources,
        out,
        format=format,
        pictures=pictures,
        frame_stride=frame_stride,
        metres_per_pixel=metres_per_pixel,
        progress=not quiet,
    )
    _report(summary, out, quiet)
    if summary.failures:
        raise typer.Exit(1)


def _report(summary: "Summary", out: Path, quiet: bool) -> None:
    from yolo4sod.inference.detections import describe_counts

    if summary.finished:
        seen = f"{summary.finished:,} file{'s' * (summary.finished != 1)}"
        seen += f", with {summary.frames:,} frames of video" if summary.frames else ""
        typer.echo(f"Found in {seen}: {describe_counts(dict(summary.counts.most_common()))}")
        if summary.counts and max(summary.finished, summary.frames) > 1:
            typer.echo("These are sums: an object counts once in each image that shows it")
        typer.echo(f"The results are in {out}; counts.csv has a row for each image")
    if summary.skipped and not quiet:
        suffixes = Counter(path.suffix.lower() or "without a suffix" for path in summary.skipped)
        typer.echo(
            f"Skipped, as kinds of file that are not read: {describe_counts(suffixes)}", err=True
        )
    for message in summary.failures.values():
        typer.echo(f"error: {message}", err=True)
