"""`yolo4sod demo`."""

from pathlib import Path
from typing import Annotated

import typer

from yolo4sod.cli import options


def demo(
    model: options.Model = options.DEFAULT_MODEL,
    out: Annotated[Path, typer.Option(help="The folder for demo.jpg.")] = Path(
        options.DEFAULT_FOLDER
    ),
    seed: Annotated[int, typer.Option(min=0, help="Each seed draws another street.")] = 0,
    device: options.Device = None,
) -> None:
    """Draw a street from above, find what is in it, and save the picture."""
    from yolo4sod.data.street import draw_street
    from yolo4sod.inference.detections import describe_counts
    from yolo4sod.inference.output_folder import OutputFolder
    from yolo4sod.inference.predictor import Predictor

    street = draw_street(seed)
    found = Predictor(model, device=device, expected_images=1)(street.image)
    OutputFolder(out, inputs=[]).write_picture("demo", found.draw(street.image))
    typer.echo(f"Drawn: {describe_counts(street.counts())}")
    typer.echo(f"Found: {describe_counts(found.counts())}")
    typer.echo(f"The picture is {out / 'demo.jpg'}")
