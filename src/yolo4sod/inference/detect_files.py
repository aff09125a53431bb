"""Takes folders of photos, videos and maps to a folder of results."""

import errno
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image
from tqdm import tqdm

from yolo4sod.data.metadata import gps_position, is_geotiff
from yolo4sod.defaults import METRES_PER_PIXEL, FormatName
from yolo4sod.errors import InputError, MissingExtraError
from yolo4sod.inference.formats import FORMATS, Counts, Format, Result
from yolo4sod.inference.growing_files import feature_collection
from yolo4sod.inference.output_folder import OutputFolder, encode_picture
from yolo4sod.inference.predictor import Predictor
from yolo4sod.inference.sources import Source, find_sources
from yolo4sod.runtime.distributed import place_at_launch
from yolo4sod.runtime.threads import share_out

if TYPE_CHECKING:
    from yolo4sod.inference.video import Frame


@dataclass
class Summary:
    """How a run went. An object is counted once in each photo or frame that shows it."""

    finished: int = 0
    frames: int = 0  # of videos
    counts: Counter[str] = field(default_factory=Counter)
    failures: dict[Path, str] = field(default_factory=dict)
    skipped: set[Path] = field(default_factory=set)  # of kinds that are not read, by their suffix


def detect_files(
    predictor: Predictor,
    sources: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    format: FormatName = "json",
    pictures: bool = True,
    frame_stride: int = 1,
    metres_per_pixel: float = METRES_PER_PIXEL,
    progress: bool = True,
) -> Summary:
    """Writes results as they come. A file that cannot be read is noted, and the rest go on.

    Under `torchrun`, each process takes its share of the files.

    Args:
        predictor: Finds the objects.
        sources: Photos, videos, GeoTIFF maps, and folders to search for them.
        out: The folder for the results, which mirrors the folders of the sources.
        format: `json`, `coco`, `csv`, `yolo`, `visdrone` or `geojson`.
        pictures: Also write a copy of each file with the boxes on it.
        frame_stride: Look at every n-th frame of a video.
        metres_per_pixel: The ground resolution that a map is brought to.
        progress: Show progress on standard error.
    """
    if format not in FORMATS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    if frame_stride < 1 or not 0 < metres_per_pixel < math.inf:
        raise InputError("the frame stride and the metres per pixel must be above 0")
    files, others = find_sources([sources] if isinstance(sources, str | os.PathLike) else sources)
    rank, processes = place_at_launch()
    part = f".{rank}" if processes > 1 else ""
    folder = OutputFolder(Path(out), (file.path for file in files))

    @cache  # started by the first result, so that a run without one replaces nothing
    def writers() -> list[Format]:
        results = FORMATS[format](folder, predictor.class_names, part)
        return [results, Counts(folder, predictor.classes, part)]

    # Beside its labels, a picture with boxes on it would be taken for the image to train on.
    prefix = "pictures/" if format == "yolo" else ""
    detector = _FileDetector(
        predictor, folder, pictures, prefix, frame_stride, metres_per_pixel, progress
    )
    summary = Summary(skipped=others)
    share = files[rank::processes]
    outcomes = tqdm(
        detector.look_at(share), "detecting", len(share), unit="file", disable=not progress
    )
    for source, results in outcomes:
        try:
            for result in results():
                for writer in writers():
                    writer.write(result)
                summary.counts.update(result.detections.counts())
                summary.frames += result.frame is not None
            summary.finished += 1
        except (InputError, MissingExtraError) as error:
            named = str(source.path) in str(error)
            summary.failures[source.path] = str(error) if named else f"{source.path}: {error}"
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:  # any other would hit the next file too
                raise
            summary.failures[source.path] = f"{source.path}: its results' names would be too long"
    return summary


@dataclass(frozen=True)
class _FileDetector:
    """Runs the predictor on each kind of file, and draws what it finds."""

    predictor: Predictor
    folder: OutputFolder
    pictures: bool
    picture_prefix: str
    frame_stride: int
    metres_per_pixel: float
    progress: bool

    def look_at(
        self, sources: Sequence[Source]
    ) -> Iterator[tuple[Source, Callable[[], Iterable[Result]]]]:
        """Each source with a call that gives its results, or raises what is wrong with it."""
        for kind, alike in groupby(sources, self._kind_of):
            group = list(alike)
            workers = self.predictor.workers(len(group)) if kind == self._photo else 1
            yield from zip(group, share_out(kind, group, workers), strict=True)

    def _kind_of(self, source: Source) -> Callable[[Source], Iterable[Result]]:
        if source.is_video:
            return self._video
        return self._map if is_geotiff(source.path) else self._photo

    def _photo(self, source: Source) -> Iterator[Result]:
        """Does the slow work at once, in any thread. The picture is written in the caller's."""
        canvas = self.predictor.open(source.path)
        result = Result(source, canvas.size, self.predictor(canvas), gps_position(source.path))
        if self.pictures:
            whole = canvas.pixels if canvas.shrink == 1 else source.path
            picture = encode_picture(result.detections.draw(whole))

        def written() -> Iterator[Result]:
            if self.pictures:
                self.folder.write_picture(self.picture_prefix + source.name, picture, source.path)
            yield result

        return written()

    def _map(self, source: Source) -> list[Result]:
        from yolo4sod.inference.rasters import open_raster

        with open_raster(source.path) as raster:
            scales = raster.scales_for(self.metres_per_pixel) if raster.located else None
            found = self.predictor.detect_tiled(raster, scales, self.progress)
            if raster.located:
                features = raster.features(found)
                path = self.folder.claim(f"{source.name}.geojson", source.path)
                feature_collection(path).extend(features)
            if self.pictures:
                name = self.picture_prefix + source.name
                self.folder.write_picture(name, raster.preview(found), source.path)
            return [Result(source, raster.size, found)]

    def _video(self, source: Source) -> Iterator[Result]:
        from yolo4sod.inference.video import VideoReader, VideoWriter

        video = VideoReader(source.path, self.frame_stride)
        frames = tqdm(video, "frames", video.length, False, unit="frame", disable=not self.progress)
        with ExitStack() as stack:
            if self.pictures:
                path = self.folder.claim(f"{self.picture_prefix}{source.name}.mp4", source.path)
                copy = stack.enter_context(closing(VideoWriter(path, video)))
            for outcome in share_out(
                partial(self._frame, source), frames, self.predictor.workers()
            ):
                result, picture, time = outcome()
                if picture:
                    copy.write(picture, time)
                yield result

    def _frame(self, source: Source, frame: "Frame") -> tuple[Result, Image.Image | None, float]:
        canvas = self.predictor.open(frame.pixels)
        found = self.predictor(canvas)
        result = Result(source, canvas.size, found, frame=frame.index, time=round(frame.time, 4))
        return result, found.draw(canvas.pixels) if self.pictures else None, frame.time
