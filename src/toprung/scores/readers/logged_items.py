"""What the readers of per-item logs share: an item's hash, category and cluster."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from toprung.errors import InputError, suggest
from toprung.scores.types import ItemId

_CATEGORY_FIELDS = ("subject", "category", "topic", "domain")


def content_hash(content: Any) -> str:
    """The hash of a JSON value. It equals lm-evaluation-harness's `doc_hash`, so old logs pair with new."""
    text = json.dumps(content, indent=2, ensure_ascii=False)
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def usable_hashes(hashes: Sequence[str | None]) -> list[str] | None:
    """None if an item has no hash, or if the hashes tell no items apart."""
    return None if not all(hashes) or len(set(hashes)) == 1 < len(hashes) else list(map(str, hashes))


def categories_in(fields: Sequence[Mapping[str, Any]]) -> list[str] | None:
    """Each item's subject, if all have one under a usual name."""
    for name in _CATEGORY_FIELDS:
        if all(isinstance(each.get(name), str) for each in fields):
            return [each[name] for each in fields]
    return None


def clusters_in(label: str, name: str, fields: Iterable[tuple[ItemId, Mapping[str, Any]]]) -> list[str]:
    """Each item's value of the field `name`."""
    clusters = []
    for item, each in fields:
        if each.get(name) is None:
            raise InputError(
                f"{label}, item {item}: it has no '{name}' to cluster by. Name another field with "
                f"--cluster-by, or choose a task with --where task=NAME. {suggest(name, list(each))}"
            )
        clusters.append(str(each[name]))
    return clusters
