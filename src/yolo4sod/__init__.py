"""Small-object detectors for PyTorch: the YOLOv4 family and the detector of Wei et al. 2023."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yolo4sod.data.dataset import Dataset as Dataset
    from yolo4sod.data.read import read_dataset as read_dataset
    from yolo4sod.errors import InputError as InputError
    from yolo4sod.errors import MissingExtraError as MissingExtraError
    from yolo4sod.evaluation.evaluate import evaluate as evaluate
    from yolo4sod.evaluation.evaluate import evaluate_detections as evaluate_detections
    from yolo4sod.evaluation.int8_cost import int8_cost as int8_cost
    from yolo4sod.evaluation.scores import Scores as Scores
    from yolo4sod.export.export import export_onnx as export_onnx
    from yolo4sod.factory import build_detector as build_detector
    from yolo4sod.factory import load_detector as load_detector
    from yolo4sod.factory import push_to_hub as push_to_hub
    from yolo4sod.factory import save_detector as save_detector
    from yolo4sod.inference.detect_files import Summary as Summary
    from yolo4sod.inference.detect_files import detect_files as detect_files
    from yolo4sod.inference.detections import Detections as Detections
    from yolo4sod.inference.postprocess import postprocess as postprocess
    from yolo4sod.inference.predictor import Predictor as Predictor
    from yolo4sod.inference.tiling import Tiling as Tiling
    from yolo4sod.layers import CBH as CBH
    from yolo4sod.layers import CBL as CBL
    from yolo4sod.layers import CBM as CBM
    from yolo4sod.layers import CBS as CBS
    from yolo4sod.layers import SPP as SPP
    from yolo4sod.layers import SPPCSP as SPPCSP
    from yolo4sod.layers import BiFPN as BiFPN
    from yolo4sod.layers import CoordAttention as CoordAttention
    from yolo4sod.layers import CSPBlock as CSPBlock
    from yolo4sod.layers import OSABlock as OSABlock
    from yolo4sod.layers import WeightedConcat as WeightedConcat
    from yolo4sod.layers import WeightedSum as WeightedSum
    from yolo4sod.layers.attention import use_fused_attention as use_fused_attention
    from yolo4sod.models.backbone_with_neck import BackboneWithNeck as BackboneWithNeck
    from yolo4sod.models.config import DetectorConfig as DetectorConfig
    from yolo4sod.models.detector import Detector as Detector
    from yolo4sod.models.variants import list_variants as list_variants
    from yolo4sod.training.crops import TrainingCrops as TrainingCrops
    from yolo4sod.training.inspection import inspect_dataset as inspect_dataset
    from yolo4sod.training.loss import DetectionLoss as DetectionLoss
    from yolo4sod.training.recipe import RECIPES as RECIPES
    from yolo4sod.training.recipe import Recipe as Recipe
    from yolo4sod.training.train import extend_training as extend_training
    from yolo4sod.training.train import resume_training as resume_training
    from yolo4sod.training.train import train as train
    from yolo4sod.weights.darknet import load_darknet as load_darknet
    from yolo4sod.weights.timm_darknet import load_timm_cspdarknet53 as load_timm_cspdarknet53

__version__ = "0.1.0"

# Names load on first use, so that `yolo4sod --help` does not wait for torch.
_NAMES_BY_MODULE = {
    "data.dataset": "Dataset",
    "data.read": "read_dataset",
    "errors": "InputError MissingExtraError",
    "evaluation.evaluate": "evaluate evaluate_detections",
    "evaluation.int8_cost": "int8_cost",
    "evaluation.scores": "Scores",
    "export.export": "export_onnx",
    "factory": "build_detector load_detector push_to_hub save_detector",
    "inference.detect_files": "Summary detect_files",
    "inference.detections": "Detections",
    "inference.postprocess": "postprocess",
    "inference.predictor": "Predictor",
    "inference.tiling": "Tiling",
    "layers": "CBH CBL CBM CBS SPP SPPCSP BiFPN CoordAttention CSPBlock OSABlock "
    "WeightedConcat WeightedSum",
    "layers.attention": "use_fused_attention",
    "models.backbone_with_neck": "BackboneWithNeck",
    "models.config": "DetectorConfig",
    "models.detector": "Detector",
    "models.variants": "list_variants",
    "training.crops": "TrainingCrops",
    "training.inspection": "inspect_dataset",
    "training.loss": "DetectionLoss",
    "training.recipe": "RECIPES Recipe",
    "training.train": "extend_training resume_training train",
    "weights.darknet": "load_darknet",
    "weights.timm_darknet": "load_timm_cspdarknet53",
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
