"""A detector as Darknet's list of layers, which gives a `.cfg` and the order of a `.weights`."""

from collections.abc import Sequence
from itertools import accumulate, chain

from torch import nn

from yolo4sod.layers.conv import ConvNormAct
from yolo4sod.layers.csp import Bottleneck, CSPBlock
from yolo4sod.layers.fast_mish import FastMish
from yolo4sod.layers.osa import OSABlock
from yolo4sod.layers.spp import SPP, SPPCSP
from yolo4sod.layers.two_way import Node, TwoWayPass
from yolo4sod.models.backbones import CSPDarknet, CSPOSANet
from yolo4sod.models.detector import Detector
from yolo4sod.models.necks import TopDownStep

ACTIVATION_NAMES = {nn.Mish: "mish", FastMish: "mish", nn.LeakyReLU: "leaky"}
IMAGE_INDEX = -1


class DarknetGraph:
    """The layers of a `yolov4`, `yolov4-tiny` or `yolov4-csp`, in the official `.cfg`'s order.

    Each `_add_*` method takes the indices of its input layers and returns that of its output.

    Attributes:
        sections: The type and the options of each layer.
        convolutions: The module of each `convolutional` section.
    """

    def __init__(self, model: Detector) -> None:
        self.sections: list[tuple[str, dict[str, object]]] = []
        self.convolutions: list[nn.Module] = []
        self._model = model
        if isinstance(model.backbone, CSPOSANet) and isinstance(model.neck, TopDownStep):
            self._add_tiny_network(model.backbone, model.neck)
        else:
            assert isinstance(model.backbone, CSPDarknet)
            assert isinstance(model.neck, TwoWayPass)
            self._add_pan_network(model.backbone, model.neck)

    def _add_tiny_network(self, backbone: CSPOSANet, neck: TopDownStep) -> None:
        index = self._add_module(backbone.stem, IMAGE_INDEX)
        for block in backbone.blocks:
            # An `OSABlock` ends with its aggregation, then the route that concatenates it.
            aggregated = self._add_module(block, index) - 1
            index = self._add_section("maxpool", aggregated + 1, size=2, stride=2)
        top = self._add_module(neck.top, self._add_module(backbone.exit, index))
        self._add_head(1, top)
        upsampled = self._add_section("upsample", self._add_module(neck.up, top), stride=2)
        self._add_head(0, self._add_route([upsampled, aggregated]))

    def _add_pan_network(self, backbone: CSPDarknet, neck: TwoWayPass) -> None:
        stem = self._add_module(backbone.stem, IMAGE_INDEX)
        stages = list(
            accumulate(backbone.stages, lambda x, m: self._add_module(m, x), initial=stem)
        )
        features = stages[-len(backbone.out_channels) :]
        nodes = [self._add_module(neck.top, features[-1])]
        for level in reversed(range(len(neck.laterals))):
            reduced = self._add_module(neck.ups[level], nodes[0])
            upsampled = self._add_section("upsample", reduced, stride=2)
            lateral = self._add_module(neck.laterals[level], features[level])
            fused = self._add_route([lateral, upsampled])
            nodes.insert(0, self._add_module(neck.top_down[level], fused))
        self._add_head(0, index := nodes[0])
        for level, (down, node) in enumerate(zip(neck.downs, neck.bottom_up, strict=True), start=1):
            fused = self._add_route([self._add_module(down, index), nodes[level]])
            self._add_head(level, index := self._add_module(node, fused))

    def _add_head(self, level: int, index: int) -> None:
        head, config = self._model.head, self._model.config
        new_coords = config.architecture.size_decoding == "squared"
        hidden = self._add_module(head.hidden[level], index)
        activation = "logistic" if new_coords else "linear"
        raw = self._add_convolution(head.predict[level], hidden, activation=activation)
        anchors = list(chain.from_iterable(config.anchors))
        self._add_section(
            "yolo",
            raw,
            mask=[level * head.num_anchors + offset for offset in range(head.num_anchors)],
            anchors=list(chain.from_iterable(anchors)),
            classes=len(config.class_names),
            num=len(anchors),
            scale_x_y=config.architecture.centre_scales[level],
            new_coords=int(new_coords),
        )

    def _add_module(self, module: nn.Module, index: int) -> int:
        match module:
            case ConvNormAct():
                activation = ACTIVATION_NAMES[type(module.activation)]
                return self._add_convolution(
                    module, index, batch_normalize=1, activation=activation
                )
            case nn.Sequential():
                for child in module:
                    index = self._add_module(child, index)
                return index
            case Node():
                return self._add_module(module.block, index)
            case Bottleneck():
                output = self._add_module(module.expand, self._add_module(module.reduce, index))
                if not module.residual:
                    return output
                options = {"from": index - len(self.sections), "activation": "linear"}
                return self._add_section("shortcut", output, **options)
            case CSPBlock() | SPPCSP():
                bypass = self._add_module(module.bypass, index)
                main = self._add_module(module.main, index)
                return self._add_module(module.join, self._add_route([main, bypass]))
            case SPP():
                pools = [self._add_section("maxpool", index, size=n, stride=1) for n in (5, 9, 13)]
                return self._add_route([*reversed(pools), index])
            case OSABlock():
                entry = self._add_module(module.entry, index)
                half = self._add_route([entry], groups=2, group_id=1)
                first = self._add_module(module.first, half)
                both = self._add_route([self._add_module(module.second, first), first])
                return self._add_route([entry, self._add_module(module.aggregate, both)])
        raise TypeError(f"Darknet has no equivalent of {type(module).__name__}")

    def _add_convolution(self, module: nn.Module, index: int, **options: object) -> int:
        conv = next(child for child in module.modules() if isinstance(child, nn.Conv2d))
        self.convolutions.append(module)
        return self._add_section(
            "convolutional",
            index,
            filters=conv.out_channels,
            size=conv.kernel_size[0],
            stride=conv.stride[0],
            pad=1,
            **options,
        )

    def _add_section(self, layer_type: str, index: int, **options: object) -> int:
        if index != len(self.sections) - 1:  # only a route can read another than the last layer
            self._add_route([index])
        self.sections.append((layer_type, options))
        return len(self.sections) - 1

    def _add_route(self, indices: Sequence[int], **options: object) -> int:
        offsets = [index - len(self.sections) for index in indices]
        return self._add_section("route", len(self.sections) - 1, layers=offsets, **options)
