"""Prints the speed tables of docs/benchmarks.md, and draws its plot.

python benchmarks/speed.py VISDRONE_FOLDER LARGE_PHOTO_FOLDER YOLOV4_CFG [TABLE ...]

Needs the extra "dev" and ultralytics. The tables are nano, large, yolov4, ours, share, nms, start,
backends and accuracy; by default all of them.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import against_peers
from accuracy_and_time import accuracy_and_time
from starting import starting
from timing import describe_machine

from yolo4sod import export_onnx, load_detector, read_dataset
from yolo4sod.files import find_files

PLOT = Path(__file__).parents[1] / "docs" / "accuracy-and-time.png"


def main(data, large_photos, cfg, *chosen):
    data, large, cfg = (
        Path(data).resolve(),
        find_files(Path(large_photos).resolve()),
        Path(cfg).resolve(),
    )
    validation = read_dataset(data, "val")
    photos = [sample.path for sample in validation.samples[1::3]]
    of_one_shape = [s.path for s in validation.samples[1::3] if (s.width, s.height) == (1360, 765)]
    calibration = [sample.path for sample in read_dataset(data, "train").samples]

    def int8(model, name):
        if not (file := Path(f"{name}-int8.onnx")).exists():
            export_onnx(model or load_detector(name), file, int8_calibration=calibration)
        return file

    tables = {
        "nano": lambda: against_peers.nano(photos, int8),
        "large": lambda: against_peers.nano_on_large_photos(large),
        "yolov4": lambda: against_peers.yolov4(photos[::4], cfg, int8),
        "ours": lambda: against_peers.ours(photos[::3], int8),
        "share": lambda: against_peers.share_outside_the_network(photos),
        "nms": lambda: against_peers.nms(photos),
        "start": lambda: against_peers.whole_process(photos[0]),
        "backends": lambda: starting(of_one_shape[:5]),
        "accuracy": lambda: accuracy_and_time(validation, photos, int8, PLOT),
    }
    print(describe_machine())
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in chosen or tables:
            print(f"\n## {name}", flush=True)
            tables[name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
