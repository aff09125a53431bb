"""The tables of `speed.py` that time this project against others, from file to boxes.

The peers are untrained, so they find nothing and have no NMS to do: their best case.
"""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import cv2
import torch
from peers import YOLO
from timing import THREADS, take_turns
from torchvision.ops import batched_nms

from yolo4sod import Detections, Predictor, build_detector, load_detector, save_detector
from yolo4sod.data.images import load_image
from yolo4sod.ops.nms import nms as our_nms

PHOTOS_A_TURN = 15
NMS_CANDIDATES = 30_000


def compare(contenders, photos, references):
    """Each contender takes a list of photos. Prints its time, and its lead on each reference."""
    turns = [photos[n : n + PHOTOS_A_TURN] for n in range(0, len(photos), PHOTOS_A_TURN)]
    seconds, _ = take_turns(contenders, turns, warm_up=photos[:: len(photos) // 4])
    print(f"{'':44} ms a photo, and times as fast as {' and '.join(references)}")
    for name, mean in seconds.items():
        leads = (f"{seconds[reference] / mean:6.2f}x" for reference in references)
        print(f"{name:44} {1000 * mean * len(turns) / len(photos):7.1f}", *leads, flush=True)


def one_by_one(detect):
    return lambda photos: [detect(photo) for photo in photos]


def as_a_stream(predictor):
    return lambda photos: list(predictor.stream(photos))


def ultralytics(name, size, **export):
    model = YOLO(f"{name}.yaml")
    if export:
        model.save(f"{name}.pt")
        model = YOLO(YOLO(f"{name}.pt").export(imgsz=size, **export), task="detect")
    return partial(model, imgsz=size, device="cpu")


def nano(photos, int8):
    predictor = partial(Predictor, size=1280, tiling=None, device="cpu")
    peers = {name: ultralytics(name, 1280) for name in ("yolo11n", "yolo26n")}
    ours = {
        "torch": predictor("ours-nano", backend="torch"),
        "torch, float32": predictor("ours-nano", backend="torch", precision="float32"),
        "openvino": predictor("ours-nano", backend="openvino"),
        "openvino, INT8": predictor(int8(None, "ours-nano")),
    }
    contenders = {name: one_by_one(peer) for name, peer in peers.items()}
    for name, runtime in ((name, runtime) for name in peers for runtime in ("openvino", "onnx")):
        # An exported peer takes one shape, so it is given the smallest that holds these photos.
        contenders[f"{name}, {runtime}"] = one_by_one(
            ultralytics(name, (736, 1280), format=runtime)
        )
    for name, one in ours.items():
        contenders[f"ours-nano, {name}"] = one_by_one(one)
        contenders[f"ours-nano, {name}, stream"] = as_a_stream(one)
    compare(contenders, photos, [*peers])


def nano_on_large_photos(photos):
    predictor = Predictor("ours-nano", size=1280, tiling=None, device="cpu", backend="torch")
    peers = {name: one_by_one(ultralytics(name, 1280)) for name in ("yolo11n", "yolo26n")}
    ours = {"ours-nano": one_by_one(predictor), "ours-nano, stream": as_a_stream(predictor)}
    compare(peers | ours, photos, [*peers])


def _ways(model, name, int8, size):
    predictor = partial(Predictor, size=size, tiling=None, device="cpu")
    return {
        f"{name}, torch": predictor(model, backend="torch"),
        f"{name}, torch, float32": predictor(model, backend="torch", precision="float32"),
        f"{name}, openvino": predictor(model, backend="openvino"),
        f"{name}, openvino, INT8": predictor(int8(None if model == name else model, name)),
    }


def yolov4(photos, cfg, int8):
    """Both sides bring a photo to 608 x 352, so OpenCV is spared its usual square."""
    torch.manual_seed(0)
    save_detector(model := build_detector("yolov4").eval(), "yolov4.weights")
    cv2.setNumThreads(THREADS)
    peer = cv2.dnn.DetectionModel(cv2.dnn.readNetFromDarknet(str(cfg), "yolov4.weights"))
    peer.setInputParams(1 / 255, (608, 352), swapRB=True)
    ways = {"OpenCV DNN": lambda photo: peer.detect(cv2.imread(str(photo)), 0.25, 0.5)}
    ways |= _ways(model, "yolov4", int8, 608)
    compare({name: one_by_one(way) for name, way in ways.items()}, photos, ["OpenCV DNN"])


def ours(photos, int8):
    ways = {"YOLOv5l": ultralytics("yolov5l", 640), **_ways("ours", "ours", int8, 640)}
    compare({name: one_by_one(way) for name, way in ways.items()}, photos, ["YOLOv5l"])


def share_outside_the_network(photos):
    for name, size in (("ours-nano", 1280), ("ours", 640)):
        predictor, spent = Predictor(name, size=size, device="cpu", backend="torch"), {}
        predictor(photos[0])

        def timed(step, function, argument, spent=spent):
            started = time.perf_counter()
            result = function(argument)
            spent[step] = spent.get(step, 0) + time.perf_counter() - started
            return result

        predictor.open = partial(timed, "reading", predictor.open)
        predictor.network = partial(timed, "network", predictor.network)
        for photo in photos[:: 1 if name == "ours-nano" else 4]:
            timed("all", predictor, photo)
        reading, network = (spent[step] / spent["all"] for step in ("reading", "network"))
        print(
            f"{name} at {predictor.size}: reading the JPEG {reading:.1%}, "
            f"resizing, decoding and NMS {1 - reading - network:.1%}"
        )


@torch.no_grad()
def _best_candidates(model, photo):
    outputs = model(load_image(photo)[None] / 255)
    scores = outputs["objectness_logits"].sigmoid()[..., None] * outputs["class_logits"].sigmoid()
    scores, places = scores.flatten().topk(NMS_CANDIDATES)
    places, order = places.sort()  # as the network gives them, not best first
    rows, labels = torch.unravel_index(places, outputs["class_logits"].shape[1:])
    return Detections(outputs["boxes"][0, rows], scores[order], labels, model.class_names)


def nms(photos):
    candidates = [*map(partial(_best_candidates, load_detector("ours-nano")), photos[:8])]
    contenders = {
        "torchvision": lambda found: batched_nms(found.boxes, found.scores, found.labels, 0.5),
        "yolo4sod": lambda found: our_nms(found.boxes, found.scores, 0.5, found.labels),
    }
    seconds, kept = take_turns(contenders, candidates)
    same = all(a.sort().values.equal(b.sort().values) for a, b in zip(*kept.values(), strict=True))
    times = ", ".join(f"{name} {1000 * mean:.0f} ms" for name, mean in seconds.items())
    print(f"{times}: {seconds['torchvision'] / seconds['yolo4sod']:.1f}x; same boxes kept: {same}")


def whole_process(photo):
    YOLO("yolo11n.yaml").save("yolo11n.pt")
    programs, here = Path(sys.executable).parent, Path.cwd()
    commands = {
        "yolo predict": [
            programs / "yolo",
            "predict",
            "model=yolo11n.pt",
            f"source={photo}",
            f"project={here}",
        ],
        "yolo4sod detect": [programs / "yolo4sod", "detect", photo],
        "yolo4sod --help": [programs / "yolo4sod", "--help"],
    }
    contenders = {
        name: lambda _, line=line: subprocess.run(line, check=True, capture_output=True)
        for name, line in commands.items()
    }
    for name, mean in take_turns(contenders, range(4))[0].items():
        print(f"{name:16} {mean:.2f} s")
