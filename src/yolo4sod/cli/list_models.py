"""`yolo4sod list`."""

import typer

from yolo4sod.cli.tables import format_table
from yolo4sod.models.variants import VARIANTS
from yolo4sod.weights.released import RELEASED_WEIGHTS


def list_models() -> None:
    """List the variants and their released weights."""
    from yolo4sod.models.config import DetectorConfig, numbered_classes
    from yolo4sod.models.detector import skeleton

    rows = []
    for name, variant in VARIANTS.items():
        model = skeleton(DetectorConfig.default(name, numbered_classes(10)))
        parameters = sum(parameter.numel() for parameter in model.parameters())
        weights = ", ".join(w.name for w in RELEASED_WEIGHTS if w.variant == name) or "-"
        strides = ", ".join(map(str, variant.strides))
        rows.append([name, f"{parameters:,}", strides, weights, variant.summary])
    typer.echo(format_table(["variant", "parameters", "strides", "weights", ""], rows, "<><<<"))
    typer.echo("Parameters are counted at 10 classes. The bundled weights are non-commercial.")
