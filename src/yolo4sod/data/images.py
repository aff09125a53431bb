"""Turns whatever holds an image into upright RGB pixels."""

import os
import re
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor

from yolo4sod.errors import InputError

ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp", ".jfif", ".avif"}
)
CHANNEL_COUNTS = (1, 3, 4)
MAX_PIXELS = 300_000_000
PILLOW_MAX_PIXELS = 80_000_000  # a little below where Pillow starts to warn
FILE_ENDINGS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # of JPEG and PNG
STRIP_PIXELS = 1 << 18
QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
UPRIGHT_BY = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


_pillow_limit_lock = threading.Lock()


def load_image(source: ImageSource) -> Tensor:
    """The upright image as a `(3, H, W)` uint8 RGB tensor, which may share memory with `source`.

    Arrays are H x W, or H x W x C with 1, 3 (RGB) or 4 (RGBA) channels; tensors are C x H x W.
    Floats lie in 0..1.
    """
    if isinstance(source, str | os.PathLike):
        with open_image(source) as image:
            return _from_pillow(image)
    if isinstance(source, Image.Image):
        with _explained(getattr(source, "filename", None) or "that was passed"):
            return _from_pillow(source)
    if isinstance(source, np.ndarray):
        _refuse_ambiguous(source.shape, "H x W x C")
        return _from_array(source)
    if isinstance(source, Tensor):
        if source.ndim != 3 or source.shape[0] not in CHANNEL_COUNTS or not source.numel():
            raise InputError(
                "expected a tensor of shape C x H x W with 1, 3 or 4 channels, "
                f"got {tuple(source.shape)}"
            )
        _refuse_ambiguous(tuple(source.shape), "C x H x W")
        return _to_rgb_bytes(source.detach())
    raise InputError(
        f"expected a path, a PIL image, an array or a tensor, got {type(source).__name__}"
    )


def load_shrunk(
    path: str | os.PathLike[str], long_side: Callable[[int], int]
) -> tuple[Tensor, int]:
    """As `load_image`, but a JPEG may come smaller by a whole factor, which is returned too.

    `long_side` gives the least that is needed of an image with a given long side.
    """
    with open_image(path) as image:
        width, height = image.size
        spare = max(image.size) // long_side(max(image.size))
        factor = next(
            n for n in (8, 4, 2, 1) if n <= max(1, spare) and width % n == height % n == 0
        )
        if factor == 1 or not image.draft(None, (width // factor, height // factor)):
            return _from_pillow(image), 1
        return _from_pillow(image), width // image.width


def read_header(path: Path) -> tuple[tuple[int, int], int]:
    """The width and height that `load_image` would give, and the EXIF orientation behind them."""
    with open_image(path) as image:
        orientation = read_exif(image).get(ExifTags.Base.Orientation, 1)
        # Pillow reports a TIFF's size upright already.
        turned = orientation in QUARTER_TURNS and image.format != "TIFF"
        return (image.height, image.width) if turned else image.size, orientation


def check_not_cut_short(path: Path) -> None:
    """Decodes a file, and so raises what is wrong with it, unless it ends as a whole one does."""
    with path.open("rb") as file:
        file.seek(-min(8, path.stat().st_size), os.SEEK_END)
        if not file.read().endswith(FILE_ENDINGS):
            load_image(path)


def read_exif(image: Image.Image) -> Image.Exif:
    """The tags before the pixels. A PNG's own method would decode it to look behind them too."""
    return Image.Image.getexif(image)


def white_level(brightest: float) -> int:
    """The value of white in 16-bit data. Cameras often fill only 8, 10 or 12 of the bits."""
    return next(level for level in (255, 1023, 4095, 65_535) if brightest <= level)


def to_pillow(pixels: Tensor) -> Image.Image:
    return Image.fromarray(pixels.permute(1, 2, 0).cpu().numpy())


@contextmanager
def open_image(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    """Opens an image; whatever goes wrong while it is read becomes an error with its name."""
    # Given a name, Pillow would map the file, which scrambles a TIFF that is stored turned.
    with _explained(path), Path(path).open("rb") as file:
        with _without_pillow_limit():
            image = Image.open(file)
        with image:
            pixels = image.width * image.height
            if pixels > MAX_PIXELS:
                raise ValueError(
                    f"{image.width} x {image.height} is past the limit of "
                    f"{MAX_PIXELS // 10**6} megapixels; a GeoTIFF may be any size"
                )
            with _without_pillow_limit() if pixels > PILLOW_MAX_PIXELS else nullcontext():
                yield image


@contextmanager
def _explained(path: object) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        raise InputError(f"cannot read the image {path}: not a known image format") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the image {path}: {reason}") from error


@contextmanager
def _without_pillow_limit() -> Iterator[None]:
    """Pillow's limit is lower than today's cameras reach, and can only be set for the process."""
    with _pillow_limit_lock:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _from_pillow(image: Image.Image) -> Tensor:
    tags = read_exif(image)
    sixteen_bits = re.search(";16[BLN]", str(getattr(image, "tile", "")))
    image.load()  # which turns a TIFF upright, and drops its orientation from the tags
    # Not `exif_transpose`: that also rewrites the EXIF data, and fails where they are malformed.
    if (orientation := tags.get(ExifTags.Base.Orientation)) in UPRIGHT_BY:
        image = image.transpose(UPRIGHT_BY[orientation])
    if image.mode == "I":
        image = image.convert("I;16")
    # Pillow's own conversion clips deeper modes to 255 where they need scaling.
    deep = image.mode.startswith(("I", "F"))
    if deep or not image.width * image.height:
        return _from_array(np.array(image))
    # In strips, the copies that Pillow makes on the way stay in the cache.
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    rows = max(1, STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(image.height, top + rows)))
        pixels[top : top + rows] = np.asarray(
            strip if strip.mode == "RGB" else strip.convert("RGB")
        )
    if sixteen_bits and pixels.max() < 16:  # Pillow has kept only the high byte of each colour
        raise ValueError("it fills at most 12 of its 16 bits a colour; scale it, or pass an array")
    return torch.from_numpy(pixels).permute(2, 0, 1)


def _refuse_ambiguous(shape: tuple[int, ...], expected: str) -> None:
    if len(shape) == 3 and shape[0] in (3, 4) and shape[2] in (3, 4) and shape[1] > 4:
        raise InputError(
            f"the shape {shape} could have its channels first or last (expected {expected}); "
            "pass a PIL image instead"
        )


def _from_array(array: np.ndarray) -> Tensor:
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] not in CHANNEL_COUNTS or not pixels.size:
        raise InputError(
            "expected an array of shape H x W, or H x W x C with 1, 3 or 4 channels, "
            f"got {array.shape}"
        )
    if pixels.dtype.kind not in "buif":
        raise InputError(f"expected an array of numbers, got {array.dtype}")
    pixels = np.require(pixels, pixels.dtype.newbyteorder("="), ["C_CONTIGUOUS", "WRITEABLE"])
    return _to_rgb_bytes(torch.from_numpy(pixels).permute(2, 0, 1))


def _to_rgb_bytes(pixels: Tensor) -> Tensor:
    pixels = pixels[:3]
    if pixels.dtype == torch.uint16:
        pixels = pixels.float()
        pixels /= white_level(float(pixels.max()))
    if pixels.is_floating_point():
        low, high = (float(x) for x in pixels.aminmax())
        # The margin admits the overshoot of a resampling filter, not values meant as 0..255.
        if not -0.25 <= low <= high <= 1.25:
            raise InputError(f"float pixels must lie in 0..1, but these span {low:g}..{high:g}")
        pixels = (pixels.float().clamp(0, 1) * 255).round().byte()
    if pixels.dtype != torch.uint8:
        raise InputError(f"expected uint8, uint16 or float pixels, got {pixels.dtype}")
    return pixels.expand(3, -1, -1)
