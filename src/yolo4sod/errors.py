"""The errors that a user can mend. The command line prints them as one line."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """An argument or a file cannot be used. The message names it and says why."""


class MissingExtraError(ImportError):
    """A feature needs an optional dependency that is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(feature, extra)  # pickle calls the constructor with `args`

    def __str__(self) -> str:
        feature, extra = self.args
        return (
            f'{feature} needs the "{extra}" extra: '
            f'run pip install ".[{extra}]" in the yolo4sod project directory'
        )


class MissingOnnxRuntimeError(MissingExtraError):
    """The extra cannot install onnxruntime on this version of Python."""

    def __str__(self) -> str:
        return (
            f"{super().__str__()}, in an environment with Python 3.14, since onnxruntime has no "
            "build for Python 3.15 or later"
        )


def import_extra(module: str, *, feature: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(feature, extra) from error
