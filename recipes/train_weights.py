"""Trains the bundled models further on one GPU, and distills the small ones from `ours`.

python recipes/train_weights.py AERIAL HIT_UAV OUTPUT

AERIAL is from prepare_data.py, and HIT_UAV is that data set's `normal_xml`. OUTPUT gets a run's
directory per stage. It has only been rehearsed on a CPU; no released weights come from it.
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch

from yolo4sod import Recipe, build_detector, load_detector, save_detector, train

AERIAL = Recipe(
    image_size=1280,
    crop_size=640,
    batch_size=32,
    min_scale=0.6,
    near_share=0.08,
    object_share=0.6,
    mosaic=0.6,
    mixup=0.1,
    rotation=0.3,
    grayscale=0.04,
    blur=0.08,
    brightness=0.4,
    tint=0.08,
    hue=0.03,
    late_share=0.08,
    late_crop_scale=1,
    warmup_steps=150,
    decay_share=0.8,
)
RECIPES = {
    "ours": replace(AERIAL, batch_size=24, mixup=0.2, learning_rate=2e-3, weight_decay=0.12),
    "ours-nano": replace(AERIAL, learning_rate=3e-3, weight_decay=0.04),
    "ours-small": replace(AERIAL, learning_rate=2.5e-3),
    "hit-uav": replace(
        AERIAL, image_size=896, crop_size=512, max_scale=1.5, near_share=0.03, tint=0, hue=0
    ),
}
MINUTES = {"ours": 12, "ours-nano": 6, "ours-small": 5, "hit-uav": 2}


def widen_nano(nano):
    """An `ours-small` that computes the same function, with every channel twice (Net2Net)."""
    small = build_detector("ours-small", class_names=nano.class_names)
    state = nano.state_dict()
    for name, wide in small.state_dict().items():
        tensor = state[name]
        if tensor.ndim and len(wide) == 2 * len(tensor):
            tensor = tensor.repeat_interleave(2, 0)
        if tensor.ndim == 4 and wide.shape[1] == 2 * tensor.shape[1]:
            # The noise cancels between two equal inputs, but gives them different gradients.
            noise = 0.3 * tensor.std() * torch.randn_like(tensor)
            tensor = torch.stack([tensor / 2 + noise, tensor / 2 - noise], 2).flatten(1, 2)
        state[name] = tensor
    small.load_state_dict(state)
    small.config = replace(nano.config, variant="ours-small")
    return small.eval()


def train_stage(stage, data, output_directory, pretrained, teacher=None, **length):
    variant = "ours-nano" if stage == "hit-uav" else stage
    options = {"recipe": RECIPES[stage], "compile": True, "validations": 0, "progress": False}
    length = length or {"hours": MINUTES[stage] / 60}
    train(
        data, variant, output_directory, pretrained=pretrained, teacher=teacher, **options, **length
    )
    return output_directory / "model.safetensors"


def main(aerial, hit_uav, output):
    ours = train_stage("ours", aerial, output / "ours", "visdrone")
    nano = train_stage("ours-nano", aerial, output / "ours-nano", "visdrone", ours)
    save_detector(widen_nano(load_detector(nano)), widened := output / "widened.safetensors")
    train_stage("ours-small", aerial, output / "ours-small", widened, ours)
    train_stage("hit-uav", hit_uav, output / "hit-uav", nano)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
