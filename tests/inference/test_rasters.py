import json

import numpy as np
import pytest
import rasterio
from helpers import find_red_boxes, red_box_predictor, red_boxes_on_black
from rasterio.enums import ColorInterp
from rasterio.transform import Affine

from yolo4sod import detect_files
from yolo4sod.inference.rasters import open_raster

BOXES = [(100, 50, 160, 80), (1500, 300, 1530, 360)]
UTM = Affine(0.08, 0, 500_000, 0, -0.08, 5_000_000)
MERCATOR_METRES_A_DEGREE = 6_378_137 * np.pi / 180


def write_map(path, crs, transform, pixels=None, **options):
    pixels = red_boxes_on_black(2000, 400, BOXES) if pixels is None else pixels
    height, width, count = pixels.shape
    profile = {"crs": crs, "transform": transform, "dtype": pixels.dtype, "photometric": "RGB"}
    with rasterio.open(path, "w", "GTiff", width, height, count, **profile, **options) as file:
        file.write(pixels.transpose(2, 0, 1))
    return path


def survey(path):
    """The summary, the rings from west to east, and the shapes that the network was given."""
    predictor, shapes = red_box_predictor(), []
    predictor._outputs = lambda images: shapes.append(images.shape[1:3]) or find_red_boxes(images)
    summary = detect_files(predictor, path, path.parent / "out", progress=False)
    if summary.failures:
        return summary, None, shapes
    features = json.loads((path.parent / "out" / "map.geojson").read_text())["features"]
    return summary, np.array(sorted(f["geometry"]["coordinates"][0] for f in features)), shapes


@pytest.mark.parametrize("options", [{}, {"BIGTIFF": "YES", "tiled": True}, {"nodata": 0}])
@pytest.mark.parametrize("south_up", [False, True])
def test_polygons_lie_at_longitude_and_latitude_anticlockwise(tmp_path, options, south_up):
    step = 1e-6 if south_up else -1e-6
    path = write_map(tmp_path / "map.tif", "EPSG:4326", Affine(1e-6, 0, 10, 0, step, 50), **options)
    _, rings, _ = survey(path)
    for ring, (x1, y1, x2, y2) in zip(rings, BOXES, strict=True):
        pixels = (ring - (10, 50)) / (1e-6, step)
        assert [*pixels.min(0), *pixels.max(0)] == pytest.approx([x1, y1, x2, y2], abs=1.5)
        assert (ring[0] == ring[-1]).all()
        x, y = (ring - ring[0]).T
        assert (x[:-1] * y[1:] - x[1:] * y[:-1]).sum() > 0


def test_the_ground_resolution_sets_the_scale(tmp_path):
    """At 60 degrees north a Web Mercator metre is half a real one, so these pixels are 2 cm."""
    north = np.degrees(np.arcsinh(np.tan(np.radians(60)))) * MERCATOR_METRES_A_DEGREE
    path = write_map(tmp_path / "map.tif", "EPSG:3857", Affine(0.04, 0, 0, 0, -0.04, north))
    _, rings, shapes = survey(path)
    assert shapes == [(128, 512)]  # 100 x 500 at 8 cm, padded
    assert rings[0, :, 0].min() * MERCATOR_METRES_A_DEGREE == pytest.approx(4, abs=0.1)
    assert rings[..., 1] == pytest.approx(60, abs=1e-3)


def test_the_alpha_band_of_a_multispectral_map_hides_what_is_under_it(tmp_path):
    pixels = red_boxes_on_black(2000, 400, BOXES)
    pixels = np.concatenate([pixels, np.full_like(pixels, 255)], axis=2)
    pixels[:, 1000:, 5] = 0
    with rasterio.open(write_map(tmp_path / "map.tif", "EPSG:32632", UTM, pixels), "r+") as file:
        file.colorinterp = [*file.colorinterp[:5], ColorInterp.alpha]
    assert len(survey(tmp_path / "map.tif")[1]) == 1


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_coordinate_system_alone_does_not_place_a_map(tmp_path):
    with open_raster(write_map(tmp_path / "map.tif", "EPSG:32632", None)) as raster:
        assert not raster.located


def test_empty_areas_are_skipped_in_a_16_bit_map(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 65_536, (400, 8000, 4), np.uint16)
    pixels[:, :, 3] = 0
    pixels[:, :500] = (0, 0, 0, 65_535)
    pixels[50:80, 100:160, 0] = 65_535
    _, rings, shapes = survey(
        write_map(tmp_path / "map.tif", "EPSG:32633", UTM, pixels, alpha="YES")
    )
    assert (len(rings), len(shapes)) == (1, 2)  # one tile of each pass


def test_a_satellite_scene_is_refused(tmp_path):
    path = write_map(tmp_path / "map.tif", "EPSG:32633", Affine(10, 0, 500_000, 0, -10, 5_000_000))
    assert "a pixel covers 10 m" in survey(path)[0].failures[path]


@pytest.mark.parametrize("options", [{}, {"nbits": 12}, {"BIGTIFF": "YES", "endianness": "BIG"}])
def test_twelve_bits_in_sixteen(tmp_path, options):
    pixels = red_boxes_on_black(2000, 400, BOXES).astype(np.uint16) * 16
    assert (
        len(survey(write_map(tmp_path / "map.tif", "EPSG:32633", UTM, pixels, **options))[1]) == 2
    )


def test_local_coordinates_give_counts_but_no_polygons(tmp_path):
    path = write_map(tmp_path / "map.tif", 'LOCAL_CS["site",UNIT["metre",1]]', UTM)
    assert detect_files(red_box_predictor(), path, tmp_path / "out").counts == {"0": 2}
    assert not (tmp_path / "out" / "map.geojson").exists()


def test_coordinates_outside_their_system_are_reported(tmp_path):
    path = write_map(tmp_path / "map.tif", "EPSG:25833", Affine(0.08, 0, 33.5e6, 0, -0.08, 5e6))
    assert str(path) in survey(path)[0].failures[path]
