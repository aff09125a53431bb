"""`yolo4sod push`."""

from typing import Annotated

import typer

from yolo4sod.cli import options


def push(
    repo: Annotated[str, typer.Argument(metavar="OWNER/NAME", help="Created if it is new.")],
    model: options.Weights,
    public: Annotated[
        bool, typer.Option("--public", help="Create a public repository, or upload to one.")
    ] = False,
) -> None:
    """Upload weights and a model card to the Hugging Face Hub."""
    from yolo4sod.factory import push_to_hub

    typer.echo(f"Load it with --model {push_to_hub(model, repo, private=not public)}")
