"""Text files with a row of numbers a line."""

import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from yolo4sod.errors import InputError
from yolo4sod.files import read_text

THOUSANDS_OR_DECIMALS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}[.,]\d{3}\b")


def number_rows(
    file: Path, layout: str, fits: Callable[[int], bool]
) -> Iterator[tuple[str, list[float]]]:
    """Each row's place, for messages, and its numbers, whose count must be one that `fits`."""
    for number, line in enumerate(read_text(file).splitlines(), start=1):
        row = line.replace('"', "").strip().strip(",; \t")
        if not row or row.startswith("# "):  # a comment, unlike a spreadsheet's #N/A
            continue
        place = f"{file}, line {number}"
        commas_separate = ";" not in row and re.search(r",\s|\s,|^\S+$", row)
        if not commas_separate and re.search("[,;]", row):  # as European spreadsheets save
            if unclear := THOUSANDS_OR_DECIMALS.search(row):
                raise InputError(f"{place}: {unclear[0]} could be a fraction or thousands")
            row = row.replace(",", ".")
        try:
            values = [float(field) for field in re.split(r"\s*[,;]\s*|\s+", row)]
        except ValueError:
            values = []
        if not fits(len(values)) or not all(map(math.isfinite, values)):
            raise InputError(f"{place}: expected {layout}, got {line[:80]!r}")
        yield place, values
