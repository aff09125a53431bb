import shutil

import pytest
from helpers import SHARED, VISDRONE, needs_shared
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from yolo4sod import InputError, read_dataset


def read_rows(folder, text):
    for name in ("Images", "annotations"):
        (folder / name).mkdir(exist_ok=True)
    Image.new("RGB", (200, 100)).save(folder / "Images" / "a.JPG")
    (folder / "annotations" / "a.txt").write_bytes(text.encode())
    return read_dataset(folder)


ROWS = st.lists(
    st.tuples(*[st.integers(0, 50)] * 2, *[st.integers(1, 50)] * 2, st.integers(1, 10)), unique=True
)


@given(
    rows=ROWS,
    separator=st.sampled_from([",", ", ", ";", "\t", " "]),
    ending=st.sampled_from(["\n", "\r\n", ",\n", "\n\n", "\r"]),
    start=st.sampled_from(["", "\ufeff", "\n"]),
)
def test_a_file_reads_the_same_however_it_was_saved(
    tmp_path_factory, rows, separator, ending, start
):
    lines = [separator.join(map(str, [*box, 1, category, 0, 0])) for *box, category in rows]
    (sample,) = read_rows(tmp_path_factory.mktemp("set"), start + ending.join(lines)).samples
    assert sample.boxes.tolist() == [[x, y, x + w, y + h] for x, y, w, h, _ in rows]
    assert sample.labels.tolist() == [row[4] - 1 for row in rows]


def test_faults_are_mended_and_counted(tmp_path):
    rows = ["1,2,3,4,1,4,0,0"] * 2 + ["5,5,9,0,1,4,0,0", "190,90,20,20,1,1,0,0"]
    dataset = read_rows(tmp_path, "\n".join([*rows, "0,0,8,8,0,0,0,0", "9,9,9,9,0,11,0,0"]))
    assert dataset.samples[0].boxes.tolist() == [[1, 2, 4, 6], [190, 90, 200, 100]]
    assert dataset.samples[0].ignored_regions.tolist() == [[0, 0, 8, 8]]
    assert list(dataset.mended.values()) == [1, 1, 1]


@pytest.mark.parametrize(
    "row",
    ["1,2,3", "1.012;2;3;4;1;4;0;0", "1,2,x,4,1,4,0,0", "1,2,nan,4,1,4,0,0", "1,2,3,4,1,12,0,0"],
)
def test_a_malformed_row_names_its_file_and_line(tmp_path, row):
    with pytest.raises(InputError, match=r"a\.txt, line 2"):
        read_rows(tmp_path, f"1,2,3,4,1,4,0,0\n{row}")


def test_a_missing_annotation_file_is_not_taken_for_an_empty_image(tmp_path):
    read_rows(tmp_path, "")
    Image.new("RGB", (9, 9)).save(tmp_path / "Images" / "b.png")
    with pytest.raises(InputError, match="no annotation file"):
        read_dataset(tmp_path)


@needs_shared
def test_the_real_validation_images():
    assert read_dataset(VISDRONE, "val").summary() == "137 images with 10,122 objects"


@needs_shared
def test_the_official_sets_odd_files(tmp_path):
    shutil.copytree(SHARED / "data" / "odd-annotations", tmp_path / "annotations")
    (tmp_path / "images").mkdir()
    for file in (tmp_path / "annotations").iterdir():
        Image.new("L", (2000, 1500)).save(tmp_path / "images" / f"{file.stem}.jpg")
    dataset = read_dataset(tmp_path)
    assert all(len(sample.labels) for sample in dataset.samples)
    assert all((s.boxes[:, 2:] > s.boxes[:, :2]).all() for s in dataset.samples)
