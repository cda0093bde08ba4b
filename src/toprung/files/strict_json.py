"""JSON that every parser takes: null stands for NaN and the infinities."""

import json
import math
from collections.abc import Mapping
from typing import Any


def strict_json(document: Any) -> str:
    """`document` as indented text. It may hold numpy's types."""
    return json.dumps(plain_data(document), indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def large_json(document: Any) -> bytes:
    """As `strict_json` but in UTF-8 and far faster, for a document that holds only Python's own types."""
    import pydantic_core

    try:
        return pydantic_core.to_json(document, indent=2, inf_nan_mode="null") + b"\n"
    except pydantic_core.PydanticSerializationError:  # a file's name that is not Unicode
        return strict_json(document).encode("utf-8", errors="backslashreplace")


def plain_data(value: Any) -> Any:
    """`value` with numpy's types as Python's own, and None for numbers that are not finite."""
    if isinstance(value, Mapping):
        return {key: plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_data(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if hasattr(value, "tolist"):
        return plain_data(value.tolist())
    return value
