"""Training throughput on one GPU: `ours-nano` against Ultralytics' YOLO11n, on the same images.

python benchmarks/training_speed.py VISDRONE WORK_DIRECTORY

Both train on batches of 32 crops of 640 pixels, with Mosaic and mixed precision, uncompiled.
Needs ultralytics, which gets all cores for its workers, with and without its cache in RAM.
"""

import contextlib
import os
import sys
import time
from pathlib import Path

import torch
from peers import YOLO
from time_to_accuracy import write_yolo_dataset

from yolo4sod import Recipe, train
from yolo4sod.training.run import CHECKPOINT_FILE, Run

BATCH_SIZE, CROP_SIZE = 32, 640
WARMUP_STEPS, TIMED_STEPS = 65, 130  # one and two epochs of 2,075 images


def measure_peer(data_yaml, cache):
    timestamps = []

    def record_step(_):
        timestamps.append(time.perf_counter())
        if len(timestamps) > WARMUP_STEPS + TIMED_STEPS:
            raise StopIteration

    model = YOLO("yolo11n.yaml")
    model.add_callback("on_train_batch_end", record_step)
    options = {"batch": BATCH_SIZE, "imgsz": CROP_SIZE, "workers": os.cpu_count(), "cache": cache}
    options |= {"pretrained": False, "plots": False, "val": False, "save": False}
    with contextlib.suppress(StopIteration):
        model.train(data=data_yaml, project=data_yaml.parent, **options)
    return BATCH_SIZE * TIMED_STEPS / (timestamps[-1] - timestamps[WARMUP_STEPS])


def measure_ours(data, work_directory):
    recipe = Recipe(batch_size=BATCH_SIZE, crop_size=CROP_SIZE, mosaic=1, late_share=0)
    options = {"recipe": recipe, "size": CROP_SIZE, "validations": 0, "progress": False}
    for name, steps in (("warmup", 3), ("timed", 2 * TIMED_STEPS)):
        train(data, "ours-nano", work_directory / name, steps=steps, **options)
    run, _ = Run.load(work_directory / "timed" / CHECKPOINT_FILE)
    return BATCH_SIZE * run.step / run.seconds


def main(data, work_directory):
    print(f"{torch.cuda.get_device_name()}, {os.cpu_count()} cores, torch {torch.__version__}")
    ours = measure_ours(data, work_directory)
    print(f"ours-nano: {ours:.0f} crops/s", flush=True)
    data_yaml = write_yolo_dataset(data, work_directory)
    for cache in (False, "ram"):
        peer = measure_peer(data_yaml, cache)
        print(f"YOLO11n, cache={cache}: {peer:.0f} crops/s, ratio {ours / peer:.2f}", flush=True)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
