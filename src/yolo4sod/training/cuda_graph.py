"""Replays a function as one CUDA graph, so that the host launches nothing else per call."""

from collections.abc import Callable

import torch
from torch import Tensor

WARMUP_CALLS = 2  # they compile, select cuDNN's algorithms and allocate the optimizers' state


class GraphRunner:
    """Calls one function eagerly `WARMUP_CALLS` times per set of input shapes, then replays it.

    Every call takes effect exactly once. The function must not synchronize with the host.
    """

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)
        self.reset()

    def reset(self) -> None:
        """Discards the graph. Required after a change to the kernels that the function launches."""
        self.graph: torch.cuda.CUDAGraph | None = None
        self.inputs: list[Tensor] = []
        self.call_count = 0

    def run(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        if [x.shape for x in inputs] != [x.shape for x in self.inputs]:
            self.reset()
            self.inputs = [torch.empty_like(x) for x in inputs]
        for static_input, x in zip(self.inputs, inputs, strict=True):
            static_input.copy_(x)
        self.call_count += 1

        # The default stream cannot be captured, and autograd must see one stream throughout.
        caller_stream = torch.cuda.current_stream(self.stream.device)
        self.stream.wait_stream(caller_stream)
        with torch.cuda.stream(self.stream):
            if self.call_count <= WARMUP_CALLS:
                self.output = function(*self.inputs)
            else:
                if self.graph is None:
                    self.graph = torch.cuda.CUDAGraph()
                    with torch.cuda.graph(
                        self.graph, stream=self.stream, capture_error_mode="thread_local"
                    ):
                        self.output = function(*self.inputs)
                self.graph.replay()
        caller_stream.wait_stream(self.stream)
        return self.output.clone()
