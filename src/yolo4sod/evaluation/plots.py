"""Figures with matplotlib, which is optional."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from yolo4sod.defaults import SCORE_THRESHOLD
from yolo4sod.errors import import_extra
from yolo4sod.evaluation.scores import Scores, format_percent
from yolo4sod.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_NAMED_CLASSES = 30  # more would not be legible


def import_matplotlib() -> ModuleType:
    return import_extra("matplotlib", feature="Plotting", extra="reports")


@contextmanager
def figure_file(path: Path, width: float, height: float) -> Iterator["Figure"]:
    """A figure of that many inches, saved as PNG when the block ends."""
    # A dollar sign in a class name is text, and a glyph that the font lacks is no fault.
    with import_matplotlib().rc_context({"text.parse_math": False}), warnings.catch_warnings():
        from matplotlib.figure import Figure

        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure((width, height), dpi=110, layout="constrained")
        yield figure
        figure.savefig(picture := io.BytesIO(), format="png")
    write_atomically(path, picture.getvalue())


def plot_precision_recall(scores: Scores, path: Path) -> None:
    curves = {name: curve for name, curve in scores.curves.items() if curve.objects}
    with figure_file(path, 8, 5) as figure:
        axes = figure.subplots()
        for index, curve in enumerate(curves.values()):
            style = ("-", "--", ":")[index // 10 % 3]  # the colours repeat after ten
            recall, precision = [0, *curve.recall, curve.final_recall], [1, *curve.envelope, 0]
            axes.step(100 * np.array(recall), 100 * np.array(precision), style, where="pre")
        if 0 < len(curves) <= MAX_NAMED_CLASSES:
            names = [f"{format_percent(scores.classes[name]['AP50'])}  {name}" for name in curves]
            figure.legend(axes.lines, names, loc="outside right upper", title="AP50")
        axes.set(xlabel="recall, %", ylabel="precision, %", xlim=(0, 100), ylim=(0, 101))
        axes.set_title(f"{scores.headline()} ({scores.protocol} protocol)")
        axes.grid(alpha=0.3)


def plot_confusion(confusion: np.ndarray, class_names: Sequence[str], path: Path) -> None:
    names = [*class_names, "nothing"]
    shares = confusion / np.maximum(confusion.sum(1, keepdims=True), 1)
    side = min(3 + 0.45 * len(names), 16)
    with figure_file(path, side, side) as figure:
        axes = figure.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set(xlabel="detected as", ylabel="labelled as")
        axes.set_title(f"Scores above {SCORE_THRESHOLD}, shaded by the share of the row")
        if len(class_names) <= MAX_NAMED_CLASSES:
            axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
            axes.set_yticks(range(len(names)), names)
            for row, column in np.argwhere(confusion):
                colour = "white" if shares[row, column] > 0.5 else "black"
                count = f"{confusion[row, column]:,}"
                axes.text(column, row, count, color=colour, ha="center", va="center", size=8)
