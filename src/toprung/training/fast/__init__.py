"""Swapping a model's layers for faster equals, guided by a trace of the shapes that reach them.

The trace is only read. The model keeps its own forward method, so whatever a trace misses still runs.
"""

import math
from collections.abc import Mapping
from contextlib import suppress

import torch
from torch import Tensor, nn

from toprung.training.fast.factoring import Axis
from toprung.training.fast.flattening import PixelFlatten, PixelLinear
from toprung.training.fast.layers import (
    BlockConv,
    BlockMean,
    DenseConv,
    GreyConv,
    MatrixConv,
    PatchConv,
    StandIn,
    TrimmedConv,
)
from toprung.training.fast.pooling import TilePool
from toprung.training.fast.tracing import Call, steps, trace

_ELEMENTWISE: tuple[type, ...] = (nn.ReLU, nn.Tanh)


def rewrite(model: nn.Module, image_size: int, *, grey: bool, processor: str | None) -> None:
    """Change `model` in place. `grey`: its three input channels are always equal. `processor`: its precision,
    if it will run on one and not on a GPU. A model stays as it is if it cannot be traced, or if its trace
    would change.
    """
    # Tracing runs the user's code on stand-in values, which can fail in any way.
    try:
        before = [trace(model, image_size, training=training) for training in (True, False)]
    except Exception:
        return
    calls = before[0].calls
    if calls != before[1].calls:
        return
    if any(each.has_instance_norm for each in before):
        processor = None  # torch 2.13 gets its gradient wrong in some of the layouts that these layers give
    layers = {name: model.get_submodule(name) for name in calls}
    _swap(model, calls, layers, grey=grey, processor=processor)
    # A forward method may ask for a layer's type or attributes, or reach it by a reference of its own.
    with suppress(Exception):
        if [steps(model, training=training) for training in (True, False)] == [each.steps for each in before]:
            return
    for name, layer in layers.items():
        model.set_submodule(name, layer)


def _swap(
    model: nn.Module,
    calls: Mapping[str, Call],
    layers: Mapping[str, nn.Module],
    *,
    grey: bool,
    processor: str | None,
) -> None:
    for name, call in calls.items():
        layer, then = layers[name], layers.get(call.then or "")
        if model.get_submodule(name) is not layer:  # swapped together with the layer before it
            continue
        if type(layer) is nn.Conv2d and _is_plain_conv(layer, call):
            if processor and (pool := _block_pool(layer, call, calls, layers)):
                model.set_submodule(name, BlockConv(layer, grey=grey and call.on_image))
                model.set_submodule(pool, BlockMean(layer))
            else:
                model.set_submodule(name, _faster_conv(layer, call, grey=grey, processor=processor))
        elif type(layer) is nn.ReLU and call.then and _is_plain_max_pool(then):
            # The two commute, and after pooling there is a quarter as much to rectify.
            model.set_submodule(name, _faster_pool(layers[call.then], call, processor))
            model.set_submodule(call.then, nn.ReLU())
        elif type(layer) in (nn.MaxPool2d, nn.AvgPool2d):
            model.set_submodule(name, _faster_pool(layer, call, processor))
        elif processor and call.then and _flattens_a_large_map(layer, call) and type(then) is nn.Linear:
            model.set_submodule(name, PixelFlatten())
            model.set_submodule(call.then, PixelLinear(then, call.shape[1]))


def layout(model: nn.Module) -> tuple[str, ...]:
    """Two states whose names and shapes agree still hold their weights in another order if this differs."""
    return tuple(type(layer).__name__ for layer in model.modules())


def standard_weights(model: nn.Module, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A state of the rewritten `model` as the stock architecture would hold it."""
    weights = {name: value.cpu() for name, value in state.items()}
    for name, layer in model.named_modules():
        if isinstance(layer, StandIn | PixelLinear):
            weights[f"{name}.weight"] = layer.standard(weights[f"{name}.weight"])
    return {name: value.clone(memory_format=torch.contiguous_format) for name, value in weights.items()}


def _is_plain_max_pool(layer: nn.Module | None) -> bool:
    return type(layer) is nn.MaxPool2d and not layer.return_indices


def _pools_tiles(pool: nn.Module | None) -> bool:
    """Of 2 x 2, side by side, and with nothing else asked of it."""
    if type(pool) is nn.MaxPool2d:
        plain = pool.dilation == 1 and not pool.return_indices
    elif type(pool) is nn.AvgPool2d:
        plain = pool.divisor_override is None
    else:
        return False
    return plain and (pool.kernel_size, pool.stride, pool.padding, pool.ceil_mode) == (2, 2, 0, False)


def _faster_pool(pool: nn.Module, call: Call, processor: str | None) -> nn.Module:
    is_covered = len(call.shape) == 4 and call.shape[2] % 2 == call.shape[3] % 2 == 0
    if processor and is_covered and _pools_tiles(pool):
        return TilePool(largest=type(pool) is nn.MaxPool2d)
    return pool


def _flattens_a_large_map(layer: nn.Module, call: Call) -> bool:
    """Reordering a small map costs next to nothing, and the image itself is not always channels-last."""
    if type(layer) is not nn.Flatten or (layer.start_dim, layer.end_dim) != (1, -1):
        return False
    return len(call.shape) == 4 and not call.on_image and math.prod(call.shape[1:]) >= 1024


def _is_plain_conv(conv: nn.Conv2d, call: Call) -> bool:
    return conv.padding_mode == "zeros" and not isinstance(conv.padding, str) and len(call.shape) == 4


def _block_pool(
    conv: nn.Conv2d, call: Call, calls: Mapping[str, Call], layers: Mapping[str, nn.Module]
) -> str | None:
    """The 2 x 2 average pooling that alone reads this narrow convolution, through an activation."""
    if conv.out_channels > 8 or (conv.groups, conv.stride, conv.dilation) != (1, (1, 1), (1, 1)):
        return None
    activation = call.then or ""
    if type(layers.get(activation)) not in _ELEMENTWISE:
        return None
    name = calls[activation].then or ""
    return name if type(pool := layers.get(name)) is nn.AvgPool2d and _pools_tiles(pool) else None


def _faster_conv(conv: nn.Conv2d, call: Call, *, grey: bool, processor: str | None) -> nn.Module:
    if grey and call.on_image and conv.groups == 1:
        return GreyConv(conv)
    rows, columns = (
        Axis(call.shape[2 + i], conv.kernel_size[i], conv.stride[i], int(conv.padding[i]), conv.dilation[i])
        for i in (0, 1)
    )
    if not (rows.meetings() and columns.meetings()):
        return conv
    if conv.groups == 1 and conv.in_channels >= 32:
        if processor == "fp32" and all(map(_suits_matrices, (rows, columns))):
            return MatrixConv(conv, rows, columns)
        if processor == "bf16" and all(map(_suits_one_matrix, (rows, columns))):
            return DenseConv(conv, rows, columns)
        if processor == "bf16" and all(map(_suits_patches, (rows, columns))):
            return PatchConv(conv, rows, columns)
    if any(axis.live_taps() != slice(0, axis.kernel) for axis in (rows, columns)):
        return TrimmedConv(conv, rows, columns)
    return conv


def _suits_matrices(axis: Axis) -> bool:
    return (
        axis.size <= (16 if (axis.kernel, axis.stride, axis.dilation) == (3, 1, 1) else 4)
        and axis.kernel <= 3
    )


def _suits_one_matrix(axis: Axis) -> bool:
    return axis.size == axis.outputs == 2 and len(axis.meetings()) == 4


def _suits_patches(axis: Axis) -> bool:
    return axis.kernel <= 3 and axis.size <= 8 and axis.outputs <= (4 if axis.kernel == 1 else 2)
