"""Swapping a model's layers for faster equals, guided by a trace of the shapes that reach them.

The trace is only read. The model keeps its own forward method, so whatever a trace misses still runs.
"""

import copy
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor, fx, nn

from toprung.models.randomness import own_randomness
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

_ELEMENTWISE: tuple[type, ...] = (nn.ReLU, nn.Tanh)


@dataclass(frozen=True)
class _Call:
    """The one call of a layer."""

    shape: torch.Size  # of its input
    on_image: bool  # its input is the model's own
    then: str | None  # the only layer that reads its output


def rewrite(model: nn.Module, image_size: int, *, grey: bool, processor: str | None) -> None:
    """Change `model` in place. `grey`: its three input channels are always equal. `processor`: its precision,
    if it will run on one and not on a GPU. A model that cannot be traced stays as it is.
    """
    try:
        calls = _trace(model, image_size, training=True)
        if calls != _trace(model, image_size, training=False):
            return
    except Exception:  # tracing runs the user's code on stand-in values, which can fail in any way
        return
    layers = {name: model.get_submodule(name) for name in calls}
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
        elif type(layer) is nn.ReLU and call.then in calls and _is_plain_max_pool(layers[call.then]):
            # The two commute, and after pooling there is a quarter as much to rectify.
            model.set_submodule(name, _faster_pool(layers[call.then], call, processor))
            model.set_submodule(call.then, nn.ReLU())
        elif type(layer) in (nn.MaxPool2d, nn.AvgPool2d):
            model.set_submodule(name, _faster_pool(layer, call, processor))
        elif processor and call.then and _flattens_a_large_map(layer, call) and type(then) is nn.Linear:
            model.set_submodule(name, PixelFlatten())
            model.set_submodule(call.then, PixelLinear(then, call.shape[1]))


def standard_weights(model: nn.Module, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A state of the rewritten `model` as the stock architecture would hold it."""
    weights = {name: value.cpu() for name, value in state.items()}
    for name, layer in model.named_modules():
        if isinstance(layer, StandIn | PixelLinear):
            weights[f"{name}.weight"] = layer.standard(weights[f"{name}.weight"])
    return {name: value.clone(memory_format=torch.contiguous_format) for name, value in weights.items()}


def _is_plain_max_pool(layer: nn.Module) -> bool:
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


def _faster_pool(pool: nn.Module, call: _Call, processor: str | None) -> nn.Module:
    is_covered = len(call.shape) == 4 and call.shape[2] % 2 == call.shape[3] % 2 == 0
    if processor and is_covered and _pools_tiles(pool):
        return TilePool(largest=type(pool) is nn.MaxPool2d)
    return pool


def _flattens_a_large_map(layer: nn.Module, call: _Call) -> bool:
    """Reordering a small map costs next to nothing, and the image itself is not always channels-last."""
    if type(layer) is not nn.Flatten or (layer.start_dim, layer.end_dim) != (1, -1):
        return False
    return len(call.shape) == 4 and not call.on_image and math.prod(call.shape[1:]) >= 1024


def _is_plain_conv(conv: nn.Conv2d, call: _Call) -> bool:
    return conv.padding_mode == "zeros" and not isinstance(conv.padding, str) and len(call.shape) == 4


def _block_pool(
    conv: nn.Conv2d, call: _Call, calls: Mapping[str, _Call], layers: Mapping[str, nn.Module]
) -> str | None:
    """The 2 x 2 average pooling that alone reads this narrow convolution, through an activation."""
    if conv.out_channels > 8 or (conv.groups, conv.stride, conv.dilation) != (1, (1, 1), (1, 1)):
        return None
    activation = call.then or ""
    if type(layers.get(activation)) not in _ELEMENTWISE:
        return None
    name = calls[activation].then or ""
    return name if type(pool := layers.get(name)) is nn.AvgPool2d and _pools_tiles(pool) else None


def _faster_conv(conv: nn.Conv2d, call: _Call, *, grey: bool, processor: str | None) -> nn.Module:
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


def _trace(model: nn.Module, image_size: int, *, training: bool) -> dict[str, _Call]:
    """The layers that are called once, and whose weights nothing else reads or watches."""
    model = copy.deepcopy(model).train(training)
    graph = fx.Tracer().trace(model)
    nodes = [node for node in graph.nodes if node.op == "call_module"]
    read = [node.target for node in graph.nodes if node.op == "get_attr"]
    times_called = Counter(node.target for node in nodes)
    owners = Counter(id(weight) for _, weight in model.named_parameters(remove_duplicate=False))
    shapes: dict[nn.Module, list[torch.Size]] = {}
    free = []
    for node in nodes:
        layer = model.get_submodule(node.target)
        hooked = any(chain(layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks))
        shared = any(owners[id(weight)] > 1 for weight in layer.parameters())
        is_read = any(target.startswith(f"{node.target}.") for target in read)
        if times_called[node.target] == 1 and len(node.args) == 1 and not (hooked or shared or is_read):
            free.append(node)
            layer.register_forward_pre_hook(
                lambda layer, args: shapes.setdefault(layer, []).append(
                    getattr(args[0], "shape", torch.Size())
                )
            )
    with torch.no_grad(), own_randomness():
        model(torch.zeros(2, 3, image_size, image_size, dtype=next(model.parameters()).dtype))
    calls = {}
    for node in free:
        (shape,) = shapes[model.get_submodule(node.target)]
        source, users = node.args[0], list(node.users)
        then = str(users[0].target) if len(users) == 1 and users[0].op == "call_module" else None
        # With a second reader, the image might have been changed in place.
        calls[str(node.target)] = _Call(shape, source.op == "placeholder" and len(source.users) == 1, then)
    return calls
