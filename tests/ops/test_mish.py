import pytest
import torch
from torch.nn import functional as F

from yolo4sod.ops.mish import mish_


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
def test_values_and_gradients_match_pytorch(dtype, tolerance):
    x = (torch.randn(2, 5, 190, 190) * 8).to(dtype)  # more than one chunk
    x[0, 0, 0, :3] = torch.tensor([-1e4, 0, 1e4])
    exact, fast = x.double().requires_grad_(), x.clone().requires_grad_()
    gradient = torch.randn_like(x)
    F.mish(exact).backward(gradient.double())
    mish_(fast).backward(gradient)
    close = {"rtol": tolerance, "atol": tolerance, "check_dtype": False}
    torch.testing.assert_close(mish_(x), F.mish(exact), **close)
    torch.testing.assert_close(fast.grad, exact.grad, **close)
