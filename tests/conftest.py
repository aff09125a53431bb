import copy
import functools
import os
import threading

import huggingface_hub.constants
import pytest
import torch
from helpers import write_visdrone
from hub_server import Hub
from hypothesis import settings

from yolo4sod import Predictor, load_detector
from yolo4sod.data.street import draw_street
from yolo4sod.export import cache, export, graph

os.environ.setdefault("OMP_NUM_THREADS", "1")  # for the two processes that share the tests
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the tests that import it themselves
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when the kernels are first imported
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path_factory, monkeypatch):
    """Which back end `"auto"` takes depends on what has been converted before."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path_factory.mktemp("torch")))


@pytest.fixture
def two_threads():
    """With one, a predictor works on one image at a time."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    assert torch.get_num_threads() == 2
    torch.set_num_threads(before)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def street():
    return draw_street(0)


@pytest.fixture(scope="session")
def nano():
    return load_detector("ours-nano")


@pytest.fixture(scope="session")
def predictor(nano):
    return Predictor(nano, device="cpu", backend="torch")


@pytest.fixture(scope="session")
def drawn_data(tmp_path_factory):
    return write_visdrone(tmp_path_factory.mktemp("drawn"))


@pytest.fixture(scope="session")
def nano_graph(nano):
    return functools.cache(lambda: graph.trace(nano))


@pytest.fixture
def traced_once(nano_graph, monkeypatch):
    """Tracing takes seconds, so the tests of what follows it share one graph of the nano."""
    calls = []
    for module in (export, cache):
        monkeypatch.setattr(
            module, "trace", lambda _: calls.append(1) or copy.deepcopy(nano_graph())
        )
    return calls


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Points the real client at a Hub on loopback, with an empty cache and no token."""
    server = Hub()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    for name, value in {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": template,
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_TOKEN_PATH": str(tmp_path / "token"),
        "AGENT_HARNESSES_PATH": str(tmp_path / "agents"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
    }.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value, raising=False)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    yield server
    server.shutdown()
    server.server_close()
