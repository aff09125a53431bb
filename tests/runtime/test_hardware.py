import pytest
import torch

from yolo4sod import InputError
from yolo4sod.runtime.hardware import choose_device, choose_dtype


@pytest.mark.parametrize(("native", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_auto_asks_the_cpu(monkeypatch, native, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    assert choose_dtype("auto", torch.device("cpu")) == dtype


@pytest.mark.parametrize("device", ["cuda:99", "gpu"])
def test_a_missing_device_is_named(device):
    with pytest.raises(InputError, match=device):
        choose_device(device)
