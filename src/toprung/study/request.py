"""The name that cli/demo.py still imports."""

from toprung.study.config import make_config as make_request

__all__ = ["make_request"]
