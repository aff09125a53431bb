"""Writes the same labelled images as each labelling tool would."""

import json
from typing import NamedTuple

from PIL import Image


class Scene(NamedTuple):
    name: str
    split: str
    image: Image.Image
    objects: list  # of (class name, x1, y1, x2, y2)


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(path, exif=content.getexif(), compress_level=1)
    else:
        path.write_bytes(content.encode())


def yolo_rows(scene, names):
    w, h = scene.image.size
    return "".join(
        f"{names.index(name)} {(x1 + x2) / 2 / w:.6f} {(y1 + y2) / 2 / h:.6f} "
        f"{(x2 - x1) / w:.6f} {(y2 - y1) / h:.6f}\n"
        for name, x1, y1, x2, y2 in scene.objects
    )


def voc_xml(scene, size=None):
    objects = "".join(
        f"<object><name>{name}</name><difficult>0</difficult>\n<bndbox><xmin>{x1}</xmin>"
        f"<ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, x1, y1, x2, y2 in scene.objects
    )
    size = "<size><width>{}</width><height>{}</height></size>".format(*size or scene.image.size)
    return f'<?xml version="1.0"?>\n<annotation>{size}\n{objects}</annotation>'


def coco_json(scenes, names, parent=None):
    ids = {name: 7 * n + 3 for n, name in enumerate(names)}
    categories = [{"id": ids[n], "name": n, "supercategory": parent} for n in reversed(names)]
    images = [
        {
            "id": 99 - n,
            "file_name": f"{s.name}.png",
            "width": s.image.width,
            "height": s.image.height,
        }
        for n, s in enumerate(scenes)
    ]
    annotations = [
        {"id": 0, "image_id": 99 - n, "category_id": ids[name], "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for n, scene in enumerate(scenes)
        for name, x1, y1, x2, y2 in scene.objects
    ]
    categories += [{"id": 0, "name": parent, "supercategory": "none"}] if parent else []
    return json.dumps({"images": images, "categories": categories, "annotations": annotations})


def visdrone(root, scenes, names):
    for s in scenes:
        rows = (
            f"{x1},{y1},{x2 - x1},{y2 - y1},1,{names.index(name) + 1},0,0\n"
            for name, x1, y1, x2, y2 in s.objects
        )
        save(root / f"VisDrone2019-DET-{s.split}/images/{s.name}.png", s.image)
        save(root / f"VisDrone2019-DET-{s.split}/annotations/{s.name}.txt", "".join(rows))
    return root


def yolo_folders(root, scenes, names):
    for s in scenes:
        save(root / f"images/{s.split}/{s.name}.png", s.image)
        if s.objects:
            save(root / f"labels/{s.split}/{s.name}.txt", yolo_rows(s, names))
    save(root / "classes.txt", "\n".join(names))
    return root


def ultralytics(root, scenes, names):
    (yolo_folders(root, scenes, names) / "classes.txt").unlink()
    listed = "".join(f"  {n}: {name}\n" for n, name in enumerate(names))
    text = f"path: C:\\sets\\mine\ntrain: images/train\nval: images/val\ntest:\nnames:\n{listed}"
    save(root / "mine.yml", text)
    return root / "mine.yml"


def roboflow_yolo(root, scenes, names):
    for s in scenes:
        folder = root / s.split.replace("val", "valid")
        save(folder / f"images/{s.name}.png", s.image)
        save(folder / f"labels/{s.name}.txt", yolo_rows(s, names))
    folders = "train: ../train/images\nval: ../valid/images\ntest: ../test/images"
    save(root / "data.yaml", f"{folders}\n\nnc: {len(names)}\nnames: {list(names)}")
    save(root / "README.roboflow.txt", "Exported today")
    return root


def cvat_darknet(root, scenes, names):
    for s in scenes:
        folder = root / f"obj_{s.split.replace('val', 'valid')}_data"
        save(folder / f"{s.name}.png", s.image)
        save(folder / f"{s.name}.txt", yolo_rows(s, names))
    save(root / "obj.names", "\r\n".join([*names, ""]))
    save(root / "train.txt", "data/obj_train_data/a.png")
    return root


def cvat_ultralytics(root, scenes, names):
    (yolo_folders(root, scenes, names) / "classes.txt").unlink()
    for split in ("train", "val"):
        lines = (f"data/images/{split}/{s.name}.png\n" for s in scenes if s.split == split)
        save(root / f"{split}.txt", "".join(lines))
    save(
        root / "data.yaml", f"Train: train.txt\nValidation: val.txt\npath: .\nnames: {list(names)}"
    )
    return root


def coco(root, scenes, names):
    for split in ("train", "val"):
        own = [s for s in scenes if s.split == split]
        save(root / f"annotations/instances_{split}2017.json", coco_json(own, names))
        for s in own:
            save(root / f"{split}2017/{s.name}.png", s.image)
    return root


def roboflow_coco(root, scenes, names):
    for split, folder in (("train", "train"), ("val", "valid")):
        own = [s for s in scenes if s.split == split]
        save(root / folder / "_annotations.coco.json", coco_json(own, names, parent="things"))
        for s in own:
            save(root / folder / f"{s.name}.png", s.image)
    return root


def pascal_voc(root, scenes, names):
    for s in scenes:
        save(root / f"VOC2012/JPEGImages/{s.split}{s.name}.png", s.image)
        save(root / f"VOC2012/SegmentationClass/{s.split}{s.name}.png", s.image)
        save(root / f"VOC2012/Annotations/{s.split}{s.name}.xml", voc_xml(s))
    for split in ("train", "val"):
        listed = "".join(f"{split}{s.name}\n" for s in scenes if s.split == split)
        save(root / f"VOC2012/ImageSets/Main/{split}.txt", listed)
    save(root / "VOC2012/ImageSets/Main/car_val.txt", "traina -1")
    return root


def label_img(root, scenes, names):
    for s in scenes:
        save(root / s.split / f"{s.name}.png", s.image)
        if s.objects:
            save(root / s.split / f"{s.name}.XML", voc_xml(s))
    return root


TOOLS = [
    *(visdrone, yolo_folders, ultralytics, roboflow_yolo, cvat_darknet, cvat_ultralytics),
    *(coco, roboflow_coco, pascal_voc, label_img),
]
