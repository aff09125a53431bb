"""The program: its commands, and how it ends when something is wrong."""

import sys
import warnings

import typer

from yolo4sod.cli.demo import demo
from yolo4sod.cli.detect import detect
from yolo4sod.cli.evaluate import evaluate
from yolo4sod.cli.export import export
from yolo4sod.cli.inspect import inspect
from yolo4sod.cli.list_models import list_models
from yolo4sod.cli.push import push
from yolo4sod.cli.train import train
from yolo4sod.errors import InputError, MissingExtraError

app = typer.Typer(
    help="Find small objects: people and vehicles in drone photos.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(detect)
app.command()(demo)
app.command()(inspect)
app.command()(train)
app.command()(evaluate)
app.command()(export)
app.command("list")(list_models)
app.command()(push)


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app(prog_name="yolo4sod")
    except (InputError, MissingExtraError, OSError, FloatingPointError) as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(1)
