"""Muon (Jordan et al. 2024) for convolution kernels.

`torch.optim.Muon` takes only matrices, one at a time. This one takes kernels, and treats all of
one shape in a single batch.
"""

from collections import defaultdict

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

MOMENTUM = 0.95
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
ADAMW_UPDATE_RMS = 0.2  # steps of this size let Muon and AdamW share a learning rate
MAX_ROWS = 256  # the cost an element grows with the rows, so taller kernels go in slices


def orthogonalise(matrices: Tensor) -> Tensor:
    """Moves the singular values of each of `(batch, rows, columns)` matrices close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT.contiguous()).mT
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    x = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        polynomial = gram.baddbmm(gram, gram, beta=b, alpha=c)
        polynomial.diagonal(dim1=1, dim2=2).add_(a)
        x = polynomial @ x
    return x


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised in `dtype`, with decoupled weight decay."""

    def __init__(
        self, kernels: ParamsT, lr: float | Tensor, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for kernel in group["params"]:
                if kernel.grad is not None:
                    by_shape[kernel.shape].append(kernel)
            for kernels in by_shape.values():
                self._update(kernels, group["lr"], group["weight_decay"])

    def _update(self, parameters: list[Tensor], lr: float | Tensor, weight_decay: float) -> None:
        # In channels-last order, a weight is a matrix without a copy.
        weights = [x.permute(0, 2, 3, 1) for x in parameters]
        gradients = [x.grad.permute(0, 2, 3, 1) for x in parameters if x.grad is not None]
        for parameter, weight in zip(parameters, weights, strict=True):
            if not self.state[parameter]:
                self.state[parameter]["momentum"] = weight.new_zeros(weight.shape)
        momenta = [self.state[parameter]["momentum"] for parameter in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, MOMENTUM)
        directions = torch.stack([gradient.to(self.dtype) for gradient in gradients])

        rows, columns = len(weights[0]), weights[0][0].numel()
        rows = MAX_ROWS if rows % MAX_ROWS == 0 else rows
        updates = orthogonalise(directions.view(-1, rows, columns)).reshape(directions.shape)
        updates = updates.float().mul_(lr * (ADAMW_UPDATE_RMS * max(rows, columns) ** 0.5))
        torch._foreach_mul_(weights, 1 - lr * weight_decay)
        torch._foreach_sub_(weights, updates.unbind())
