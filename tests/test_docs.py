import doctest
import importlib
import inspect
import pkgutil
import re
import runpy
import sys
from pathlib import Path

import av
import pytest
import torch
from helpers import PROJECT, code_blocks, parametrize_pages
from hub_server import TOKEN

import yolo4sod


@pytest.fixture
def example(street, tmp_path, monkeypatch, capsys):
    """Runs an example in a folder with a photo, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    street.image.save("photo.jpg")

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(PROJECT / "examples" / name, run_name="__main__")
        return capsys.readouterr().out

    return run


@parametrize_pages("python")
def test_a_pages_python_runs_and_its_links_lead_somewhere(
    page, example, hub, monkeypatch, drawn_data, traced_once
):
    Path("my-data").symlink_to(drawn_data)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    exec(code_blocks(page, "python"), {})
    text = page.read_text(encoding="utf-8")
    links = re.findall(r"\]\((?!https)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_lists_each_public_name_with_arguments_that_it_has():
    tables = (PROJECT / "docs" / "reference.md").read_text().split("## ")[2]
    first_cells = "".join(re.findall(r"^\| (`.*?) \|", tables, re.MULTILINE))
    listed = dict(re.findall(r"`(\w+)(.*?)`", first_cells))
    assert sorted(listed) == yolo4sod.__all__
    for name, arguments in listed.items():
        for argument in re.findall(r"\w+", arguments):
            assert argument in inspect.signature(getattr(yolo4sod, name)).parameters, name


def test_docstring_examples():
    modules = pkgutil.walk_packages(yolo4sod.__path__, "yolo4sod.")
    results = [
        doctest.testmod(importlib.import_module(module.name), extraglobs={"torch": torch})
        for module in modules
    ]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 10


def test_count_cars(example, street):
    count = int(example("count_cars.py", "photo.jpg").split()[1])
    assert count == pytest.approx(street.counts()["car"], abs=2)


def test_the_ablation_has_a_row_a_run_and_other_seeds_give_other_weights(example, drawn_data):
    rows = example("ablation.py", str(drawn_data), "runs", "1").splitlines()[2:]
    parameters = {row.split("`")[1]: int(row.split("|")[6].replace(",", "")) for row in rows}
    assert sorted(parameters, key=parameters.get) == ["v2", "ours", "v1", "v3", "v4", "yolov4"]
    weights = {path.read_bytes() for path in Path("runs").glob("*/model.safetensors")}
    assert len(weights) == len(rows) == 8


def test_score_with_torchmetrics(example):
    assert float(example("score_with_torchmetrics.py").split()[-1]) > 70


def test_the_traffic_light_scenes_read_as_s2tld_and_show_what_their_labels_say(example):
    example("traffic_light_scenes.py", "lights", "12")
    dataset = yolo4sod.read_dataset("lights")
    assert (len(dataset), dataset.mended) == (12, {})
    assert dataset.class_names == ("green", "off", "red", "wait_on", "yellow")
    for pixels, target in dataset:
        for (x1, y1, x2, y2), label in zip(target["boxes"].long(), target["labels"], strict=True):
            red, green, _ = pixels[:, y1:y2, x1:x2].int()
            if (name := dataset.class_names[label]) != "wait_on":
                assert ((green - red > 90).float().mean() > 0.05) == (name == "green")


def test_track_video_counts_each_car_once(example, street):
    pytest.importorskip("trackers", reason="it needs an OpenCV build that clashes with the tests'")
    with av.open("clip.mp4", "w") as file:
        stream = file.add_stream("libx264", 25, width=1280, height=800)
        for shift in range(6):
            frame = av.VideoFrame.from_image(street.image.rotate(0, translate=(shift, 0)))
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    count = int(re.search(r"(\d+) car", example("track_video.py", "clip.mp4"))[1])
    assert count == pytest.approx(street.counts()["car"], abs=3)
