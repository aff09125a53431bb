"""Converts timm's `cspdarknet53`, which is this project's backbone in another layout."""

import torch
from torch import Tensor, nn

from yolo4sod.errors import InputError
from yolo4sod.layers.conv import ConvNormAct

State = dict[str, Tensor]


@torch.no_grad()
def load_timm_cspdarknet53(backbone: nn.Module, source: nn.Module) -> None:
    """Copies timm's `cspdarknet53` into the full-size backbone of `yolov4` or `v1` to `ours`.

    timm trained it with leaky ReLU and this backbone has Mish, so the result is a start for
    training. timm's input normalisation is folded into the first convolution.
    """
    states = [_without_normalisation(_state(source, "stem.conv1"), source)]
    for stage in source.get_submodule("stages").children():
        # timm computes both branches in one convolution, the bypass first.
        both = _state(stage, "conv_exp")
        states.append(_state(stage, "conv_down"))
        states += [{key: x.chunk(2)[half] for key, x in both.items()} for half in (0, 1)]
        for block in stage.get_submodule("blocks").children():
            states += [_state(block, "conv1"), _state(block, "conv2")]
        # It also concatenates the bypass first, where Darknet has it last.
        join = _state(stage, "conv_transition")
        join["conv.weight"] = torch.cat(join["conv.weight"].chunk(2, dim=1)[::-1], dim=1)
        states += [_state(stage, "conv_transition_b"), join]

    units = [module for module in backbone.modules() if isinstance(module, ConvNormAct)]
    if [u.conv.weight.shape for u in units] != [state["conv.weight"].shape for state in states]:
        raise InputError("cspdarknet53 fits only the full-size backbone of yolov4 and v1 to ours")
    for unit, state in zip(units, states, strict=True):
        unit.load_state_dict(unit.state_dict() | state)


def _state(parent: nn.Module, name: str) -> State:
    tensors = parent.get_submodule(name).state_dict()
    return {key.replace("bn.", "norm."): x for key, x in tensors.items() if x.ndim}


def _without_normalisation(stem: State, source: nn.Module) -> State:
    settings = source.pretrained_cfg
    mean, std = (torch.tensor(settings[key]).view(3, 1, 1) for key in ("mean", "std"))  # type: ignore[index]
    kernel = stem["conv.weight"] / std
    shifted = stem["norm.running_mean"] + (kernel * mean).sum((1, 2, 3))
    return stem | {"conv.weight": kernel, "norm.running_mean": shifted}
