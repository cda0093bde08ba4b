"""Optimisers. To add one, write a function that builds it and name that in `OPTIMISERS`."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.optim.adam import adam as adam_update

from toprung.store.spec import Settings

_ADAM = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0, "amsgrad": False, "maximize": False}


class Optimiser(Protocol):
    """The part of torch.optim.Optimizer that training uses. Any of torch's optimisers fits."""

    param_groups: list[dict[str, Any]]

    @property
    def state(self) -> dict[Tensor, Any]: ...
    def step(self) -> None: ...
    def zero_grad(self) -> None: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...


class FusedAdam:
    """torch.optim.Adam(fused=True), without the import of torch's compiler: a second in every worker."""

    def __init__(self, model: nn.Module, learning_rate: float) -> None:
        self._names: dict[Tensor, str] = {
            weight: name for name, weight in model.named_parameters() if weight.requires_grad
        }
        self.param_groups: list[dict[str, Any]] = [{"params": list(self._names), "lr": learning_rate}]
        self.state: dict[Tensor, dict[str, Tensor]] = {
            weight: {
                "mean": torch.zeros_like(weight),
                "square": torch.zeros_like(weight),
                "step": torch.zeros((), device=weight.device),
            }
            for weight in self._names
        }

    @torch.no_grad()
    def step(self) -> None:
        rows = [(w, w.grad, *state.values()) for w, state in self.state.items() if w.grad is not None]
        weights, gradients, means, squares, steps = map(list, zip(*rows, strict=True))
        rate = self.param_groups[0]["lr"]
        adam_update(weights, gradients, means, squares, [], steps, fused=True, lr=rate, **_ADAM)  # type: ignore[arg-type]

    def zero_grad(self) -> None:
        for weight in self.state:
            weight.grad = None

    def state_dict(self) -> dict[str, Any]:
        return {
            f"adam.{self._names[weight]}.{key}": value
            for weight, state in self.state.items()
            for key, value in state.items()
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name, value in self.state_dict().items():
            value.copy_(state_dict[name])


def adam(model: nn.Module, settings: Settings) -> Optimiser:
    return FusedAdam(model, settings.learning_rate)


OPTIMISERS: dict[str, Callable[[nn.Module, Settings], Optimiser]] = {"adam": adam}


def build_optimiser(model: nn.Module, settings: Settings, name: str = "adam") -> Optimiser:
    return OPTIMISERS[name](model, settings)


def scale_learning_rate(optimiser: Optimiser, factor: float) -> None:
    """Set each parameter group's learning rate to `factor` times the one that it was built with."""
    for group in optimiser.param_groups:
        group["lr"] = group.setdefault("initial_lr", group["lr"]) * factor


def restore_optimiser(optimiser: Optimiser, state_dict: dict[str, Any]) -> None:
    """Load a checkpoint's state, whose tensors are contiguous whatever the strides of their weights."""
    optimiser.load_state_dict(state_dict)
    for weight, state in optimiser.state.items():
        for key, value in state.items() if isinstance(weight, Tensor) else ():
            if isinstance(value, Tensor) and value.shape == weight.shape:
                state[key] = with_strides_of(weight, value)


def with_strides_of(weight: Tensor, values: Tensor) -> Tensor:
    """Fused optimisers walk through raw memory, so a weight, its gradient and its state must lie alike."""
    if values.stride() == weight.stride():
        return values
    return torch.empty_like(weight, dtype=values.dtype).copy_(values)
