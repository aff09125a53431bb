"""The `visdrone` protocol against the official toolkit under Octave, on real detections.

python benchmarks/visdrone_toolkit.py VISDRONE_FOLDER TOOLKIT_FOLDER [EVERY_NTH_IMAGE]

TOOLKIT_FOLDER is a clone of github.com/VisDrone/VisDrone2018-DET-toolkit.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from yolo4sod import Predictor, detect_files, evaluate_detections, read_dataset

SCRIPT = """
addpath('{toolkit}/utils');
names = findImageList('annotations');
[truth, found] = saveAnnoRes('annotations', 'results', 'images', length(names), names);
[ap, ap50, ap75, ar1, ar10, ar100, ar500] = calcAccuracy(length(names), truth, found);
printf('\\n%.6f ', ap, ap50, ap75, ar1, ar10, ar100, ar500);
"""


def main(data, toolkit, every="1"):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kind in ("images", "annotations"):
            (folder / kind).mkdir()
        for sample in read_dataset(data, "val").samples[:: int(every)]:
            shutil.copy(sample.path, folder / "images")
            labels = sample.path.parents[1] / "annotations" / f"{sample.path.stem}.txt"
            shutil.copy(labels, folder / "annotations")
        predictor, results = Predictor("ours-nano", 0.001, multi_label=True), folder / "results"
        detect_files(
            predictor, folder / "images", results, format="visdrone", pictures=False, progress=False
        )
        ours = evaluate_detections(results, folder, protocol="visdrone")

        # Octave has this function of MATLAB's only in its image package.
        (folder / "mean2.m").write_text("function m = mean2(x)\nm = mean(x(:));\nend\n")
        script = SCRIPT.format(toolkit=Path(toolkit).resolve())
        printed = subprocess.check_output(["octave-cli", "--eval", script], cwd=folder, text=True)
    print(f"{ours.images} images")
    for (figure, value), theirs in zip(ours.overall.items(), printed.split()[-7:], strict=True):
        print(
            f"{figure:6} {value:8.4f}  toolkit {float(theirs):8.4f}  {value - float(theirs):+.4f}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
