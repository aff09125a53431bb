"""The files that a run leaves in its folder."""

import csv
import io
import sys
from importlib.util import find_spec
from pathlib import Path

from yolo4sod.data.division import SPLIT_FILE
from yolo4sod.errors import InputError, MissingExtraError
from yolo4sod.evaluation.plots import figure_file
from yolo4sod.files import remove_partial_files, write_atomically
from yolo4sod.models.detector import Detector
from yolo4sod.training.loss import LOSS_TERMS
from yolo4sod.training.run import (
    BEFORE_DECAY_FILE,
    CHECKPOINT_FILE,
    CURVES_FILE,
    LOG_FILE,
    TEACHER_FILE,
    WEIGHTS_FILE,
    LogRow,
    Run,
)
from yolo4sod.training.train_step import TrainState
from yolo4sod.weights.detector_file import write_detector

SCORES = ("AP50", "AP")
LOG_COLUMNS = ("step", "seconds", "learning_rate", *LOSS_TERMS, *SCORES)


def refuse_to_overwrite(folder: Path) -> None:
    for name in (
        CHECKPOINT_FILE,
        BEFORE_DECAY_FILE,
        WEIGHTS_FILE,
        LOG_FILE,
        CURVES_FILE,
        SPLIT_FILE,
        TEACHER_FILE,
    ):
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists; resume that run, or choose another folder")


class Records:
    """Writes a run's checkpoints, weights, log, curves and TensorBoard events."""

    def __init__(self, folder: Path, run: Run, state: TrainState) -> None:
        self.folder, self.run, self.state = folder, run, state
        remove_partial_files(folder)
        self.plots, self.board = find_spec("matplotlib") is not None, None
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            # Events after the checkpoint that a run resumes from are about to be replaced.
            self.board = SummaryWriter(folder / "tensorboard", purge_step=run.step + 1)
        if not (self.plots and self.board):
            lack = MissingExtraError("writing curves and TensorBoard files", "reports")
            print(f"note: {lack}", file=sys.stderr)

    def log(self, row: LogRow) -> None:
        for name, value in row.items():
            if self.board and value is not None and name not in ("step", "seconds"):
                self.board.add_scalar(
                    f"loss/{name}" if name in LOSS_TERMS else name, value, row["step"]
                )

    def save_teacher(self, teacher: Detector) -> None:
        """Copies the teacher, so that the run resumes whatever becomes of the original."""
        write_detector(teacher, self.folder / TEACHER_FILE)

    def save_before_decay(self) -> None:
        self.run.save(self.folder / BEFORE_DECAY_FILE, self.state.state_dict())

    def save(self) -> None:
        # The checkpoint goes first: resuming from it writes the other files again.
        self.run.save(self.folder / CHECKPOINT_FILE, self.state.state_dict())
        write_detector(self.state.ema, self.folder / WEIGHTS_FILE)
        writer = csv.DictWriter(table := io.StringIO(), LOG_COLUMNS)
        writer.writeheader()
        writer.writerows(self.run.log)
        write_atomically(self.folder / LOG_FILE, table.getvalue().encode())
        if self.board:
            self.board.flush()
        if self.plots and self.run.log:
            plot_log(self.run.log, self.folder / CURVES_FILE)

    def close(self) -> None:
        if self.board:
            self.board.close()


def plot_log(log: list[LogRow], path: Path) -> None:
    panels = {"loss": LOSS_TERMS, "validation, %": SCORES, "learning rate": ("learning_rate",)}
    with figure_file(path, 11, 3.2) as figure:
        for axes, (title, names) in zip(figure.subplots(1, 3), panels.items(), strict=True):
            for name in names:
                points = [(row["step"], row[name]) for row in log if row.get(name) is not None]
                marker = "o" if name in SCORES else None
                axes.plot(*zip(*points, strict=True), marker=marker, label=name)
            axes.set(title=title, xlabel="step", xlim=(0, None), ylim=(0, None))
            axes.grid(alpha=0.3)
            if len(axes.lines) > 1:
                axes.legend()
