"""The ablation of Wei et al. 2023 on narrow networks: trains each variant, and prints a table.

python examples/ablation.py DATA OUT [STEPS]

Stop it at any time; the same command goes on where it was.
"""

import statistics
import sys
import time
from pathlib import Path

from yolo4sod import Predictor, evaluate, read_dataset, resume_training, train

VARIANTS = ("yolov4", "v1", "v2", "v3", "v4", "ours")
RUNS = [(variant, 0) for variant in VARIANTS] + [("ours", 1), ("ours", 2)]  # more seeds show noise
SETTINGS = {"width": 0.25, "depth": 0.33, "size": 640, "validations": 0}
TIMED_IMAGES = 30


def trained(data, variant, seed, steps, folder):
    if (folder / "checkpoint.safetensors").exists():
        return resume_training(folder)
    return train(data, variant, folder, steps=steps, seed=seed, **SETTINGS)


def milliseconds(models, paths):
    """From file to boxes. The models take turns, so that a busy minute slows all alike."""
    predictors = [Predictor(model, backend="torch") for model in models]
    times = [[] for _ in models]
    for path in paths:
        for predictor, taken in zip(predictors, times, strict=True):
            started = time.perf_counter()
            predictor(path)
            taken.append(1000 * (time.perf_counter() - started))
    return map(statistics.median, times)


def main(data, out, steps=3000):
    folders = [Path(out) / f"{variant}-{steps}-steps-seed-{seed}" for variant, seed in RUNS]
    models = [
        trained(data, *run, int(steps), folder) for run, folder in zip(RUNS, folders, strict=True)
    ]
    validation = read_dataset(data, "val")
    times = milliseconds(models, [sample.path for sample in validation.samples[:TIMED_IMAGES]])
    print("| variant | seed | precision | recall | mAP | parameters | ms an image |")
    print("|---|---|---|---|---|---|---|")
    for (variant, seed), model, ms in zip(RUNS, models, times, strict=True):
        scores = evaluate(model, validation, protocol="voc", backend="torch").overall
        figures = " | ".join(f"{scores[name]:.1f}" for name in ("precision", "recall", "AP50"))
        parameters = sum(parameter.numel() for parameter in model.parameters())
        print(f"| `{variant}` | {seed} | {figures} | {parameters:,} | {ms:.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
