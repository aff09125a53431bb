"""Runs the shell blocks of the docs. Only the sizes of the jobs are changed."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import av
import pytest
import rasterio
import torch
from helpers import PAGES, PROJECT, TWO_PROCESSES, code_blocks, parametrize_pages
from hub_server import TOKEN

from yolo4sod import detect_files, save_detector
from yolo4sod.cli.main import main
from yolo4sod.data.images import load_image

SHORTENED = {
    r"--(hours|epochs) \S+": "--steps 2",
    r"--steps \d{3,}": "--steps 4",
    r"--out runs/ours-\d": r"\g<0> --width 0.125",
    r"(?<=VisDrone ablation)$": " 1",
    r"(?<=scenes.py lights)$": " 10",
    r"(yolo4sod train (?!.*(--resume|--extend)).*)": r"\1 --set crop_size=64 --validations 0",
    r"(yolo4sod train (?!.*(--resume|--steps)).*)": r"\1 --steps 2",
}


def commands(page):
    lines = code_blocks(page, "sh").replace("\\\n", "").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


@pytest.fixture
def users_folder(tmp_path, monkeypatch, street, drawn_data, predictor):
    """The files that the pages take a reader to have."""
    monkeypatch.chdir(tmp_path)
    for name in ("my-data", "VisDrone"):
        Path(name).symlink_to(drawn_data)
    Path("examples").symlink_to(PROJECT / "examples")
    Path("flight").mkdir()
    for name in ("photo.jpg", "a.jpg", "b.jpg", "north field.jpg", "flight/1.jpg", "flight/2.jpg"):
        street.image.save(name)
    Path("my-photos").symlink_to("flight")
    with av.open("clip.mp4", "w") as file:
        stream = file.add_stream("libx264", 25, width=320, height=200)
        file.mux(stream.encode(av.VideoFrame.from_image(street.image)) + stream.encode())
    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(0.08, 0, 5e5, 0, -0.08, 5e6)}
    with rasterio.open(
        "orthomosaic.tif", "w", "GTiff", *street.image.size, 3, dtype="uint8", **place
    ) as file:
        file.write(load_image(street.image).numpy())
    photos = drawn_data / "VisDrone2019-DET-val"
    detect_files(predictor, photos, "earlier", format="coco", pictures=False, progress=False)
    shutil.copy("earlier/detections.json", "results.json")


def run(line, monkeypatch):
    for pattern, replacement in SHORTENED.items():
        line = re.sub(pattern, replacement, line)
    program, *arguments = shlex.split(line)
    if program == "torchrun":
        assert arguments[:2] == ["--nproc-per-node", "2"]
        subprocess.run([*TWO_PROCESSES, *arguments[2:]], check=True)
    elif program == "python":
        monkeypatch.setattr(sys, "argv", arguments)
        runpy.run_path(arguments[0], run_name="__main__")
    else:
        assert program == "yolo4sod"
        monkeypatch.setattr(sys, "argv", [program, *arguments])
        with pytest.raises(SystemExit) as stopped:
            main()
        assert stopped.value.code == 0, line


@pytest.mark.usefixtures("users_folder", "hub", "traced_once")
@parametrize_pages("sh", filter(commands, PAGES))
def test_a_pages_commands_run(page, monkeypatch, nano):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    if "--out runs/first" not in page.read_text(encoding="utf-8"):
        save_detector(nano, "runs/first/model.safetensors")
    for line in commands(page):
        if not line.startswith(("python3 -m venv", "bash benchmarks/gpu.sh")):  # these are below
            run(line, monkeypatch)


def test_ci_runs_the_readmes_commands_that_install():
    installing = [line for line in commands(PROJECT / "README.md") if "-m venv" in line]
    script = (PROJECT / ".ci" / "run").read_text()
    assert [line.split("/")[-1] for line in installing] == ["yolo4sod demo", "pytest"]
    assert 'yolo4sod" demo' in script
    assert installing[1] in script


@pytest.mark.skipif(torch.cuda.is_available(), reason="it would run these tests again")
def test_the_gpu_script_fails_without_a_gpu(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    script = PROJECT / "benchmarks" / "gpu.sh"
    finished = subprocess.run(["bash", script], capture_output=True, text=True)
    assert finished.returncode
    assert "there is no CUDA device" in finished.stderr
