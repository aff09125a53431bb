"""Working together with the other processes that `torchrun` started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import Tensor, distributed

PATIENCE = timedelta(hours=2)  # the others wait while one process reads or scores a large set


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Joins the other processes, if there are any and the program has not done so itself."""
    launched = place_at_launch()[1] > 1
    if launched and device.type == "cuda":
        torch.cuda.set_device(device)
    if not launched or distributed.is_initialized():
        yield
        return
    # NCCL refuses two processes on one GPU.
    a_gpu_each = int(os.getenv("LOCAL_WORLD_SIZE", "1")) <= torch.cuda.device_count()
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" and a_gpu_each else "gloo"
    distributed.init_process_group(backend, timeout=PATIENCE)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def place_at_launch() -> tuple[int, int]:
    """The rank that `torchrun` gave this process, and how many it started."""
    return int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))


def place_in_group() -> tuple[int, int]:
    """This process's rank, and how many processes there are."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def gather(values: Tensor) -> list[Tensor]:
    """Each process's one-dimensional `values`, which may differ in length, on the CPU."""
    processes = place_in_group()[1]
    if processes == 1:
        return [values.cpu()]
    values = values.to("cpu" if "cpu:" in distributed.get_backend_config() else "cuda")
    lengths = [values.new_zeros((), dtype=torch.int64) for _ in range(processes)]
    distributed.all_gather(lengths, lengths[0] + len(values))
    padded = torch.cat([values, values.new_zeros(max(map(int, lengths)) - len(values))])
    parts = [torch.empty_like(padded) for _ in range(processes)]
    distributed.all_gather(parts, padded)
    return [part[:length].cpu() for part, length in zip(parts, lengths, strict=True)]
