"""Scores a model, or detections that were made before, on labelled images."""

import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from yolo4sod.data.dataset import Dataset
from yolo4sod.data.read import read_dataset
from yolo4sod.defaults import Protocol
from yolo4sod.errors import InputError
from yolo4sod.evaluation.coco import coco_scores
from yolo4sod.evaluation.matching import FOUND, as_found
from yolo4sod.evaluation.plots import import_matplotlib
from yolo4sod.evaluation.report import write_report
from yolo4sod.evaluation.result_files import read_results
from yolo4sod.evaluation.scores import Scores
from yolo4sod.evaluation.visdrone import visdrone_scores
from yolo4sod.evaluation.voc import voc_scores
from yolo4sod.files import Location
from yolo4sod.inference.detections import Detections
from yolo4sod.inference.predictor import Predictor
from yolo4sod.models.config import NO_LABEL, match_classes
from yolo4sod.models.detector import Detector
from yolo4sod.runtime.distributed import gather, place_in_group

LOWEST_SCORE = 0.001  # AP is the area under the whole curve, so it needs the weak detections
PROTOCOLS = {"coco": coco_scores, "visdrone": visdrone_scores, "voc": voc_scores}
USUAL_LIMITS = {"coco": 500, "visdrone": 500, "voc": None}


def evaluate(
    model: Detector | Location,
    data: Dataset | Location,
    *,
    protocol: Protocol = "coco",
    max_detections: int | None = None,
    out: Location | None = None,
    distributed: bool = False,
    progress: bool = True,
    **predictor_options: Any,
) -> Scores:
    """Scores what a `Predictor` finds with `model`.

    Args:
        model: As for `Predictor`. Its classes are matched to those of the data by name.
        data: From `read_dataset`, or a path, of which `read_dataset` picks what there is to score.
        protocol: `"coco"`, `"visdrone"` or `"voc"`.
        max_detections: How many of an image's count. Default: 500, and all for `"voc"`.
        out: A folder for the figures, curves, confusion matrix and images with the worst misses.
        distributed: Share the images out in the process group. Every process must then call this.
        progress: Show a progress bar on standard error.
        predictor_options: Such as `size`, `tiling`, `device`, `precision` and `backend`.
            `multi_label` defaults to true, as in other detectors' scorers.
    """
    run = Path(model).parent if isinstance(model, str | os.PathLike) else None
    limit, dataset = _check(protocol, max_detections, out), _read(data, run)
    # The toolkit's limit applies only after it has left out the ignored regions.
    most = None if protocol == "visdrone" else limit
    options = {"score_threshold": LOWEST_SCORE, "max_detections": most, **predictor_options}
    options.setdefault("multi_label", not options.get("class_agnostic"))
    predictor = Predictor(model, expected_images=len(dataset), **options)
    check_shared_classes(predictor.class_names, dataset)
    rank, processes = place_in_group() if distributed else (0, 1)
    paths = [sample.path for sample in dataset.samples[rank::processes]]
    with tqdm(paths, "evaluating", unit="image", leave=False, disable=not progress) as bar:
        found = [as_found(one, dataset.class_names) for one in predictor.stream(bar)]
    if processes > 1:
        found = _from_all_processes(found)
    return _score(dataset, found, protocol, limit, out if rank == 0 else None)


def evaluate_detections(
    detections: Iterable[Detections] | Location,
    data: Dataset | Location,
    *,
    protocol: Protocol = "coco",
    max_detections: int | None = None,
    out: Location | None = None,
) -> Scores:
    """As `evaluate`, for detections that exist already.

    Args:
        detections: One `Detections` for each of the data set's samples, in their order; or a
            file of COCO results, a folder of VisDrone's, or the folder of `yolo4sod detect`.
    """
    limit, dataset = _check(protocol, max_detections, out), _read(data)
    if isinstance(detections, str | os.PathLike):
        if all(isinstance(sample.coco_id, int) for sample in dataset.samples):
            # Of two equal scores, COCO ranks first the one in the image with the lower id.
            dataset = dataset.subset(sorted(dataset.samples, key=lambda s: s.coco_id or 0))
        found = read_results(Path(detections), dataset)
    else:
        found, vocabularies = [], set()
        for one in detections:
            if not isinstance(one, Detections):
                raise InputError(
                    f"expected Detections, got {type(one).__name__}; see Detections.from_dict"
                )
            vocabularies.add(one.class_names)
            found.append(as_found(one, dataset.class_names))
        for class_names in vocabularies:
            check_shared_classes(class_names, dataset)
    if len(found) != len(dataset):
        raise InputError(f"got detections for {len(found)} images, but there are {len(dataset)}")
    return _score(dataset, found, protocol, limit, out)


def check_shared_classes(known: Sequence[str], dataset: Dataset) -> None:
    if set(match_classes(known, dataset.class_names)) == {NO_LABEL}:
        raise InputError(
            f"the model knows none of the classes to score ({', '.join(dataset.class_names)}); "
            f"its own are {', '.join(known)}"
        )
    labels = match_classes(dataset.class_names, known)
    rows = zip(dataset.class_names, labels, dataset.class_sizes(), strict=True)
    if unknown := [name for name, label, size in rows if size and label == NO_LABEL]:
        warnings.warn(
            f"not among the model's classes, so scoring 0: {', '.join(unknown)}", stacklevel=3
        )


def _check(protocol: Protocol, limit: int | None, out: Location | None) -> int | None:
    """Fails before the slow part if it would fail after, and gives the limit that applies."""
    if protocol not in PROTOCOLS:
        raise InputError(f"unknown protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}")
    if limit is not None and limit < 1:
        raise InputError(f"max_detections must be at least 1, not {limit}")
    if out is not None:
        import_matplotlib()
    return limit or USUAL_LIMITS[protocol]


def _read(data: Dataset | Location, run: Path | None = None) -> Dataset:
    dataset = data if isinstance(data, Dataset) else read_dataset(data, None, run=run)
    if not dataset.class_names:
        raise InputError("the data set has no labelled object and names no class")
    return dataset


def _score(
    dataset: Dataset,
    found: Sequence[np.ndarray],
    protocol: Protocol,
    limit: int | None,
    out: Location | None,
) -> Scores:
    scores = PROTOCOLS[protocol](dataset, found, limit)
    if out is not None:
        write_report(Path(out), scores, dataset, found)
    return scores


def _from_all_processes(found: list[np.ndarray]) -> list[np.ndarray]:
    """Deals the shares back together, so that each image comes once and in its place."""
    counts = gather(torch.tensor(list(map(len, found)), dtype=torch.int64))
    tables = gather(torch.from_numpy(np.concatenate([np.empty(0, FOUND), *found]).view(np.uint8)))
    shares = [
        np.split(table.numpy().view(FOUND), count.cumsum(0).numpy())
        for table, count in zip(tables, counts, strict=True)
    ]
    return [shares[n % len(shares)][n // len(shares)] for n in range(sum(map(len, counts)))]
