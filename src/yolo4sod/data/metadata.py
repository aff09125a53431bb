"""What an image file says about where it was taken."""

import math
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, TiffImagePlugin

from yolo4sod.data.images import open_image, read_exif

GEO_KEY_DIRECTORY_TAG = 34735
BIG_TIFF_MARK = 43
BIG_ENDIAN_BIG_TIFF = b"MM\0+"  # which only rasterio reads


class Position(NamedTuple):
    """Degrees in WGS 84, and metres above sea level."""

    latitude: float
    longitude: float
    altitude: float | None


def gps_position(path: Path) -> Position | None:
    """The camera's position, if the EXIF data hold a complete one."""
    with open_image(path) as image:
        tags = read_exif(image).get_ifd(ExifTags.IFD.GPSInfo)
    gps = ExifTags.GPS
    try:
        latitude, longitude = (
            sum(float(part) / 60**n for n, part in enumerate(tags[tag]))
            for tag in (gps.GPSLatitude, gps.GPSLongitude)
        )
        latitude *= {"N": 1, "S": -1}[tags[gps.GPSLatitudeRef][:1].upper()]
        longitude *= {"E": 1, "W": -1}[tags[gps.GPSLongitudeRef][:1].upper()]
        altitude = float(tags.get(gps.GPSAltitude, math.nan))
    except (KeyError, TypeError, ValueError):
        return None
    # A camera without a fix writes zeros, or fractions with a denominator of zero.
    if not (abs(latitude) <= 90 and abs(longitude) <= 180) or latitude == longitude == 0:
        return None
    if tags.get(gps.GPSAltitudeRef) in (1, b"\x01"):
        altitude = -altitude
    metres = round(altitude, 3) if math.isfinite(altitude) else None
    return Position(round(latitude, 8), round(longitude, 8), metres)


def is_geotiff(path: Path) -> bool:
    """Looks at the tags alone, so that it works for any size and without rasterio."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return False
    with suppress(OSError, ValueError), path.open("rb") as file:  # the reader will name the fault
        header = file.read(16)
        if header.startswith(BIG_ENDIAN_BIG_TIFF):
            return True
        if len(header) < 16 or header[:4] not in TiffImagePlugin.PREFIXES:
            return False
        tags = TiffImagePlugin.ImageFileDirectory_v2(
            header[: 16 if header[2] == BIG_TIFF_MARK else 8]
        )
        file.seek(tags.next)
        tags.load(file)
        return GEO_KEY_DIRECTORY_TAG in tags
    return False
