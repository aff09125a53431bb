"""Checks that a detector is the network that its config describes, which is all a file stores."""

from collections.abc import Mapping

from torch import Tensor, nn

from yolo4sod.errors import InputError
from yolo4sod.layers.fast_mish import FastMish
from yolo4sod.models.detector import Detector, skeleton
from yolo4sod.models.head import Head

# Replacements that compute the same in evaluation mode. By name, since timm is imported lazily.
EQUIVALENT_CLASSES = {
    FastMish.__name__: "Mish",
    "SyncBatchNorm": "BatchNorm2d",
    "SyncBatchNormAct": "BatchNormAct2d",
}
# These affect only training or speed; `p` is a dropout probability.
IGNORED_ATTRIBUTES = {"training", "momentum", "inplace", "fused", "p"}


def check_architecture(model: Detector) -> None:
    """Raises `InputError` if loading would build another network than `model`."""
    if not isinstance(model.head, Head):
        difference: str | None = f"head is {type(model.head).__name__}, expected Head"
    else:
        reference = skeleton(model.config)
        difference = _find_module_mismatch(model, reference) or find_tensor_mismatch(
            model.state_dict(), reference.state_dict()
        )
    if difference:
        raise InputError(
            f"cannot save a modified detector, since loading rebuilds it from its config: "
            f"{difference}. Undo the modification, or use torch.save(model.state_dict(), path)"
        )


def find_tensor_mismatch(
    tensors: Mapping[str, Tensor], expected: Mapping[str, Tensor]
) -> str | None:
    """Describes the first difference in names or shapes."""
    for name in sorted(tensors.keys() | expected.keys()):
        if name not in tensors or name not in expected:
            return f"the tensor {name} is {'missing' if name in expected else 'unexpected'}"
        if (shape := tensors[name].shape) != expected[name].shape:
            return f"{name} has shape {tuple(shape)}, expected {tuple(expected[name].shape)}"
    return None


def _find_module_mismatch(model: Detector, reference: Detector) -> str | None:
    if type(model).forward is not Detector.forward:
        return f"{type(model).__name__} overrides forward"
    if model.head.decoder.anchors != model.config.anchors:
        return "head.decoder has other anchors than config"
    modules, expected = (dict(m.named_modules(remove_duplicate=False)) for m in (model, reference))
    for name in expected | modules:
        if name not in modules or name not in expected:
            return f"the module {name} is {'missing' if name in expected else 'unexpected'}"
        class_name, expected_name = (type(m[name]).__name__ for m in (modules, expected))
        if name and expected_name not in (class_name, EQUIVALENT_CLASSES.get(class_name)):
            return f"{name} is {class_name}, expected {expected_name}"
        if "forward" in vars(modules[name]).keys() - vars(expected[name]).keys():
            return f"the forward method of {name or 'the model'} was replaced"
        for attribute, expected_value in _get_hyperparameters(expected[name]).items():
            if (value := getattr(modules[name], attribute, None)) != expected_value:
                return f"{name}.{attribute} is {value!r}, expected {expected_value!r}"
    return None


def _get_hyperparameters(module: nn.Module) -> dict[str, object]:
    """Returns the constants that PyTorch declares, or the plain attributes of this package's."""
    is_own_module = type(module).__module__.startswith("yolo4sod.")
    constants = getattr(module, "__constants__", ())
    return {
        name: value
        for name, value in vars(module).items()
        if (is_own_module or name in constants)
        and name not in IGNORED_ATTRIBUTES
        and isinstance(value, int | float | str | tuple | list)
    }
