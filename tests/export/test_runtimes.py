import copy
import pickle
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from yolo4sod import MissingExtraError, Predictor, export_onnx
from yolo4sod.export.onnx_file import describe, open_graph


@pytest.fixture
def without_onnxruntime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)


@pytest.mark.usefixtures("without_onnxruntime", "traced_once")
def test_openvino_needs_no_onnxruntime(nano, predictor, street):
    count = len(Predictor(nano, backend="openvino")(street.image))
    assert count == pytest.approx(len(predictor(street.image)), rel=0.1)


@pytest.mark.usefixtures("without_onnxruntime")
@pytest.mark.parametrize("version", [(3, 14), (3, 15)], ids=str)
def test_a_missing_onnxruntime_is_reported_before_tracing(
    nano, traced_once, monkeypatch, version, tmp_path
):
    monkeypatch.setattr("yolo4sod.export.runtimes.sys", SimpleNamespace(version_info=version))
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[onnx\]"') as raised:
        Predictor(nano, backend="onnxruntime")
    with pytest.raises(MissingExtraError, match="ONNX Runtime"):
        export_onnx(nano, tmp_path / "model.onnx")
    assert ("Python 3.14" in str(raised.value)) == (version == (3, 15))
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    assert not traced_once


@pytest.mark.parametrize("keep_aspect_ratio", [True, False])
def test_a_stretching_graph_has_no_format_1_metadata(nano, nano_graph, keep_aspect_ratio):
    config = replace(nano.config, keep_aspect_ratio=keep_aspect_ratio)
    describe(graph := copy.deepcopy(nano_graph()), config)
    assert open_graph(graph).config == config
    assert ("yolo4sod" in [entry.key for entry in graph.metadata_props]) == keep_aspect_ratio
