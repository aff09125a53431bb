"""Files that grow during a run, and are whole after each addition."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from yolo4sod.files import append_whole, write_atomically

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class CsvTable:
    """A table that spreadsheets open in any script, and in which text never becomes a formula."""

    def __init__(self, path: Path, header: Sequence[str]) -> None:
        self.path = path
        write_atomically(path, _as_csv([header], "utf-8-sig"))

    def extend(self, rows: Iterable[Sequence[Any]]) -> None:
        append_whole(self.path, _as_csv(rows, "utf-8"))


def _as_csv(rows: Iterable[Sequence[Any]], encoding: str) -> bytes:
    csv.writer(text := io.StringIO()).writerows(map(_defused, row) for row in rows)
    return text.getvalue().encode(encoding, "backslashreplace")


def _defused(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


class JsonList:
    """A JSON list, alone or under `key` in an object that starts with `fields`."""

    def __init__(self, path: Path, key: str | None = None, **fields: Any) -> None:
        self.path, self.separator = path, "\n"
        self.ending = b"\n]}\n" if key else b"\n]\n"
        opening = json.dumps({**fields, key: []}).removesuffix("]}") if key else "["
        write_atomically(path, opening.encode() + self.ending)

    def extend(self, items: Sequence[Any]) -> None:
        if items:
            text = self.separator + ",\n".join(map(json.dumps, items))
            append_whole(self.path, text.encode(), self.ending)
            self.separator = ",\n"


def feature_collection(path: Path) -> JsonList:
    return JsonList(path, "features", type="FeatureCollection")
