"""Options that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from yolo4sod import defaults

if TYPE_CHECKING:
    from yolo4sod.inference.tiling import Tiling

DEFAULT_MODEL = "ours-nano"
DEFAULT_FOLDER = "detections"

MODEL_OPTION = typer.Option(
    "--model",
    metavar="NAME|FILE|hf://...",
    help="ours-nano, ours or ours-nano.hit-uav; a weights or ONNX file; or a Hub repository.",
    show_default=DEFAULT_MODEL,
)
Model = Annotated[str, MODEL_OPTION]
Weights = Annotated[
    str,
    typer.Option(
        metavar="NAME|FILE|hf://...",
        help="ours-nano, ours or ours-nano.hit-uav; a weights file; or a Hub repository.",
    ),
]
Variant = Annotated[str, typer.Option(help="See `yolo4sod list`.")]
Split = Annotated[
    str | None,
    typer.Option(help="train, val, test or all.", show_default="what the model has not seen"),
]
Size = Annotated[
    int | None,
    typer.Option(help="The long side that images are resized to.", show_default="the model's"),
]
Device = Annotated[
    str | None, typer.Option(help="Such as cpu or cuda:1.", show_default="CUDA if there is one")
]
Precision = Annotated[
    defaults.Precision,
    typer.Option(help="auto takes a half type where the hardware is fast at it."),
]
Backend = Annotated[
    defaults.BackendName,
    typer.Option(help="auto takes OpenVINO if it is installed and the job is large enough."),
]
MultiLabel = Annotated[
    bool, typer.Option(help="Report every class that passes, instead of one class per object.")
]
Tiled = Annotated[
    bool, typer.Option(help="Select the scale of large and small images; tile large ones.")
]
TileScale = Annotated[
    float | None, typer.Option(help="Tile every image at this scale; 1 is full resolution.")
]
DATA_HELP = "A folder, data.yaml or COCO file, with VisDrone, YOLO, COCO or VOC labels."
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress.")]


def choose_tiling(tiled: bool, scale: float | None) -> 'Tiling | Literal["auto"] | None':
    from yolo4sod.inference.tiling import Tiling

    return Tiling(scale=scale) if scale is not None else "auto" if tiled else None


@contextmanager
def saying_if_interrupted(what_is_kept: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        typer.echo(f"\nInterrupted; {what_is_kept}", err=True)
        raise


def is_first_process() -> bool:
    """Under torchrun, only this one prints what all of them found."""
    from yolo4sod.runtime.distributed import place_at_launch

    return place_at_launch()[0] == 0
