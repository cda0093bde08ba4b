"""Stand-ins for 2 x 2 pooling whose gradients are the same to the bit, and take less time on a processor."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class _Largest(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        pooled, places = F.max_pool2d_with_indices(x, (2, 2))
        context.save_for_backward(places)
        context.size = x.shape[2:]
        return pooled

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        # Tiles do not overlap, so each gradient is stored and need not be added.
        return F.max_unpool2d(gradient, context.saved_tensors[0], (2, 2), output_size=context.size)


class _Mean(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        return F.avg_pool2d(x, 2)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        count, channels, rows, columns = gradient.shape
        shares = (gradient.permute(0, 2, 3, 1).contiguous() / 4)[:, :, None, :, None]
        spread = shares.expand(-1, -1, 2, -1, 2, -1).reshape(count, 2 * rows, 2 * columns, channels)
        return spread.permute(0, 3, 1, 2)


class TilePool(nn.Module):
    """For a map that 2 x 2 tiles cover exactly."""

    def __init__(self, *, largest: bool) -> None:
        super().__init__()
        self._function = _Largest if largest else _Mean

    def forward(self, x: Tensor) -> Tensor:
        if self._function is _Largest and torch.are_deterministic_algorithms_enabled():
            return F.max_pool2d(x, 2)  # torch then refuses to unpool
        return self._function.apply(x)  # type: ignore[no-any-return, no-untyped-call]
