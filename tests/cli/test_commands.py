import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import TWO_PROCESSES
from hub_server import TOKEN
from PIL import Image

from yolo4sod import list_variants
from yolo4sod.cli.main import main
from yolo4sod.data.street import draw_street
from yolo4sod.training.run import Run
from yolo4sod.training.train_step import TrainState


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs the program in an empty folder; gives its exit code, output and error text."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["yolo4sod", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


def test_detect_sums_up_what_it_wrote(command, street, tmp_path):
    street.image.save("street.png")
    code, out, err = command("detect street.png")
    found = json.loads((tmp_path / "detections" / "street.json").read_text())["detections"]
    assert code == 0
    assert f"{sum(one['class'] == 'car' for one in found)} car" in out
    assert "100%" in err
    assert "detections-2" in command("detect street.png")[1]


def test_detect_can_count_some_classes_only(command, street, predictor):
    for name in ("a.png", "b.png"):
        street.image.save(name)
    cars = predictor(street.image).counts()["car"]
    code, out, _ = command("detect a.png b.png --classes Car,bus --format CSV --backend torch")
    assert (code, f"2 files: {2 * cars} car\nThese are sums" in out) == (0, True)
    header, first, _ = Path("detections/counts.csv").read_text().splitlines()
    assert (header.split(",")[-3:], first) == (["altitude", "car", "bus"], f"a.png,,,,,,{cars},0")
    assert "pedestrian" not in Path("detections/detections.csv").read_text()
    assert "unknown class 'cars'" in command("detect a.png --classes cars")[2]


def test_demo(command):
    code, out, _ = command("demo")
    assert code == 0
    assert "car" in out.splitlines()[1]
    assert Image.open("detections/demo.jpg").size == (1280, 800)


def test_list(command):
    out = command("list")[1]
    assert [line.split()[0] for line in out.splitlines()[1:-1]] == list_variants()
    assert "40,867,811" in out


def test_fine_tune_resume_and_evaluate(command, drawn_data):
    options = "--pretrained visdrone --steps 2 --batch-size 2 --validations 0 --set mosaic=.5"
    assert command(f"train --data {drawn_data} --out run {options}")[0] == 0
    assert command("train --out run --resume")[0] == 0
    assert command(f"train --data {drawn_data} --out run {options} --resume")[0] == 0
    code, _, err = command("train --out run --resume --steps 6 --batch-size 2")
    assert (code, "so --steps cannot apply" in err) == (1, True)
    line = f"evaluate --data {drawn_data} --model run/model.safetensors"
    scores = json.loads(command(f"{line} --json")[1])
    assert scores["classes"]["car"]["AP50"] > 50
    assert f"AP50 {scores['AP50']:.1f}, AP {scores['AP']:.1f}" in command(line)[1]


def test_inspect(command, drawn_data):
    code, out, _ = command(f"inspect {drawn_data}")
    cars = sum(draw_street(seed).counts()["car"] for seed in range(3))
    assert code == 0
    assert re.search(rf"^car +{cars} +3 ", out, re.MULTILINE)
    assert "Suggested image size" in out
    assert Image.open("inspection/samples.jpg").width > 2000


@pytest.mark.parametrize("format", ["json", "coco", "visdrone"])
def test_saved_detections_score_as_the_model_does(command, drawn_data, format):
    # Both splits hold a 0.jpg, and only the validation split's may count.
    command(f"detect {drawn_data} --format {format} --score-threshold 0.001 --no-pictures")
    saved, direct = (
        json.loads(command(f"evaluate --data {drawn_data} --json {source}")[1])
        for source in ("--detections detections", "--model ours-nano")
    )
    assert saved["AP"] == pytest.approx(direct["AP"], abs=0.2)
    assert direct["AP50"] > 50


def test_push_then_detect_from_the_hub(command, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert "hf://me/cars" in command("push me/cars --model ours-nano")[1]
    assert hub.private == {"me/cars"}
    assert command("demo --model hf://me/cars")[0] == 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("detect junk.jpg --quiet", "cannot read the image junk.jpg"),
        ("detect missing.jpg", "missing.jpg does not exist"),
        ("detect junk.jpg --model junk.jpg", "junk.jpg is damaged"),
        ("detect junk.jpg --model best", "ours-nano.visdrone, ours"),
        ("detect junk.jpg --out junk.jpg", "junk.jpg"),
        ("evaluate --data .", "is not a data set"),
        ("evaluate --data . --model ours --model ours-nano", "one --model"),
        ("detect junk.jpg --model .", ". is a folder"),
        ("train --data . --out run --variant v9", "unknown variant 'v9'"),
        ("train --data . --out run --set mosaik=1", "no setting 'mosaik'"),
        ("train --data . --out run --set mosaic=yes", "mosaic must be a number"),
        ("export --out model.pt", "ends in .onnx"),
        ("detect junk.jpg --model missing.onnx", "no file missing.onnx"),
        ("train --out run --resume", "no checkpoint file"),
    ],
)
def test_a_fault_is_one_line_and_a_failing_exit_code(command, tmp_path, line, cause):
    (tmp_path / "junk.jpg").write_text("not an image")
    code, _, err = command(line)
    assert code == 1
    assert len(err.splitlines()) == 1
    assert cause in err


def test_help_imports_no_torch():
    result = python("-X", "importtime", "-m", "yolo4sod", "--help")
    assert "detect" in result.stdout
    assert "torch" not in result.stderr


def test_the_main_job_needs_no_extra_and_a_missing_one_is_named(drawn_data, tmp_path):
    script = """
import sys
sys.modules.update(dict.fromkeys(["av", "rasterio", "supervision", "matplotlib", "tensorboard"]))
sys.modules.update(dict.fromkeys(["onnx", "onnxruntime", "onnxscript", "openvino"]))
import torch
from yolo4sod import *
Predictor(load_detector("ours-nano"), size=64)(torch.rand(3, 9, 9))
model = train(sys.argv[1], "ours-nano", sys.argv[2], steps=1, width=0.125, size=64)
for job in (
    lambda: evaluate(model, sys.argv[1], out=sys.argv[2]),
    lambda: export_onnx(model, "model.onnx"),
    lambda: Predictor(model, backend="openvino"),
):
    try:
        job()
    except ImportError as error:
        print(error)
"""
    printed = python("-c", script, drawn_data, tmp_path).stdout
    assert re.findall(r'pip install "\.\[(\w+)', printed) == ["reports", "onnx", "openvino"]


def test_torchrun_shares_out_the_files(tmp_path):
    for name in "abc":
        Image.new("RGB", (64, 64)).save(tmp_path / f"{name}.png")
    job = f"-m yolo4sod detect {tmp_path} --out {tmp_path / 'out'} --size 64"
    subprocess.run([*TWO_PROCESSES, *job.split()], check=True)
    rows = [(tmp_path / "out" / f"counts.{rank}.csv").read_text().splitlines() for rank in (0, 1)]
    assert [len(lines) - 1 for lines in rows] == [2, 1]
    assert len(list((tmp_path / "out").glob("*.json"))) == 3


def test_ctrl_c_saves_the_step_that_it_falls_in(command, drawn_data, monkeypatch):
    update_ema = TrainState.update_ema

    def interrupt_third_step(state, step_count, is_last):
        if step_count == 3:
            signal.raise_signal(signal.SIGINT)
        update_ema(state, step_count, is_last)

    monkeypatch.setattr(TrainState, "update_ema", interrupt_third_step)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    line = f"train --data {drawn_data} --out run --steps 50 --width 0.125 --set crop_size=64"
    code, _, err = command(line)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert (code, "Interrupted; repeat the command with --resume" in err) == (130, True)
    assert Run.load(Path("run/checkpoint.safetensors"))[0].step == 3
