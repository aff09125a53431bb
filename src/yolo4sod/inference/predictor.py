"""From images to `Detections` in their own pixels."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import asdict, replace
from itertools import batched, groupby
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from yolo4sod.data.images import ImageSource, load_image, load_shrunk
from yolo4sod.data.letterbox import stack_pixels
from yolo4sod.defaults import IOU_THRESHOLD, SCORE_THRESHOLD, BackendName, Precision
from yolo4sod.errors import InputError
from yolo4sod.export.onnx_file import ExportedDetector, is_onnx_file, read_exported
from yolo4sod.factory import load_detector
from yolo4sod.inference.backends.choice import ON_ONNX, choose_backend, start_backend
from yolo4sod.inference.detections import Detections
from yolo4sod.inference.postprocess import postprocess
from yolo4sod.inference.pyramid import CONFIDENT_SCORE, Pyramid
from yolo4sod.inference.scale_planner import ScalePlanner
from yolo4sod.inference.tiling import Canvas, PixelCanvas, Tile, Tiling
from yolo4sod.models.config import labels_of
from yolo4sod.models.decoder import Decoder
from yolo4sod.models.detector import Detector, unwrap_detector
from yolo4sod.ops.boxes import has_area
from yolo4sod.ops.nms import DuplicateFilter
from yolo4sod.ops.scores import check_finite_outputs, check_limits
from yolo4sod.runtime.hardware import choose_device, choose_dtype
from yolo4sod.runtime.threads import read_ahead, share_out, until_fault

GPU_BATCH_SIZE = 8
CPU_BATCH_PIXELS = 1 << 20  # fewer leave a CPU waiting on the cost of each call
MAX_WORKERS = 4  # each holds an image, and more would wait for the interpreter


class _Job(NamedTuple):
    """An image and the network passes over it."""

    canvas: Canvas
    pyramid: Pyramid


class _View(NamedTuple):
    """The network's input for one tile, and the list that collects its level's detections."""

    tile: Tile
    pixels: Tensor
    level_results: list[Detections]


class Predictor:
    """Finds objects in images, with a tuned copy of `model`. The model itself is never changed.

    Args:
        model: A detector, anything that `load_detector` takes, or a file from `export_onnx`.
        score_threshold: See `postprocess`, as for the next five.
        iou_threshold: The overlap above which a box is a duplicate.
        max_detections: The most objects an image. Default: no limit.
        multi_label: Report every class that passes, instead of one class and box per object.
        class_agnostic: Apply `iou_threshold` to boxes of different classes too.
        diou: Measure overlap by DIoU.
        classes: The names of the classes to report. Default: all.
        size: The long side that an image is resized to. Default: the one stored with the weights,
            except for much smaller images, whose scale `tiling="auto"` selects from their content.
        tiling: `"auto"` runs an image that resizing would shrink too far at several scales, in
            tiles. `None` resizes every image to `size`, and a `Tiling` always tiles, at its scale.
        device: Default: CUDA where there is one, otherwise the CPU.
        precision: `"auto"` takes bfloat16 or float16 where the hardware is fast at it.
        backend: `"torch"`, `"compile"`, `"onnxruntime"`, `"openvino"` or `"auto"`.
        expected_images: The size of the job, which tells `"auto"` if converting the model pays.
    """

    def __init__(
        self,
        model: Detector | str | os.PathLike[str],
        score_threshold: float = SCORE_THRESHOLD,
        *,
        iou_threshold: float = IOU_THRESHOLD,
        max_detections: int | None = None,
        multi_label: bool = False,
        class_agnostic: bool = False,
        diou: bool = False,
        classes: str | Iterable[str] | None = None,
        size: int | None = None,
        tiling: Tiling | Literal["auto"] | None = "auto",
        device: str | torch.device | None = None,
        precision: Precision = "auto",
        backend: BackendName = "auto",
        expected_images: int | None = None,
    ) -> None:
        opened = _open(model)
        config = opened.config
        check_limits(score_threshold, iou_threshold, max_detections)
        self.score_threshold, self.max_detections = score_threshold, max_detections
        self.duplicate_filter = DuplicateFilter(iou_threshold, multi_label, class_agnostic, diou)
        self.planner = ScalePlanner(config, size, tiling)
        self.size = self.planner.size
        self.class_names = self.classes = config.class_names
        if classes is not None:
            labels = dict.fromkeys(labels_of(classes, self.class_names))
            self.classes = tuple(self.class_names[label] for label in labels)
        only_cpu = backend in ON_ONNX or isinstance(opened, ExportedDetector)
        self.device = choose_device("cpu" if device is None and only_cpu else device)
        pixels = None if expected_images is None else expected_images * self.size**2
        self.backend = choose_backend(backend, opened, self.device, precision, pixels)
        # One image already fills a CPU, and a batch would only push it out of the cache.
        self.batch_size = 1 if self.device.type == "cpu" else GPU_BATCH_SIZE
        self.network = start_backend(self.backend, opened, self.device, precision)
        self.compute_dtype = choose_dtype(precision, self.device)
        self.decoder = Decoder(config)

    @property
    def _candidate_threshold(self) -> float:
        """Selecting a scale needs the confident detections, whichever of them are reported."""
        return min(self.score_threshold, CONFIDENT_SCORE)

    def __call__(self, image: ImageSource | PixelCanvas) -> Detections:
        """The objects in a file, PIL image, array or tensor, in pixels of the upright image."""
        return next(self._in_batches([self.open(image)]))

    def stream(self, images: Iterable[ImageSource]) -> Iterator[Detections]:
        """What a call would give for each image, in order. It reads a few images ahead."""
        if isinstance(images, str | os.PathLike | Image.Image) or getattr(images, "ndim", 4) < 4:
            raise InputError("stream takes several images; for one, call the predictor itself")
        # The caller may fill the same buffer again while its last image still waits.
        kept = (x if isinstance(x, str | os.PathLike) else load_image(x).clone() for x in images)
        if self.device.type == "cpu":
            workers = self.workers(len(images) if isinstance(images, Sized) else None)
            yield from (result() for result in share_out(self, kept, workers))
            return
        faults: list[Exception] = []
        canvases = read_ahead(map(self.open, kept), self.batch_size)
        yield from self._in_batches(until_fault(canvases, faults))
        if faults:
            raise faults[0]

    def open(self, image: ImageSource | PixelCanvas) -> PixelCanvas:
        """The image on the device, decoded no larger than this predictor needs it."""
        if isinstance(image, PixelCanvas):
            return image
        if not isinstance(image, str | os.PathLike):
            return PixelCanvas(load_image(image).to(self.device))
        pixels, shrink = load_shrunk(image, self.planner.get_decode_size)
        return PixelCanvas(pixels.to(self.device), shrink)

    def workers(self, images: int | None = None) -> int:
        """How many of that many images are best worked on side by side."""
        most = 1 if self.backend == "compile" else min(MAX_WORKERS, torch.get_num_threads())
        return most if images is None or images >= 2 * most else 1

    def detect_tiled(
        self, canvas: Canvas, scales: tuple[float, float] | None = None, progress: bool = False
    ) -> Detections:
        """The objects on a canvas, read tile by tile. `scales` (x, y) replace the default scale."""
        job = _Job(canvas, self.planner.plan_tiles(canvas.size, scales))
        return self._run_jobs([job], progress)[0]

    def _in_batches(self, canvases: Iterable[PixelCanvas]) -> Iterator[Detections]:
        jobs = (_Job(canvas, self.planner.plan_image(canvas.size)) for canvas in canvases)
        for is_tiled, group in groupby(jobs, key=lambda job: len(job.pyramid.levels[0]) > 1):
            # The tiles of one image fill a batch by themselves.
            for batch in batched(group, 1 if is_tiled else self.batch_size):
                yield from self._run_jobs(batch)

    def _run_jobs(self, jobs: Sequence[_Job], progress: bool = False) -> list[Detections]:
        """Runs the tiles of all `jobs` in shared batches, and merges each job's detections."""
        results: list[list[list[Detections]]] = [[[] for _ in job.pyramid.levels] for job in jobs]
        # Level by level, so that tiles of one shape are adjacent.
        tiles = [
            (job.canvas, tile, job_results[level_index])
            for level_index in range(max(map(len, results)))
            for job, job_results in zip(jobs, results, strict=True)
            if level_index < len(job_results)
            for tile in job.pyramid.levels[level_index].tiles()
        ]
        views = (
            _View(tile, tile.grid.letterbox.apply(pixels.to(self.device)), level_results)
            for canvas, tile, level_results in (
                tqdm(tiles, "tiles", unit="tile", leave=False) if progress else tiles
            )
            if (pixels := canvas.read(tile.window, tile.grid.letterbox.resized)) is not None
        )
        for batch in self._batch_views(views):
            for view, detections in zip(batch, self._run_network(batch), strict=True):
                view.level_results.append(_restore_boxes(detections, view.tile))
        return [self._merge_results(job.pyramid, r) for job, r in zip(jobs, results, strict=True)]

    def _batch_views(self, views: Iterable[_View]) -> Iterator[tuple[_View, ...]]:
        # Attention averages over padding, so only views of one padded shape share a batch.
        for shape, group in groupby(views, key=lambda view: view.tile.grid.letterbox.padded):
            batches_on_cpu = self.backend in ("torch", "openvino")
            cpu_batch_size = CPU_BATCH_PIXELS // math.prod(shape) if batches_on_cpu else 1
            yield from batched(group, max(self.batch_size, cpu_batch_size))

    def _merge_results(self, pyramid: Pyramid, results: list[list[Detections]]) -> Detections:
        """Takes one image's detections by level and tile."""
        per_level = [Detections.concatenate(per_tile, self.class_names) for per_tile in results]
        merged = pyramid.merge_levels(per_level, self.duplicate_filter)
        merged = merged[merged.scores > self.score_threshold]
        # After NMS, so that an object's second-best class cannot replace an excluded one.
        if self.classes != self.class_names:
            merged = merged.filter(classes=self.classes)
        return merged[: self.max_detections]

    def _run_network(self, batch: Sequence[_View]) -> list[Detections]:
        with torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            outputs = self._outputs(stack_pixels([view.pixels for view in batch]))
        nms_options = asdict(self.duplicate_filter)
        return postprocess(
            outputs, self._candidate_threshold, class_names=self.class_names, **nms_options
        )

    def _outputs(self, pixels: Tensor) -> dict[str, Tensor]:
        feature_maps = self.network(pixels)
        check_finite_outputs(feature_maps, self.compute_dtype)
        return self.decoder.confident(feature_maps, self._candidate_threshold)


def _restore_boxes(detections: Detections, tile: Tile) -> Detections:
    """Returns the detections that `tile` reports, in image pixels and on the CPU."""
    detections = detections.to("cpu")
    boxes = tile.grid.letterbox.restore(detections.boxes)
    kept = has_area(boxes)  # a box that lies in the padding is clipped to nothing
    if len(tile.grid) > 1:
        boxes = boxes + torch.tensor(tile.window[:2] * 2)
        kept &= tile.answers_for(boxes)
    return replace(detections, boxes=boxes)[kept]


def _open(model: Detector | str | os.PathLike[str]) -> Detector | ExportedDetector:
    if not isinstance(model, str | os.PathLike):
        return unwrap_detector(model)
    return read_exported(Path(model)) if is_onnx_file(model) else load_detector(model)
