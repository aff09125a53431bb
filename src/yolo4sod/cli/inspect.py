"""`yolo4sod inspect`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from yolo4sod.cli import options
from yolo4sod.cli.tables import format_table
from yolo4sod.errors import InputError


def inspect(
    path: Annotated[Path | None, typer.Argument(metavar="DATA", help=options.DATA_HELP)] = None,
    data: Annotated[Path | None, Option(help="The same, as train and evaluate take it.")] = None,
    split: Annotated[str, Option(help="train, val, test or all.")] = "all",
    variant: options.Variant = options.DEFAULT_MODEL,
    out: Annotated[Path, Option(help="The folder for samples.jpg.")] = Path("inspection"),
) -> None:
    """Check labelled images before training on them."""
    from yolo4sod.data.read import read_dataset
    from yolo4sod.inference.output_folder import OutputFolder
    from yolo4sod.training.inspection import SIZE_PERCENTILES, inspect_dataset, sample_sheet

    if (source := path or data) is None:
        raise InputError("name the data set to inspect")
    dataset = read_dataset(source, split)
    typer.echo(f"{dataset.format}: {dataset.summary()}{'' if dataset.mended else '; no faults'}")
    found = inspect_dataset(dataset, variant)

    header = ["class", "objects", "images", *(f"side, {p}%" for p in SIZE_PERCENTILES)]
    rows = [
        [name, f"{row.objects:,}", f"{row.images:,}"]
        + ([f"{side:.0f} px" for side in row.sides] or ["-"] * len(SIZE_PERCENTILES))
        for name, row in found.classes.items()
    ]
    typer.echo(f"\n{format_table(header, rows, '<' + '>' * (len(header) - 1))}\n")
    typer.echo(f"Images without objects: {found.empty_images:,}")
    typer.echo(f"Suggested image size: {found.suggested_size} (the photos have {found.photo_size})")
    fits = {f"The anchors of {variant}": found.default_fit, "Fitted anchors": found.fitted_fit}
    for name, fit in fits.items():
        typer.echo(
            f"{name}: mean IoU {fit.mean_iou:.2f}; they reach {fit.reachable:.1%} of the objects"
        )
    typer.echo("  " + " ".join(f"{w:g}x{h:g}" for head in found.fitted_anchors for w, h in head))

    inputs = (sample.path for sample in dataset.samples)
    OutputFolder(out, inputs).write_picture("samples", sample_sheet(dataset))
    typer.echo(f"Labelled samples are in {out / 'samples.jpg'}")
