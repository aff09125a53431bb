"""The formats that results can be written in."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch

from yolo4sod.data.metadata import Position
from yolo4sod.inference.detections import Detections
from yolo4sod.inference.growing_files import CsvTable, JsonList, feature_collection
from yolo4sod.inference.output_folder import OutputFolder
from yolo4sod.inference.sources import Source
from yolo4sod.ops.boxes import box_centres, box_sizes


@dataclass(frozen=True)
class Result:
    """What was found in one image, map or video frame."""

    source: Source
    size: tuple[int, int]
    detections: Detections
    position: Position | None = None
    frame: int | None = None
    time: float | None = None

    @property
    def name(self) -> str:
        return (
            self.source.name
            if self.frame is None
            else f"{self.source.name}.frames/{self.frame:06d}"
        )


class Format(ABC):
    """Writes each result as it comes. `part` sets apart the files of parallel processes."""

    def __init__(self, folder: OutputFolder, class_names: tuple[str, ...], part: str) -> None:
        self.folder, self.class_names, self.part = folder, class_names, part
        self.start()

    def start(self) -> None:  # noqa: B027
        """Creates the files that serve the whole run."""

    @abstractmethod
    def write(self, result: Result) -> None: ...


class Json(Format):
    """A file an image or video."""

    def write(self, result: Result) -> None:
        name, records = f"{result.source.name}.json", result.detections.to_records()
        about = {
            "file": result.source.recorded_path,
            "width": result.size[0],
            "height": result.size[1],
        }
        if result.frame is None:
            gps = result.position and result.position._asdict()
            self.folder.write_text(
                name, json.dumps({**about, "gps": gps, "detections": records}), result.source.path
            )
            return
        if result.frame == 0:
            self.frames = JsonList(self.folder.claim(name, result.source.path), "frames", **about)
        self.frames.extend([{"frame": result.frame, "time": result.time, "detections": records}])


class Coco(Format):
    """One list of COCO results. Categories count from 1, and an image's id is its name."""

    def start(self) -> None:
        self.results = JsonList(self.folder.claim(f"detections{self.part}.json"))

    def write(self, result: Result) -> None:
        name, found = result.name, result.detections
        image_id = int(name) if name.isascii() and name.isdigit() else name
        boxes = found.xywh.double().round(decimals=2).tolist()
        # The names let `evaluate` match a data set that numbers its images and classes otherwise.
        image = {"image_id": image_id, "file_name": result.source.recorded_path}
        self.results.extend(
            [
                image
                | {"category_id": r["label"] + 1, "category_name": r["class"]}
                | {"bbox": box, "score": r["score"]}
                for r, box in zip(found.to_records(), boxes, strict=True)
            ]
        )


ORIGIN_COLUMNS = ("file", "frame", "time", *Position._fields)


def _origin(result: Result) -> list[Any]:
    return [
        result.source.recorded_path,
        result.frame,
        result.time,
        *(result.position or [None] * 3),
    ]


class Csv(Format):
    """One table, with a row an object."""

    def start(self) -> None:
        header = [*ORIGIN_COLUMNS, "class", "score", "x1", "y1", "x2", "y2"]
        self.table = CsvTable(self.folder.claim(f"detections{self.part}.csv"), header)

    def write(self, result: Result) -> None:
        origin, records = _origin(result), result.detections.to_records()
        self.table.extend([*origin, r["class"], r["score"], *r["box"]] for r in records)


class Counts(Format):
    """One table, with a row an image or frame and a column a class. Every run writes it."""

    def start(self) -> None:
        header = [*ORIGIN_COLUMNS, *self.class_names]
        self.table = CsvTable(self.folder.claim(f"counts{self.part}.csv"), header)

    def write(self, result: Result) -> None:
        counts = result.detections.counts()
        self.table.extend([[*_origin(result), *(counts.get(n, 0) for n in self.class_names)]])


class Yolo(Format):
    """A label file an image or frame, as labelling tools read them."""

    def start(self) -> None:
        self.folder.write_text(f"classes{self.part}.txt", "\n".join([*self.class_names, ""]))

    def write(self, result: Result) -> None:
        found = result.detections
        boxes = torch.cat([box_centres(found.boxes), box_sizes(found.boxes)], dim=1)
        rows = zip(
            found.labels.tolist(), (boxes / torch.tensor(result.size * 2)).tolist(), strict=True
        )
        lines = ("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(label, *box) for label, box in rows)
        self.folder.write_text(f"{result.name}.txt", "".join(lines), result.source.path)


class VisDrone(Format):
    """A submission file an image or frame. Categories count from 1."""

    def write(self, result: Result) -> None:
        found = result.detections
        rows = zip(found.xywh.tolist(), found.scores.tolist(), found.labels.tolist(), strict=True)
        layout = "{:.2f},{:.2f},{:.2f},{:.2f},{:.4f},{},-1,-1\n"
        lines = (layout.format(*box, score, label + 1) for box, score, label in rows)
        self.folder.write_text(f"{result.name}.txt", "".join(lines), result.source.path)


class GeoJson(Format):
    """One collection, with a point where each photo was taken and the counts in it."""

    def start(self) -> None:
        self.features = feature_collection(self.folder.claim(f"detections{self.part}.geojson"))

    def write(self, result: Result) -> None:
        at = result.position
        point = at and {"type": "Point", "coordinates": [at.longitude, at.latitude]}
        about = {"file": result.source.recorded_path, "frame": result.frame}
        properties = {**about, "counts": result.detections.counts()}
        self.features.extend([{"type": "Feature", "geometry": point, "properties": properties}])


FORMATS: dict[str, type[Format]] = {
    "json": Json,
    "coco": Coco,
    "csv": Csv,
    "yolo": Yolo,
    "visdrone": VisDrone,
    "geojson": GeoJson,
}
