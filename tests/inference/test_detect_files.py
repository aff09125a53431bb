import csv
import json
import resource
from contextlib import contextmanager

import pytest
from helpers import red_box_predictor, red_boxes_on_black
from PIL import ExifTags, Image
from pycocotools.coco import COCO

from yolo4sod import InputError, detect_files, read_dataset
from yolo4sod.inference.formats import FORMATS

pytestmark = pytest.mark.usefixtures("two_threads")

PREDICTOR = red_box_predictor(size=200)


def photo(path, boxes=((20, 10, 60, 30),)):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (46, 30, 0), 3: "W", 4: (92, 15, 0)}
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(red_boxes_on_black(200, 100, boxes)).save(path, "PNG", exif=exif)
    return path


def run(sources, out, **options):
    return detect_files(PREDICTOR, sources, out, progress=False, **options)


def table(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


@pytest.fixture
def written(tmp_path):
    def write(format):
        run(photo(tmp_path / "images" / "0007.png"), tmp_path / "annotations", format=format)
        return tmp_path / "annotations"

    return write


def test_json_and_picture(written):
    out = written("json")
    result = json.loads((out / "0007.json").read_text())
    assert result["gps"] == {"latitude": 46.5, "longitude": -92.25, "altitude": None}
    assert [found["box"] for found in result["detections"]] == [[20, 10, 60, 30]]
    assert Image.open(out / "0007.jpg").size == (result["width"], result["height"]) == (200, 100)
    assert table(out / "counts.csv")[0]["0"] == "1"


def test_coco_results_load_in_pycocotools(written):
    truth = COCO()
    truth.dataset = {"info": {}, "images": [{"id": 7}], "categories": [{"id": 1}]}
    truth.createIndex()
    (result,) = truth.loadRes(str(written("coco") / "detections.json")).anns.values()
    assert (result["bbox"], result["category_id"]) == ([20, 10, 40, 20], 1)


def test_csv(written):
    (row,) = table(written("csv") / "detections.csv")
    assert [float(row[k]) for k in ("longitude", "x1", "y1", "x2", "y2")] == [
        -92.25,
        20,
        10,
        60,
        30,
    ]


def test_yolo(written):
    assert (written("yolo") / "0007.txt").read_text() == "0 0.200000 0.200000 0.200000 0.200000\n"


def test_no_picture_with_boxes_on_it_passes_for_the_image_of_yolo_labels(written):
    out = written("yolo")
    assert list(out.rglob("*.jpg")) == [out / "pictures" / "0007.jpg"]


def test_visdrone(written):
    (sample,) = read_dataset(written("visdrone").parent).samples
    assert (sample.boxes.tolist(), sample.labels.tolist()) == ([[20, 10, 60, 30]], [0])


def test_geojson(written):
    (feature,) = json.loads((written("geojson") / "detections.geojson").read_text())["features"]
    assert feature["geometry"] == {"type": "Point", "coordinates": [-92.25, 46.5]}


def test_no_two_files_share_a_result(tmp_path):
    names = ["a/x.JPG", "b/x.JPG", "b/X.png", "b/x.JPG.png", "飞行/照片 1.png", "detections.png"]
    for count, name in enumerate(names, start=1):
        photo(tmp_path / "in" / name, [(20 * n, 0, 20 * n + 9, 9) for n in range(count)])
    assert run([tmp_path / "in", tmp_path / "in" / "a"], tmp_path / "out").finished == 6
    results = [json.loads(file.read_text()) for file in (tmp_path / "out").rglob("*.json")]
    found = {result["file"]: len(result["detections"]) for result in results}
    assert found == {name: n for n, name in enumerate(names, start=1)}


def test_broken_files_are_reported_and_the_rest_finished(tmp_path):
    photo(tmp_path / "in" / "z.png")
    broken = [tmp_path / "in" / name for name in ("a.jpg", "b.mp4", "c.tif")]
    for path in broken:
        path.write_bytes(b"II*\0" + bytes(range(40)))
    summary = run(tmp_path / "in", tmp_path / "out")
    assert summary.finished == 1
    assert all(str(path) in summary.failures[path] for path in broken)


def test_an_interrupted_run_leaves_whole_files(tmp_path, monkeypatch):
    def interrupt_at_b(path):
        if path.stem == "b":
            raise KeyboardInterrupt

    monkeypatch.setattr("yolo4sod.inference.detect_files.gps_position", interrupt_at_b)
    with pytest.raises(KeyboardInterrupt):
        run([photo(tmp_path / f"{name}.png") for name in "abc"], tmp_path / "out", format="coco")
    results = json.loads((tmp_path / "out" / "detections.json").read_text())
    assert [result["image_id"] for result in results] == ["a"]


@pytest.mark.parametrize("name", ["a.jpg", "a.txt"])
def test_a_users_files_are_never_replaced(tmp_path, name):
    source = photo(tmp_path / ("a.jpg" if name == "a.jpg" else "a.png"))
    (tmp_path / "a.txt").write_text("my labels")
    before = (tmp_path / name).read_bytes()
    with pytest.raises(FileExistsError, match=name):
        run(source, tmp_path, format="visdrone")
    assert (tmp_path / name).read_bytes() == before


def test_a_second_run_replaces_its_results_and_does_not_read_them(tmp_path):
    photo(tmp_path / "a.png")
    assert [run(tmp_path, tmp_path / "out").finished for _ in range(2)] == [1, 1]
    with pytest.raises(FileExistsError, match="is an input"):
        run(tmp_path / "out" / "a.jpg", tmp_path / "out")


def test_a_folder_of_results_can_hold_a_users_photos_too(tmp_path):
    run(photo(tmp_path / "a.png"), tmp_path / "out")
    mine = photo(tmp_path / "out" / "b.jpg")
    assert run(tmp_path / "out", tmp_path / "elsewhere").finished == 1
    with pytest.raises(FileExistsError, match="is not a result"):
        run(photo(tmp_path / "b.png"), tmp_path / "out")
    assert Image.open(mine).format == "PNG"


def test_another_flight_or_a_failed_run_replaces_nothing(tmp_path):
    run(photo(tmp_path / "monday" / "DJI_0001.png"), tmp_path / "out")
    before = {file: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    with pytest.raises(FileExistsError, match="is the result of another input"):
        run(photo(tmp_path / "friday" / "DJI_0001.png"), tmp_path / "out")
    (tmp_path / "empty.jpg").touch()
    assert run(tmp_path / "empty.jpg", tmp_path / "out").failures
    assert {file: file.read_bytes() for file in (tmp_path / "out").iterdir()} == before


@pytest.mark.parametrize("format", FORMATS)
def test_no_result_file_holds_an_absolute_path(tmp_path, format):
    photo(tmp_path / "alice" / "flight" / "north" / "a.png")
    run(tmp_path / "alice" / "flight", tmp_path / "out", format=format)
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert [path.name for path in files if b"alice" in path.read_bytes()] == []
    assert table(tmp_path / "out" / "counts.csv")[0]["file"] == "north/a.png"


def test_a_manifest_with_absolute_paths_is_still_read(tmp_path):
    run(source := photo(tmp_path / "a.png"), tmp_path / "out", pictures=False)
    entries = [["a.json", str(source.resolve())], ["counts.csv", None]]
    (tmp_path / "out" / ".yolo4sod").write_text("".join(f"{json.dumps(e)}\n" for e in entries))
    assert run(source, tmp_path / "out", pictures=False).finished == 1


def test_linked_folders_are_read_and_other_files_counted(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "card").symlink_to(photo(tmp_path / "card" / "a.png").parent)
    (tmp_path / "in" / "b.HEIC").touch()
    summary = run(tmp_path / "in", tmp_path / "out")
    assert (summary.finished, summary.skipped) == (1, {tmp_path / "in" / "b.HEIC"})


def test_a_file_name_never_becomes_a_formula(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photo(tmp_path / '=SUM(1,"2").png')
    run(".", "out", format="csv")
    assert table(tmp_path / "out" / "detections.csv")[0]["file"] == '\'=SUM(1,"2").png'


def test_nothing_to_look_at(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        run(tmp_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@contextmanager
def files_of_at_most(size):
    """Fails a write as a full disk does: in the middle."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("format", ["coco", "csv"])
def test_a_full_disk_leaves_whole_files_and_names_the_one_that_did_not_fit(tmp_path, format):
    boxes = [(10 * n, 10, 10 * n + 6, 30) for n in range(6)]
    for n in range(12):
        Image.fromarray(red_boxes_on_black(64, 64, boxes)).save(tmp_path / f"{n}.png")
    predictor, out = red_box_predictor(size=64), tmp_path / "out"
    with pytest.raises(OSError, match=r"too large.*detections\."), files_of_at_most(2000):
        detect_files(predictor, tmp_path, out, format=format, pictures=False, progress=False)
    (path,) = out.glob("detections.*")
    text = path.read_text()
    objects = json.loads(text) if format == "coco" else text.splitlines()[1:]
    assert len(objects) == 6 * len((out / "counts.csv").read_text().splitlines()[1:]) > 0
    assert text.endswith("\n")
