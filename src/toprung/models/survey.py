"""Old import path."""

from toprung.models import build, summary

head_axes = build.head_axes
survey = summary.summarise_model
Survey = summary.ModelSummary
