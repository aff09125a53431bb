"""What a back end does."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor


class Backend(Protocol):
    """Runs the network alone. Resizing, decoding and NMS are the predictor's, for all of them."""

    def __call__(self, pixels: Tensor) -> Sequence[Tensor]:
        """Contiguous `(N, H, W, 3)` uint8 to the head's raw maps. Threads may share one."""
