"""The name that cli/demo.py still imports."""

from toprung.study.run import train_and_report as carry_out

__all__ = ["carry_out"]
