"""The table of `speed.py` that sets what a back end costs to start against what it then saves."""

import os
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

from timing import take_turns

from yolo4sod import Predictor

BACKENDS = {"ours-nano": ("torch", "openvino", "compile"), "ours": ("torch", "openvino")}


def seconds_for_one_photo(name, backend, photo):
    job = ["detect", photo, "--model", name, "--backend", backend]
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "yolo4sod", *job], check=True, capture_output=True)
    return time.perf_counter() - started


def starting(photos):
    print("seconds for a whole process with empty caches, and again; then ms a photo")
    empty = str(Path("caches").absolute())
    with mock.patch.dict(os.environ, TORCH_HOME=empty, TORCHINDUCTOR_CACHE_DIR=empty):
        for name, backends in BACKENDS.items():
            starts = {
                b: [seconds_for_one_photo(name, b, photos[0]) for _ in "12"] for b in backends
            }
            predictors = {backend: Predictor(name, backend=backend) for backend in backends}
            turns = {b: lambda photos, p=p: [*map(p, photos)] for b, p in predictors.items()}
            for backend, seconds in take_turns(turns, [photos] * 3, warm_up=photos[:1])[0].items():
                first, again = starts[backend]
                ms = 1000 * seconds / len(photos)
                print(f"{name:10} {backend:9} {first:5.1f} {again:5.1f} {ms:6.1f}", flush=True)
