"""A flattening and the linear layer after it, in the order in which channels-last memory holds a map."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class PixelFlatten(nn.Module):
    """It serves only with PixelLinear as its one reader."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class PixelLinear(nn.Module):
    def __init__(self, linear: nn.Linear, channels: int) -> None:
        super().__init__()
        self._channels = channels
        by_pixel = torch.unflatten(linear.weight.detach(), 1, (channels, -1)).transpose(1, 2).flatten(1)
        self.weight = nn.Parameter(
            by_pixel.clone(memory_format=torch.contiguous_format), linear.weight.requires_grad
        )
        self.bias = linear.bias

    def standard(self, packed: Tensor) -> Tensor:
        """A value of this layer's weight in the order that nn.Flatten gives."""
        return torch.unflatten(packed, 1, (-1, self._channels)).transpose(1, 2).flatten(1)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)
