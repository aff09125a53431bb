"""Times contenders in turns, so that a slow minute of the machine hits all of them alike."""

import statistics
import time

import torch

THREADS = torch.get_num_threads()


def describe_machine():
    cpu = torch.cpu.get_capabilities()
    bfloat16 = "with" if cpu.get("avx512_bf16") else "without"
    return (
        f"{cpu.get('cpu_name')} {bfloat16} bfloat16, {THREADS} threads, torch {torch.__version__}"
    )


def take_turns(contenders, inputs, warm_up=None):
    """For each named function, its mean seconds an input and its results."""
    seconds, results = ({name: [] for name in contenders} for _ in range(2))
    torch.set_num_threads(THREADS)
    for run in [*contenders.values()] * 2:
        run(inputs[0] if warm_up is None else warm_up)
        torch.set_num_threads(THREADS)  # Ultralytics lowers it, at import and in its first call
    for one in inputs:
        for name, run in contenders.items():
            started = time.perf_counter()
            results[name].append(run(one))
            seconds[name].append(time.perf_counter() - started)
            assert torch.get_num_threads() == THREADS, f"{name} changed the number of threads"
    return {name: statistics.fmean(times) for name, times in seconds.items()}, results
