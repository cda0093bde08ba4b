"""Building the model that a reference names, and finding its head."""

from collections.abc import Callable
from functools import lru_cache, partial

import torch
from torch import nn

from toprung.errors import InputError, suggest
from toprung.models import TIMM, is_user_model
from toprung.models.architectures import BUILT_IN
from toprung.models.isolation import forked_rng
from toprung.models.user_models import build_user_model


def build_model(reference: str, classes: int, image_size: int, *, pretrained: bool = False) -> nn.Module:
    """A new model. `pretrained` applies to timm's models alone."""
    if reference in BUILT_IN:
        return BUILT_IN[reference](classes, image_size)
    if reference.startswith(TIMM):
        return _from_timm(reference.removeprefix(TIMM), classes, image_size, pretrained)
    if reference.lower().endswith(".py"):
        raise InputError(
            f"The model '{reference}' names a file but no factory in it. Write {reference}:NAME."
        )
    if is_user_model(reference):
        return build_user_model(reference, classes, image_size)
    raise InputError(f"There is no model '{reference}'. {suggest(reference, BUILT_IN)}")


def build_materialised(
    reference: str, classes: int, image_size: int, *, pretrained: bool = False
) -> nn.Module:
    """A new model on the CPU, in training mode, with any lazy layers given their shapes."""
    model = build_model(reference, classes, image_size, pretrained=pretrained).cpu()
    if any(map(nn.parameter.is_lazy, model.state_dict(keep_vars=True).values())):
        with torch.no_grad():
            model.eval()(torch.zeros(2, 3, image_size, image_size))
    return model.train()


@lru_cache
def head_axes(reference: str, image_size: int, fingerprint: str | None) -> dict[str, int]:
    """The name of each tensor of the head, with its axis of classes.

    The head is whatever changes shape with the number of classes. `fingerprint` is only part of the cache's
    key, so that an edited file is built again.
    """
    with forked_rng():
        small, large = (build_materialised(reference, classes, image_size).state_dict() for classes in (3, 4))
    return {
        name: axis
        for name, value in small.items()
        for axis, (before, after) in enumerate(zip(value.shape, large[name].shape, strict=True))
        if before != after
    }


def _from_timm(name: str, classes: int, image_size: int, pretrained: bool) -> nn.Module:
    try:
        import timm
    except Exception as error:  # a torchvision built for another torch raises RuntimeError
        raise InputError(
            f"The model timm:{name} needs timm, which cannot be imported ({error}). "
            'In the toprung folder, run: pip install ".[timm]"'
        ) from error
    if ":" not in name and not timm.is_model(name):
        raise InputError(f"timm has no model '{name}'. {suggest(name, timm.list_models())}")
    create: Callable[..., nn.Module] = partial(timm.create_model, name, pretrained, num_classes=classes)
    try:
        try:
            return create(img_size=image_size)
        except TypeError:  # only models that are built for one size take it
            return create()
    except Exception as error:
        remedy = " To train it from scratch, set pretrained = false under [recipe]." if pretrained else ""
        raise InputError(f"timm could not build {name}: {error}{remedy}") from error
