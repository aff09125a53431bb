"""`CoordAttention` against timm's `CoordAttn`, at the shapes that the necks give it.

python benchmarks/attention.py [cpu|cuda]

On CUDA it also times the backward pass, timm's layer compiled, the bandwidth, and all of `ours`.
"""

import statistics
import sys
import time
from functools import partial
from itertools import product

import torch
from timing import describe_machine
from timm.layers.coord_attn import CoordAttn

from yolo4sod import CoordAttention, Predictor, build_detector
from yolo4sod.data.letterbox import to_floats

ROUNDS, CALLS_A_ROUND = 25, 10
LAYOUTS = {"contiguous": torch.contiguous_format, "channels-last": torch.channels_last}


def neck_shapes(variant, height, width):
    """Channels, height and width of each different map that attention gets."""
    shapes = set()
    with torch.device("meta"):
        model = build_detector(variant)
        for layer in model.modules():
            if isinstance(layer, CoordAttention):
                layer.register_forward_pre_hook(lambda _, inputs: shapes.add(inputs[0].shape[1:]))
        model(torch.empty(1, 3, height, width))
    return sorted(shapes)


def median_seconds(calls, device):
    """The calls take turns, a few at a time so that a GPU's queue stays full."""
    seconds = [[] for _ in calls]
    for _, (call, times) in product(range(ROUNDS + 1), zip(calls, seconds, strict=True)):
        started = time.perf_counter()
        for _ in range(CALLS_A_ROUND):
            call()
        torch.get_device_module(device).synchronize()
        times.append((time.perf_counter() - started) / CALLS_A_ROUND)
    return [statistics.median(times[1:]) for times in seconds]


def layers_and_input(shape, device, dtype, layout):
    theirs = CoordAttn(shape[1], rd_channels=max(8, shape[1] // 32), bias=True)
    layers = CoordAttention(shape[1], fused=device == "cuda"), theirs
    x = torch.randn(shape, device=device, dtype=dtype).contiguous(memory_format=layout)
    return [layer.to(device, dtype).to(memory_format=layout).eval() for layer in layers], x


@torch.inference_mode()
def on_cpu():
    print(describe_machine())
    torch.empty(
        31 << 20, dtype=torch.uint8
    )  # as `Predictor` does, so page faults slow neither side
    cases = list(product((torch.float32, torch.bfloat16), LAYOUTS))
    print("microseconds, and times as fast as timm:", *(f"{d} {name};" for d, name in cases))
    for shape in [*neck_shapes("ours", 640, 640), *neck_shapes("ours-nano", 576, 1024)]:
        cells = []
        for dtype, layout in cases:
            layers, x = layers_and_input((1, *shape), "cpu", dtype, LAYOUTS[layout])
            ours, theirs = median_seconds([partial(layer, x) for layer in layers], "cpu")
            cells.append(f"{1e6 * ours:6.0f} {theirs / ours:5.2f}x")
        print(f"{' x '.join(map(str, shape)):16}", *cells, sep=" | ", flush=True)


def forward(layer, x):
    with torch.no_grad():
        layer(x)


def forward_and_backward(layer, x):
    torch.autograd.grad(layer(x), [x, *layer.parameters()], x)


def layers_on(device, batches=(1, 32)):
    print("bfloat16, channels-last: microseconds, times as fast as timm eager and compiled")
    torch._dynamo.config.recompile_limit = 64
    for batch, shape in product(batches, neck_shapes("ours", 640, 640)):
        layers, x = layers_and_input((batch, *shape), device, torch.bfloat16, torch.channels_last)
        layers.append(torch.compile(layers[1], dynamic=False))
        for job in (forward, forward_and_backward):
            for layer in layers:
                layer.train(job is forward_and_backward)
            calls = [partial(job, layer, x.detach().requires_grad_()) for layer in layers]
            ours, eager, compiled, copy = median_seconds([*calls, x.clone], device)
            line = f"{tuple(x.shape)!s:20} {job.__name__:21} {1e6 * ours:7.0f}"
            # The forward pass moves three times the map's bytes, and a copy twice.
            bandwidth = f"{1.5 * copy / ours:4.0%} of a copy's bandwidth" if job is forward else ""
            print(f"{line} {eager / ours:5.2f}x {compiled / ours:5.2f}x {bandwidth}", flush=True)


@torch.inference_mode()
def detector_on(device, batches=(1, 32)):
    plain = build_detector("ours", pretrained="visdrone").to(device)
    fused = build_detector("ours", pretrained="visdrone", fused=True)
    for batch, backend in product(batches, ("torch", "compile")):
        torch.compiler.reset()
        predictor = Predictor(fused, device=device, backend=backend)
        pixels = torch.randint(256, (batch, 640, 640, 3), dtype=torch.uint8, device=device)
        calls = [
            partial(predictor._outputs, pixels),
            partial(plain, to_floats(pixels).contiguous()),
        ]
        ours, theirs = median_seconds(calls, device)
        print(
            f"ours at 640, batch {batch}, {backend}: {1000 * ours / batch:.2f} ms an image, "
            f"{theirs / ours:.2f}x the plain float32 model",
            flush=True,
        )


if __name__ == "__main__":
    if sys.argv[1:] == ["cuda"]:
        print(torch.cuda.get_device_name(), "torch", torch.__version__)
        layers_on("cuda")
        detector_on("cuda")
    else:
        on_cpu()
