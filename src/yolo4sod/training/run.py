"""A training run's settings and progress, and the checkpoint that they are kept in."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from torch import Tensor

from yolo4sod.defaults import Precision
from yolo4sod.errors import InputError
from yolo4sod.models.config import DetectorConfig
from yolo4sod.training.recipe import Recipe
from yolo4sod.weights.container import read_container, write_container
from yolo4sod.weights.detector_file import config_from_json

CHECKPOINT_FILE, BEFORE_DECAY_FILE = "checkpoint.safetensors", "before-decay.safetensors"
TEACHER_FILE = "teacher.safetensors"
WEIGHTS_FILE, LOG_FILE, CURVES_FILE = "model.safetensors", "log.csv", "curves.png"

LogRow = dict[str, float | None]


@dataclass
class Run:
    """All of a checkpoint but its tensors."""

    config: DetectorConfig
    recipe: Recipe
    data: str  # relative to the run's directory
    data_checksum: int
    split_ratio: str
    seed: int
    batches_a_step: int  # over all processes
    precision: Precision
    frozen: list[str]
    compiled: bool
    validations: int
    total_steps: int = 1
    step: int = 0
    seconds: float = 0.0
    log: list[LogRow] = field(default_factory=list)
    time_budget: float | None = None  # in seconds; `total_steps` is then an estimate
    teacher: str | None = None  # "self", or `TEACHER_FILE` in the run's directory

    def is_decaying(self) -> bool:
        return self.step >= self.recipe.first_falling_step(self.total_steps)

    def save(self, path: Path, tensors: dict[str, Tensor]) -> None:
        write_container(path, "checkpoint", {"run": asdict(self)}, tensors)

    @classmethod
    def load(cls, path: Path) -> tuple[Self, dict[str, Tensor]]:
        description, tensors = read_container(path, "checkpoint")
        try:
            saved = description["run"]
            typed = {
                "config": config_from_json(saved["config"]),
                "recipe": Recipe(**saved["recipe"]),
            }
            return cls(**saved | typed), tensors
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged: {error!r}") from error
