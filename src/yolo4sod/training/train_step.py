"""The state that changes during training, and the step that changes it."""

import copy
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from itertools import batched
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from yolo4sod.defaults import Precision
from yolo4sod.errors import InputError
from yolo4sod.layers.fast_mish import use_fast_mish
from yolo4sod.models.detector import Detector
from yolo4sod.runtime.distributed import place_in_group
from yolo4sod.runtime.hardware import choose_dtype, copy_to_device, has_fast_bfloat16
from yolo4sod.training.crops import Batch
from yolo4sod.training.cuda_graph import GraphRunner
from yolo4sod.training.loss import (
    DetectionLoss,
    Outputs,
    compute_distillation_terms,
    pack_targets,
    pad_objects,
)
from yolo4sod.training.optimisers import build_optimisers
from yolo4sod.training.recipe import Recipe
from yolo4sod.training.self_distillation import AveragedViews
from yolo4sod.weights.detector_file import get_tensors, load_tensors

MAX_GRADIENT_NORM = 10.0
MIN_LOSS_SCALE = 1e-3  # below this, float16's range is not the cause of an overflow
EMA_INTERVAL = 4  # an update reads every weight, and consecutive steps differ little
EMA_WINDOW_FRACTION = 0.03  # of the steps so far
DROPBLOCK_SIZE = 3

Teacher = Detector | Literal["self"] | None


class TrainState:
    """A model, its optimizers, and the EMA of its weights, which is what is scored and saved."""

    def __init__(
        self,
        model: Detector,
        recipe: Recipe,
        device: torch.device,
        *,
        precision: Precision = "auto",
        frozen: Sequence[str] = (),
        compiled: bool = False,
        teacher: Teacher = None,
    ) -> None:
        self.device, self.distillation_weight = device, recipe.distillation_weight
        # Where both half types are fast, bfloat16 needs no loss scaling.
        bfloat16 = precision == "auto" and has_fast_bfloat16(device)
        self.dtype = torch.bfloat16 if bfloat16 else choose_dtype(precision, device)
        self.scaler = torch.GradScaler(device.type, 2.0**10, enabled=self.dtype == torch.float16)

        self.model = model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.ema = copy.deepcopy(self.model).eval().requires_grad_(False)
        self.ema_tensors = _list_float_tensors(self.ema), _list_float_tensors(self.model)
        _freeze_modules(self.model, frozen)
        use_fast_mish(self.model)
        if recipe.dropblock:
            _add_dropblock(self.model.backbone, recipe.dropblock)
        self.loss = DetectionLoss(model.config, recipe.label_smoothing)
        self.learning_rate = torch.zeros((), device=device)
        muon_dtype = torch.float32 if self.dtype == torch.float16 else self.dtype
        self.optimizers = build_optimisers(model, recipe, self.learning_rate, muon_dtype)
        self.has_frozen_statistics = False

        self.ddp = None
        if place_in_group()[1] > 1:
            has_unused = model.config.backbone is not None  # a timm model can skip layers
            self.ddp = DistributedDataParallel(self.model, find_unused_parameters=has_unused)
        self.network: Callable[[Tensor], Outputs] = self.ddp or self.model
        self.teacher: Callable[[Tensor], Outputs] | None = None
        if teacher == "self":
            self.teacher = AveragedViews(self.ema)
        elif teacher is not None:
            use_fast_mish(teacher.eval().requires_grad_(False))
            self.teacher = teacher.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if compiled:
            self.network = torch.compile(self.network, dynamic=False)
            if self.teacher is not None:
                self.teacher = torch.compile(self.teacher, dynamic=False)

        # Loss scaling and DDP synchronize with the host, and an arbitrary timm model may.
        uses_timm = any(x.config.backbone for x in (model, teacher) if isinstance(x, Detector))
        is_capturable = not (self.scaler.is_enabled() or self.ddp or uses_timm)
        self.graph_runner, self.object_capacity = None, 0
        if device.type == "cuda" and is_capturable:
            self.graph_runner = GraphRunner(device)

    def train_step(self, batches: Sequence[Batch], learning_rate: float) -> Tensor:
        """Takes one step on the mean gradient of `batches`, without waiting for the device.

        Returns `LOSS_TERMS` against the labels, which are NaN if the gradient was not finite.
        """
        self.learning_rate.fill_(learning_rate)
        objects = [pack_targets(targets) for _, targets in batches]
        if self.graph_runner:
            # Each new capacity costs a capture, so it only grows, and with room to spare.
            if (object_count := max(map(len, objects))) >= self.object_capacity:
                self.object_capacity = 2 * object_count + 1
            objects = [pad_objects(rows, self.object_capacity) for rows in objects]
        inputs = [
            copy_to_device(x, self.device)
            for (images, _), rows in zip(batches, objects, strict=True)
            for x in (images, rows)
        ]
        if self.graph_runner:
            return self.graph_runner.run(self._run_step, *inputs)
        return self._run_step(*inputs)

    def _run_step(self, *inputs: Tensor) -> Tensor:
        """`inputs` alternates between the images and the packed objects of each batch."""
        self.model.zero_grad()
        buffers = list(self.model.buffers()) if self.scaler.is_enabled() else []
        saved_buffers = [buffer.clone() for buffer in buffers]
        batch_count, batch_terms = len(inputs) // 2, []
        for index, (images, objects) in enumerate(batched(inputs, 2), start=1):
            with self.ddp.no_sync() if self.ddp and index < batch_count else nullcontext():
                loss, terms = self._compute_loss(images, objects)
                self.scaler.scale(loss / batch_count).backward()
            batch_terms.append(terms.detach())
        mean_terms = torch.stack(batch_terms).mean(0)

        optimizers = [x for x in self.optimizers.values() if x.param_groups[0]["params"]]
        for optimizer in optimizers:
            self.scaler.unscale_(optimizer)
        # All ranks hold the same gradient, so they agree on whether it is finite.
        is_finite = nn.utils.clip_grad_norm_(self.model.parameters(), MAX_GRADIENT_NORM).isfinite()
        if self.scaler.is_enabled() and not is_finite and self.scaler.get_scale() >= MIN_LOSS_SCALE:
            for buffer, saved in zip(buffers, saved_buffers, strict=True):
                buffer.copy_(saved)  # a float16 overflow reaches the batch statistics too
            mean_terms = mean_terms.nan_to_num(0, 0, 0)
        else:
            for optimizer in optimizers:
                optimizer.step()
            mean_terms = mean_terms.masked_fill(~is_finite, torch.nan)
        self.scaler.update()
        return mean_terms

    def _compute_loss(self, images: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
        """The loss to minimize, and the terms against the labels alone."""
        is_mixed = self.dtype != torch.float32
        with torch.autocast(self.device.type, self.dtype, is_mixed, cache_enabled=False):
            teacher_outputs = None if self.teacher is None else self.teacher(images)
            outputs = self.network(images)
        terms = self.loss.compute_supervised_terms(outputs, objects, images.shape[2:])
        if teacher_outputs is None:
            return terms.sum(), terms
        distillation_terms = compute_distillation_terms(outputs, teacher_outputs)
        return terms.lerp(distillation_terms, self.distillation_weight).sum(), terms

    def freeze_batch_statistics(self) -> None:
        if self.has_frozen_statistics:
            return
        self.has_frozen_statistics = True
        for module in self.model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        if self.graph_runner:
            self.graph_runner.reset()

    @torch.no_grad()
    def update_ema(self, step_count: int, is_last: bool) -> None:
        if step_count % EMA_INTERVAL == 0 or is_last:
            weight = min(1.0, EMA_INTERVAL / (EMA_WINDOW_FRACTION * step_count))
            torch._foreach_lerp_(*self.ema_tensors, weight)

    def synchronize_ema(self) -> Detector:
        """Returns the EMA model with the buffers of rank 0. Collective: every rank must call it."""
        for buffer in self.ema.buffers() if self.ddp else []:
            torch.distributed.broadcast(buffer, 0)
        return self.ema

    def state_dict(self) -> dict[str, Tensor]:
        """All that `load_state_dict` needs, under flat names."""
        parts = {"model": get_tensors(self.model), "average": get_tensors(self.ema)}
        scaler = self.scaler.state_dict().items()
        parts["scaler"] = {key: torch.tensor(value) for key, value in scaler}
        for name, optimizer in self.optimizers.items():
            for index, state in optimizer.state_dict()["state"].items():
                parts[f"{name}/{index}"] = state
        return {f"{part}/{key}": x for part, state in parts.items() for key, x in state.items()}

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        """Must precede the first step, since a CUDA graph holds the optimizers' tensors."""
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for name, tensor in tensors.items():
            part, _, key = name.rpartition("/")
            parts[part][key] = tensor
        load_tensors(self.model, parts["model"])
        load_tensors(self.ema, parts["average"])
        if parts["scaler"]:
            self.scaler.load_state_dict({key: x.item() for key, x in parts["scaler"].items()})
        for name, optimizer in self.optimizers.items():
            saved = optimizer.state_dict()
            for index, parameter in enumerate(optimizer.param_groups[0]["params"]):
                # Files hold contiguous tensors, but fused optimizers assume the parameter's layout.
                saved["state"][index] = {
                    key: torch.empty_like(parameter).copy_(x) if x.shape == parameter.shape else x
                    for key, x in parts[f"{name}/{index}"].items()
                }
            optimizer.load_state_dict(saved)
            optimizer.param_groups[0]["lr"] = self.learning_rate  # loading replaced it by a copy


def _list_float_tensors(model: nn.Module) -> list[Tensor]:
    return [x for x in (*model.parameters(), *model.buffers()) if x.is_floating_point()]


def _freeze_modules(model: Detector, names: Sequence[str]) -> None:
    """A frozen module keeps its batch statistics too."""
    modules = dict(model.named_modules())
    for name in names:
        if not name or name not in modules:
            raise InputError(f"cannot freeze {name!r}: name a module such as backbone or neck")
        modules[name].requires_grad_(False).eval()
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(f"freeze={list(names)} leaves no parameter to train")


def _add_dropblock(backbone: nn.Module, probability: float) -> None:
    from timm.layers import DropBlock2d

    drop = DropBlock2d(probability, DROPBLOCK_SIZE)
    backbone.register_forward_hook(lambda _module, _inputs, features: [drop(x) for x in features])
