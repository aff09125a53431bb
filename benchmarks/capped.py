"""Runs the command under a memory cap, and measures it."""

import subprocess
import sys
import time

CAP_BYTES = 4 << 30
# A child's peak starts at its parent's size, so a small process in between starts the job.
MEASURE = (
    f"import resource as r, subprocess, sys; r.setrlimit(r.RLIMIT_DATA, [{CAP_BYTES}] * 2);"
    "subprocess.run(sys.argv[1:], check=True); print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
)


def run_capped(label, *arguments, shown=0):
    """Prints the seconds, the peak memory, and the line `shown` of the command's output."""
    command = [sys.executable, "-m", "yolo4sod", *arguments, "--quiet"]
    started = time.perf_counter()
    lines = subprocess.check_output([sys.executable, "-c", MEASURE, *command], text=True)
    *output, kilobytes = lines.splitlines()
    seconds = time.perf_counter() - started
    print(
        f"{label}: {seconds:.1f} s, {int(kilobytes) / 1024:,.0f} MiB. {output[shown]}", flush=True
    )
