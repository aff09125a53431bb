import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_files import (
    TOOLS,
    Scene,
    coco,
    coco_json,
    label_img,
    pascal_voc,
    save,
    ultralytics,
    voc_xml,
    yolo_rows,
)
from PIL import ExifTags, Image, ImageOps

from yolo4sod import InputError, read_dataset
from yolo4sod.data.dataset import Role
from yolo4sod.data.division import divide, save_division
from yolo4sod.data.readers.visdrone import CLASS_NAMES

BLANK = Image.new("RGB", (200, 100))
ONE = Scene("a", "val", BLANK, [("car", 10, 20, 50, 60)])
# The same name in two splits, a name with points in it, and an image without objects.
SCENES = [
    Scene("a", "train", BLANK, [("bus", 1, 2, 30, 40), ("car", 100, 0, 200, 100)]),
    Scene("b.rf.12", "train", BLANK.resize((333, 777)), [("van", 7, 701, 18, 705)]),
    ONE,
    Scene("c", "val", BLANK, []),
]


def objects_in(dataset):
    return [
        [(dataset.class_names[label], *box) for box, label, _, _ in sample.objects.tolist()]
        for sample in dataset.samples
    ]


def read_one(root, name, text, image=BLANK):
    save(root / "a.png", image)
    save(root / name, text)
    return read_dataset(root)


@pytest.mark.parametrize("tool", TOOLS, ids=lambda tool: tool.__name__)
def test_each_tools_files_give_the_labels_that_went_in(tool, tmp_path):
    path = tool(tmp_path, SCENES, CLASS_NAMES)
    before = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}
    assert objects_in(read_dataset(path, "train")) == [s.objects for s in SCENES[:2]]
    assert objects_in(read_dataset(path, None)) == [s.objects for s in SCENES[2:]]
    assert set(read_dataset(path).class_names) <= set(CLASS_NAMES)
    assert len(read_dataset(path)) == 4
    assert before == {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}


def test_a_coco_file_finds_its_images_beside_its_folder(tmp_path):
    coco(tmp_path, SCENES, CLASS_NAMES)
    dataset = read_dataset(tmp_path / "annotations" / "instances_val2017.json")
    assert [sample.path.parent.name for sample in dataset.samples] == ["val2017"] * 2


def test_s2tld_as_it_unpacks(tmp_path):
    folders = [
        "S2TLD\uff081080x1920\uff09",
        *(f"S2TLD\uff08720x1280\uff09/normal_{n}" for n in "12"),
    ]
    for folder, name in zip(folders, ("red", "off", "Red"), strict=True):
        save(tmp_path / folder / "JPEGImages/000001.jpg", BLANK)
        scene = ONE._replace(objects=[(name, 1, 2, 3, 4)])
        save(tmp_path / folder / "Annotations/000001.xml", voc_xml(scene))
    assert [rows[0][0] for rows in objects_in(read_dataset(tmp_path, None))] == [
        "red",
        "off",
        "red",
    ]


def test_yaml_keeps_off_and_numbers_as_names(tmp_path):
    names = ("car", "off", "no", "010", "bus", "van")
    assert read_dataset(ultralytics(tmp_path, SCENES, names)).class_names == names


BOXES = st.lists(
    st.tuples(st.integers(0, 99), st.integers(0, 49), st.integers(100, 200), st.integers(50, 100)),
    unique=True,
)


@given(
    boxes=BOXES,
    marks=st.sampled_from([" .", "\t.", ",.", ";.", " ,", ";,"]),
    ending=st.sampled_from(["\n", "\r\n", " \n\n"]),
    start=st.sampled_from(["", "\ufeff", "\n"]),
)
def test_yolo_rows_read_the_same_however_they_were_saved(
    tmp_path_factory, boxes, marks, ending, start
):
    scene = ONE._replace(objects=[("0", *box) for box in boxes])
    text = yolo_rows(scene, ["0"]).translate(str.maketrans(" .", marks)).replace("\n", ending)
    assert objects_in(read_one(tmp_path_factory.mktemp("set"), "a.txt", start + text)) == [
        scene.objects
    ]


@given(boxes=BOXES, start=st.sampled_from(["", "\ufeff", "\r\n\r\n"]), upper=st.booleans())
def test_xml_reads_the_same_however_it_was_saved(tmp_path_factory, boxes, start, upper):
    scene = ONE._replace(objects=[("7", *box) for box in boxes])
    head, body = voc_xml(scene).split("\n", 1)
    text = start + head + (body.upper() if upper else body)
    assert objects_in(read_one(tmp_path_factory.mktemp("set"), "a.xml", text)) == [scene.objects]


def test_a_yolo_outline_gives_its_box(tmp_path):
    assert objects_in(read_one(tmp_path, "a.txt", "1 .1 .2 .5 .1 .3 .9")) == [
        [("1", 20, 10, 100, 90)]
    ]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", "\n0 .5 .5 .1", r"a\.txt, line 2: expected class"),
        ("a.txt", "0 50 50 10 10", r"line 1: expected shares"),
        ("a.txt", "car .5 .5 .1 .1", "line 1"),
        ("a.txt", "#N/A .5 .5 .1 .1", "line 1"),
        ("a.txt", "-1 .5 .5 .1 .1", "class -1"),
        ("a.xml", voc_xml(ONE).replace(">50<", ">5o<"), r"a\.xml, line 4: .*xmax"),
        ("a.xml", voc_xml(ONE).replace("car", ""), "line 3: the object has no name"),
        ("a.xml", voc_xml(ONE)[:-30], "line 4: not valid XML"),
        ("a.xml", voc_xml(ONE, (640, 480)), "640 x 480"),
        ("a.json", coco_json([ONE], ["car"])[:-5], r"a\.json, line 1: not valid JSON"),
        (
            "a.json",
            coco_json([ONE], ["car"]).replace("bbox", "box"),
            "annotation 1: it lacks 'bbox'",
        ),
        ("a.json", coco_json([ONE], ["car"]).replace('y_id": 3', 'y_id": 4'), "no category 4"),
        ("a.json", coco_json([ONE], ["car"]).replace('e_id": 99', 'e_id": 4'), "the image 4"),
        ("a.json", coco_json([ONE], ["car"]).replace("a.png", "b.png"), r"b\.png"),
        ("data.yaml", "names: [a\ntrain: .", "not valid YAML"),
        ("data.yaml", "names: [a]\ntrain: gone", "cannot find gone"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_named_with_its_place(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read_one(tmp_path, name, text)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("labelled_upright", [True, False])
def test_labels_follow_the_exif_orientation(tmp_path, orientation, labelled_upright):
    stored = BLANK.copy()
    stored.paste("white", (10, 20, 50, 60))
    stored.getexif()[ExifTags.Base.Orientation] = orientation
    upright = ImageOps.exif_transpose(stored)
    seen = upright if labelled_upright else stored
    text = voc_xml(Scene("a", "", seen, [("car", *seen.getbbox())]))
    pixels, target = read_one(tmp_path, "a.xml", text, stored)[0]
    assert np.array_equal(pixels.permute(1, 2, 0), upright)
    assert target["boxes"].tolist() == [list(upright.getbbox())]


def test_labels_of_an_image_that_was_resized_are_scaled(tmp_path):
    dataset = read_one(tmp_path, "a.xml", voc_xml(ONE, (400, 200)))
    assert objects_in(dataset) == [[("car", 5, 10, 25, 30)]]
    assert "scaled" in dataset.summary()


def test_crowds_are_regions_and_difficult_objects_are_marked(tmp_path):
    crowd = coco_json([ONE], ["car"]).replace('"bbox"', '"iscrowd": 1, "bbox"')
    (sample,) = read_one(tmp_path / "coco", "a.json", crowd).samples
    assert (len(sample.boxes), sample.ignored_regions.tolist()) == (0, [[10, 20, 50, 60]])
    (sample,) = read_one(tmp_path / "voc", "a.xml", voc_xml(ONE).replace("t>0", "t>1")).samples
    assert sample.objects["role"].tolist() == [Role.DIFFICULT]


def test_files_without_a_partner_are_counted(tmp_path):
    save(tmp_path / "b.png", BLANK)
    save(tmp_path / "c.txt", "")
    save(tmp_path / "results" / "d.png", BLANK)
    dataset = read_one(tmp_path, "a.txt", "0 .5 .5 .1 .1")
    assert (len(dataset), list(dataset.mended.values())) == (2, [1, 1, 1])


def test_a_set_without_a_split_is_divided_the_same_way_wherever_it_lies(tmp_path):
    for n in range(30):
        save(tmp_path / "set" / "images" / f"{n}.png", BLANK)
        save(tmp_path / "set" / "labels" / f"{n}.txt", "0 .5 .5 .1 .1")
    save_division(divide(read_dataset(tmp_path / "set"), "7:2:1"), tmp_path)
    saved = json.loads((tmp_path / "split.json").read_text())
    assert [len(saved[name]) for name in ("train", "val", "test")] == [21, 6, 3]
    assert len({name for names in saved.values() for name in names}) == 30

    moved = (tmp_path / "set").rename(tmp_path / "moved")

    def names(split, **options):
        return [s.path.name for s in read_dataset(moved, split, **options).samples]

    assert len(names(None)) == 30
    assert names("val") == saved["val"]
    assert names("test", run=tmp_path) == saved["test"]
    with pytest.raises(InputError, match="no test split"):
        names("test")


def test_a_folder_named_as_both_splits_is_never_validated_on_its_training_images(tmp_path):
    ultralytics(tmp_path, SCENES, CLASS_NAMES)
    save(tmp_path / "mine.yml", f"train: images\nval: images\nnames: {list(CLASS_NAMES)}")
    train, val = ({s.path for s in read_dataset(tmp_path, n).samples} for n in ("train", "val"))
    assert (len(train), len(val), len(train | val)) == (3, 1, 4)


def paths(*arguments):
    return {sample.path for sample in read_dataset(*arguments).samples}


MANY = [ONE._replace(name=str(n), split="") for n in range(10)]


def write_coco_lists(root, **lists):
    for scene in MANY:
        save(root / "images" / f"{scene.name}.png", BLANK)
    for name, scenes in lists.items():
        save(root / "annotations" / f"{name}.json", coco_json(scenes, ["car"]))


@pytest.mark.parametrize("more", [{}, {"train": MANY[3:]}])
def test_a_coco_file_of_all_images_never_leaks_the_validation_ones(tmp_path, more):
    write_coco_lists(tmp_path, trainval=MANY, val=MANY[:3], **more)
    assert [len(paths(tmp_path, split)) for split in ("train", "val", "all")] == [7, 3, 10]


def test_a_folder_and_its_coco_file_are_divided_alike(tmp_path):
    write_coco_lists(tmp_path, default=MANY)
    assert paths(tmp_path, "val") == paths(tmp_path / "annotations" / "default.json", "val")


def test_a_path_that_is_the_split_asked_for_is_read_whole(tmp_path):
    write_coco_lists(tmp_path, instances_val2017=MANY)
    assert len(paths(tmp_path / "annotations" / "instances_val2017.json", "val")) == 10
    assert len(paths(label_img(tmp_path / "my-val", MANY, ()), "val")) == 10


def test_a_validation_split_that_is_broken_is_never_replaced(tmp_path):
    described = ultralytics(tmp_path / "yolo", SCENES, CLASS_NAMES)
    (tmp_path / "yolo/labels/val").rename(tmp_path / "yolo/labels/valid")
    with pytest.raises(InputError, match="none of its val images"):
        read_dataset(described)
    listed = pascal_voc(tmp_path / "voc", SCENES, ()) / "VOC2012/ImageSets/Main/val.txt"
    save(listed, "JPEGImages/vala.png")
    assert [path.name for path in paths(tmp_path / "voc", "val")] == ["vala.png"]
    save(listed, "gone")
    with pytest.raises(InputError, match="lists no image"):
        read_dataset(tmp_path / "voc")


@pytest.mark.parametrize("folder", ["labels", "annotations"])
def test_one_stray_xml_file_does_not_hide_the_yolo_labels(tmp_path, folder):
    for scene in MANY:
        save(tmp_path / "images" / f"{scene.name}.png", BLANK)
        save(tmp_path / folder / f"{scene.name}.txt", yolo_rows(scene, ["car"]))
    save(tmp_path / folder / "0.xml", voc_xml(ONE))
    assert read_dataset(tmp_path).summary() == "10 images with 10 objects"


def test_key_points_are_no_outline_in_one_split_of_a_described_set(tmp_path):
    save(tmp_path / "data.yaml", "names: [car]\nkpt_shape: [1, 2]\ntrain: /content/set/train")
    assert objects_in(read_one(tmp_path / "train", "a.txt", "0 .5 .5 .2 .2 .1 .1")) == [
        [("car", 80, 40, 120, 60)]
    ]
    assert len(read_dataset(tmp_path)) == 1


def test_a_box_that_cvat_rotated(tmp_path):
    scene = ONE._replace(objects=[("car", 50, 40, 90, 60)])
    coco_text = coco_json([scene], ["car"]).replace(
        '"bbox"', '"attributes": {"rotation": 90}, "bbox"'
    )
    turn = "<attributes><attribute><name>rotation</name><value>270</value></attribute></attributes>"
    for name, text in (
        ("a.json", coco_text),
        ("a.xml", voc_xml(scene).replace("<bnd", turn + "<bnd")),
    ):
        assert read_one(tmp_path / name, name, text).samples[0].boxes.tolist() == [[60, 30, 80, 70]]


def test_a_blank_voc_file_is_counted_but_one_without_objects_is_no_fault(tmp_path):
    for name, text in (("blank", "\n"), ("negative", "<annotation/>")):
        Image.new("L", (9, 9)).save(tmp_path / f"{name}.png")
        (tmp_path / f"{name}.xml").write_text(text)
    assert read_dataset(tmp_path).mended == {"blank label files, taken as empty": 1}


@pytest.mark.parametrize("name", ["DontCare", "dontcare"])
def test_a_voc_dontcare_box_is_an_ignored_region(tmp_path, name):
    scene = Scene("a", "val", BLANK, [("van", 1, 2, 9, 9), (name, 20, 20, 40, 50), *ONE.objects])
    dataset = read_one(tmp_path, "a.xml", voc_xml(scene))
    assert dataset.class_names == ("car", "van")
    assert objects_in(dataset) == [[scene.objects[0], *ONE.objects]]
    assert dataset.samples[0].ignored_regions.tolist() == [[20, 20, 40, 50]]
