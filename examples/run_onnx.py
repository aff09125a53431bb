"""Runs an exported file with onnxruntime, NumPy and Pillow alone.

yolo4sod export --nms --out nano.onnx
python examples/run_onnx.py nano.onnx PHOTO
"""

import argparse
import json
import os
import sys

import numpy as np
from PIL import Image, ImageOps

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it reports its use to Microsoft
import onnxruntime

parser = argparse.ArgumentParser(description="Prints the objects that a model finds in a photo.")
parser.add_argument("model")
parser.add_argument("photo")
model, photo = vars(parser.parse_args()).values()

session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
if not about["nms"]:
    sys.exit(f"{model} was exported without --nms")
steps = about["preprocessing"]

image = ImageOps.exif_transpose(Image.open(photo))
if image.mode.startswith(("I", "F")):
    sys.exit(f"{photo} has more than 8 bits a value; convert it first")
large = max(image.size) > steps["large_above"]
scale = steps["large_scale"] if large else steps["long_side"] / max(image.size)
scale = min(scale, steps.get("max_scale", scale))
width, height = (max(1, round(side * scale)) for side in image.size)
if not (large or steps.get("keep_aspect_ratio", True)):
    width = height = steps["long_side"]
pixels = np.asarray(image.convert("RGB").resize((width, height), Image.Resampling.BILINEAR))
padding = [(0, -side % steps["pad_to_multiple_of"]) for side in (height, width)]
pixels = np.pad(pixels, [*padding, (0, 0)], constant_values=steps["pad_value"])
images = pixels.transpose(2, 0, 1)[None].astype(np.float32) / steps["divide_by"]

boxes, scores, labels, _ = session.run(None, {"images": images})
boxes = (boxes * np.tile(np.divide(image.size, (width, height)), 2)).clip(0, image.size * 2)
for box, score, label in zip(boxes, scores, labels, strict=True):
    print(about["class_names"][label], f"{score:.3f}", *(f"{corner:.1f}" for corner in box))
