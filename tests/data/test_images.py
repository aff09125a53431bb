import struct
import zlib

import cv2
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from yolo4sod import InputError
from yolo4sod.data.images import load_image, read_header
from yolo4sod.data.metadata import gps_position
from yolo4sod.files import find_files

RGB = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
GREY = RGB[..., 0]
INDEXED = Image.fromarray(np.arange(54, dtype=np.uint8).reshape(6, 9))
INDEXED.putpalette(RGB.tobytes())
# How a camera stores an upright picture under each orientation, from the EXIF standard.
STORED = {
    1: RGB,
    2: RGB[:, ::-1],
    3: RGB[::-1, ::-1],
    4: RGB[::-1],
    5: RGB.swapaxes(0, 1),
    6: np.rot90(RGB),
    7: RGB[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(RGB, -1),
}


def loaded(source):
    return load_image(source).permute(1, 2, 0).numpy()


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_upright(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / f"photo{suffix}"
    Image.fromarray(STORED[orientation]).save(path, exif=exif, lossless=True)
    assert np.array_equal(loaded(path), RGB)
    assert read_header(path)[0] == (9, 6)
    with Image.open(path) as image:
        assert np.array_equal(loaded(image), RGB)
    Image.fromarray(STORED[orientation]).convert("RGBA").save(path, exif=exif, lossless=True)
    assert np.array_equal(loaded(path), RGB)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.png", Image.fromarray(GREY), GREY[..., None]),
        ("grey-alpha.png", Image.fromarray(GREY).convert("LA"), GREY[..., None]),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257), GREY[..., None]),
        ("deep.tif", Image.fromarray(GREY.astype(">u2") * np.array(257, ">u2")), GREY[..., None]),
        ("deep.pgm", Image.fromarray(GREY.astype(np.uint16) * 257), GREY[..., None]),
        ("12-bit.png", Image.fromarray((GREY / 255 * 4095).astype(np.uint16)), GREY[..., None]),
        ("alpha.png", Image.fromarray(RGB).convert("RGBA"), RGB),
        ("palette.png", INDEXED, RGB),
        ("cmyk.tif", Image.fromarray(RGB).convert("CMYK"), RGB),
    ],
)
def test_every_mode_gives_its_rgb_form(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    assert np.array_equal(loaded(tmp_path / name), np.broadcast_to(expected, RGB.shape))


def test_an_mpo_named_jpg_gives_its_first_picture(tmp_path):
    first, preview = Image.fromarray(RGB), Image.new("RGB", (4, 4))
    first.save(tmp_path / "DJI.JPG", "MPO", save_all=True, append_images=[preview])
    first.save(tmp_path / "plain.jpg")
    assert np.array_equal(loaded(tmp_path / "DJI.JPG"), loaded(tmp_path / "plain.jpg"))


@pytest.mark.parametrize(
    "source",
    [
        RGB[..., ::-1].copy()[..., ::-1],
        np.asfortranarray(RGB),
        np.asarray(Image.fromarray(RGB)),
        RGB / 255,
        np.dstack([RGB, GREY]),
        torch.from_numpy(RGB).permute(2, 0, 1).contiguous(),
        (torch.from_numpy(RGB).permute(2, 0, 1) / 255).requires_grad_(),
    ],
)
def test_arrays_and_tensors(source):
    assert np.array_equal(loaded(source), RGB)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (RGB.transpose(2, 0, 1), "H x W x C"),
        (torch.from_numpy(RGB), "C x H x W"),
        (torch.rand(1, 3, 8, 8), "C x H x W"),
        (np.zeros((3, 50, 3), np.uint8), "first or last"),
        (RGB.astype(float), r"0\.\.1"),
        (np.full((5, 5), np.nan), r"0\.\.1"),
        (RGB.astype(int), "int64"),
        (np.zeros((0, 5, 3), np.uint8), "H x W"),
        (None, "NoneType"),
    ],
)
def test_what_cannot_be_read_one_way_is_refused(source, cause):
    with pytest.raises(InputError, match=cause):
        load_image(source)


@pytest.mark.parametrize("keep", [0, 10, 5000])
def test_a_cut_file_is_named_in_one_line(tmp_path, street, keep):
    path = tmp_path / "cut.jpg"
    street.image.save(path)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match=r"^cannot read the image .*cut\.jpg: .*$"):
        load_image(path)


def png_header(path, width, height):
    Image.new("L", (1, 1)).save(path)
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    return path


def test_the_pixel_limit_is_checked_before_decoding(tmp_path):
    with pytest.raises(InputError, match="20000 x 20000 is past the limit of 300 megapixels"):
        load_image(png_header(tmp_path / "huge.png", 20_000, 20_000))


@pytest.mark.filterwarnings("error")
def test_two_hundred_megapixels_load_and_pillows_limit_stays(tmp_path):
    limit = Image.MAX_IMAGE_PIXELS
    Image.new("1", (16_320, 12_300)).save(tmp_path / "large.tif", compression="group4")
    assert load_image(tmp_path / "large.tif").shape == (3, 12_300, 16_320)
    assert limit == Image.MAX_IMAGE_PIXELS


def test_files_are_found_in_any_case_but_not_hidden_ones(tmp_path):
    for name in ("a.JPG", "深/b.Png", "._a.JPG", ".git/c.jpg", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "深" / "loop").symlink_to(tmp_path)
    assert find_files(tmp_path, {".jpg", ".png"}) == [tmp_path / "a.JPG", tmp_path / "深/b.Png"]


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        (
            {1: "S", 2: (33, 51, 36), 3: "W", 4: (70, 30, 0), 5: b"\x01", 6: 12},
            (-33.86, -70.5, -12),
        ),
        ({1: "N", 2: (1, 0, 0), 3: "E", 4: (2, 0, 0)}, (1, 2, None)),
        ({1: "N", 2: (0, 0, 0), 3: "E", 4: (0, 0, 0)}, None),
        ({2: (1, 0, 0)}, None),
    ],
)
def test_gps_position(tmp_path, tags, expected):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = tags
    Image.fromarray(RGB).save(tmp_path / "photo.jpg", exif=exif)
    assert gps_position(tmp_path / "photo.jpg") == expected


@pytest.mark.parametrize("name", ["deep.png", "deep.tif"])
def test_16_bit_colour_is_read_or_refused_but_never_black(tmp_path, name):
    cv2.imwrite(str(path := tmp_path / name), np.full((8, 8, 3), 200 * 257, np.uint16))
    assert load_image(path).unique().tolist() == [200]
    cv2.imwrite(str(path), np.full((8, 8, 3), 4095, np.uint16))
    with pytest.raises(InputError, match=f"{name}: it fills at most 12"):
        load_image(path)
    with pytest.raises(InputError, match="at most 12"):
        load_image(Image.open(path))


def test_a_damaged_avif_is_named(tmp_path):
    Image.effect_noise((64, 64), 50).convert("RGB").save(path := tmp_path / "spoilt.avif")
    content = path.read_bytes()
    start = content.index(b"mdat") + 4
    path.write_bytes(content[:start] + b"\xff" * 30 + content[start + 30 :])
    with pytest.raises(InputError, match=r"spoilt\.avif"):
        load_image(path)
