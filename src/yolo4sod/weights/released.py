"""What is known about the released weights."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from yolo4sod.errors import InputError
from yolo4sod.weights.hub import HUB_PREFIX, download_weights

BUNDLED_FOLDER = Path(__file__).parent / "bundled"


@dataclass(frozen=True)
class ReleasedWeights:
    """Weights that `build_detector(variant, pretrained=name)` loads.

    `location` is a file in the bundled folder, or an `hf://owner/repo@revision` address.
    """

    variant: str
    name: str
    location: str
    sha256: str

    @property
    def qualified_name(self) -> str:
        return f"{self.variant}.{self.name}"

    def path(self) -> Path:
        """The file, once it is seen to be the one that was released."""
        on_hub = self.location.startswith(HUB_PREFIX)
        path = download_weights(self.location) if on_hub else BUNDLED_FOLDER / self.location
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != self.sha256:
                raise InputError(f"{path} is damaged: its SHA-256 differs; reinstall yolo4sod")
        return path


RELEASED_WEIGHTS = (
    ReleasedWeights(
        "ours-nano",
        "visdrone",
        "ours-nano-visdrone.safetensors",
        "5c1b76b4f3071e3c378ee735d912aa326705a6659c1cf3db3fb711aa9a7a07b2",
    ),
    ReleasedWeights(
        "ours",
        "visdrone",
        "ours-visdrone.safetensors",
        "680aa9823f42ce7c6627e0a779f5aebd33ea3ed2d6d926375b72dcc2c3322237",
    ),
    ReleasedWeights(
        "ours-nano",
        "hit-uav",
        "ours-nano-hit-uav.safetensors",
        "7acf00eacc2e533db8edb162ba4db1d874d6847d0ed74ffa388dfd8b941aea80",
    ),
)
